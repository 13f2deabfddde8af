"""Measures deep backlogs, disk use, restarts and healing on three local nodes, against targets.

    make bench-scale
    make bench-scale SCALE='--quick backlog idle'

Bodies are random. Figures of memory, disk and CPU are those of the worst node. The full size needs
about 5 GB of free disk in TMPDIR. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "e2e"))

from harness import BUILD, Cluster, run, wait_until  # noqa: E402

MIB = 1 << 20
BLOCK_LINES = 10_000
SURVIVORS = 50
PATIENCE_S = 600
REST_S = 8
KINDS = [
    ("plain", "plain", 25),
    ("ttl", "with a time to live", 48),
    ("delay", "with a delay", 48),
    ("group", "with a group of its own", 48),
    ("dedupe", "with a dedupe id of 36 bytes", 72),
    ("expired", "expired", 64),
    ("dead", "dead after seven long reasons that differ", 96),
]


class Report:
    def __init__(self):
        self.missed = 0

    def note(self, what, value, unit, verdict=""):
        print(f"{what:<58}{value:>12,.{0 if value >= 100 else 2}f} {unit:<7}{verdict}", flush=True)

    def judge(self, what, value, unit, met, target):
        self.missed += not met
        self.note(what, value, unit, f"{'ok' if met else 'MISSED':<8}{target}")

    def at_most(self, what, value, unit, limit):
        self.judge(what, value, unit, value <= limit, f"at most {limit}")

    def at_least(self, what, value, unit, limit):
        self.judge(what, value, unit, value >= limit, f"at least {limit}")


@contextlib.contextmanager
def fresh_cluster(flags=(), env=None):
    cluster = Cluster(tempfile.mkdtemp(prefix="raftq-scale-"), plain=True, flags=flags)
    for node in cluster.nodes:
        node.env = env or {}
    try:
        yield cluster.start()
    finally:
        cluster.close()


def seconds_of(work):
    start = time.monotonic()
    work()
    return time.monotonic() - start


def proc_field(node, file, name):
    text = Path(f"/proc/{node.process.pid}/{file}").read_text()
    return int(re.search(rf"^{name}:\s*(\d+)", text, re.MULTILINE)[1])


def peak_bytes(cluster):
    return max(proc_field(node, "status", "VmHWM") for node in cluster.nodes) * 1024


def disk_bytes(cluster):
    usage = run("du", "--summarize", "--block-size=1", *(node.data for node in cluster.nodes),
                code=None)
    return max(int(line.split()[0]) for line in usage.stdout.splitlines())


def cpu_seconds(node):
    threads = Path(f"/proc/{node.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


# ---- Load ----

def random_block(size):
    """Lines that repeat too far apart for LZ4 to notice."""
    no_line_ends = bytes.maketrans(b"\r\n", b"rn")
    return b"".join(os.urandom(size).translate(no_line_ends) + b"\n" for _ in range(BLOCK_LINES))


def fill(cluster, block, count):
    sender = cluster.spawn("send", "backlog", "--lines", stdin=subprocess.PIPE,
                           stdout=subprocess.DEVNULL)
    for _ in range(count // BLOCK_LINES):
        sender.stdin.write(block)
    sender.stdin.close()
    assert sender.wait(PATIENCE_S) == 0, sender.stderr_path.read_text()


def drain(cluster, block, count):
    receiver = cluster.spawn("recv", "backlog", "--all", stdout=subprocess.PIPE)
    for _ in range(count // BLOCK_LINES):
        assert receiver.stdout.read(len(block)) == block, "a message is missing or damaged"
    assert receiver.stdout.read() == b"", "a message came twice"
    assert receiver.wait(PATIENCE_S) == 0, receiver.stderr_path.read_text()


def stream_rate(cluster):
    return cluster.json("bench", "stream", "--size", 1024, "--seconds", 1)[0]["msgs_per_s"]


# ---- Workloads ----

def restart(cluster, report):
    cluster.kill()

    def start_and_serve():
        for node in cluster.nodes:
            node.start(wait=False)
        assert cluster.qctl("peek", "backlog", "-n", 1).raw
    report.at_most("  restart of all nodes, until a message is served", seconds_of(start_and_serve),
                   "s", 2)
    cluster.wait_settled()


def replace_a_node(cluster, report):
    usual_rate = sum(stream_rate(cluster) for _ in range(3)) / 3
    term = cluster.status()["term"]
    node = cluster.followers()[0]
    node.wipe()
    rates = []

    def votes_again():
        rates.append(stream_rate(cluster))
        row = next(row for row in cluster.status()["nodes"] if row["id"] == node.id)
        return row["voter"] and row["reachable"]
    node.start()
    seconds = seconds_of(lambda: wait_until(votes_again, "the new node to vote", PATIENCE_S))
    report.note("  replacing a node under load", seconds, "s")
    report.at_most("    elections meanwhile", cluster.status()["term"] - term, "", 0)
    report.at_least("    clients' rate meanwhile", 100 * sum(rates) / len(rates) / usual_rate, "%",
                    50)


def backlog(report, million):
    block = random_block(1024)
    with fresh_cluster() as cluster:
        report.note("idle node, resident", peak_bytes(cluster) / MIB, "MiB")
        seconds = seconds_of(lambda: fill(cluster, block, million))
        report.note(f"{million:,} of 1 KiB waiting: fill", million / seconds, "/s")
        report.at_most("  peak resident", peak_bytes(cluster) / MIB, "MiB", 128)
        restart(cluster, report)
        replace_a_node(cluster, report)
        report.note("  drain", million / seconds_of(lambda: drain(cluster, block, million)), "/s")


def fill_and_drain(report, block, count):
    with fresh_cluster() as cluster:
        fill_rate = count / seconds_of(lambda: fill(cluster, block, count))
        peak = peak_bytes(cluster)
        drain_rate = count / seconds_of(lambda: drain(cluster, block, count))
    report.note(f"{count:,} of 100 bytes waiting: fill", fill_rate, "/s")
    report.note("  drain", drain_rate, "/s")
    report.note("  peak resident", peak / MIB, "MiB")
    return fill_rate, drain_rate, peak


def deep(report, million):
    block = random_block(100)
    shallow_fill, shallow_drain, shallow_peak = fill_and_drain(report, block, million)
    deep_fill, deep_drain, deep_peak = fill_and_drain(report, block, 10 * million)
    report.at_most("  for each further message", (deep_peak - shallow_peak) / (9 * million),
                   "bytes", 32)
    report.at_least("  fill, against a tenth as many", 100 * deep_fill / shallow_fill, "%", 80)
    report.at_least("  drain, against a tenth as many", 100 * deep_drain / shallow_drain, "%", 80)


def resident_at_rest(cluster):
    """Nodes drop their caches and give freed memory back after some idle seconds."""
    time.sleep(REST_S)
    return [proc_field(node, "status", "RssAnon") * 1024 for node in cluster.nodes]


def weigh(kind, count):
    """Resident bytes for each of `count` messages, beyond a third as many that came before."""
    queue = "DLQ.backlog" if kind in ("expired", "dead") else "backlog"
    sent, resident = 0, []
    with fresh_cluster() as cluster:
        cluster.qctl("policy", "set", "backlog", "max-deliveries=7")
        cluster.qctl("queue", "create", queue)
        for more in (count // 3, count):
            run(BUILD / "bench/backlog", cluster.servers, kind, more, sent, timeout=PATIENCE_S)
            sent += more
            wait_until(lambda: sum(cluster.queue(queue)[state] for state in ("ready", "delayed"))
                       == sent, "all of them to wait", PATIENCE_S)
            resident.append(resident_at_rest(cluster))
    return max(after - before for before, after in zip(*resident)) / count


def kinds(report, million):
    """An idle node varies by a few MiB, so it takes more of the smallest messages to weigh them."""
    print("resident for each waiting message:")
    for kind, what, limit in KINDS:
        count = 3 * million // {"plain": 1, "ttl": 2, "delay": 2, "group": 2}.get(kind, 10)
        report.at_most(f"  {what}, of {count:,}", weigh(kind, count), "bytes", limit)


def scattered(report, million):
    """The whole of it waits before it is drained, so that every segment has to be compacted."""
    block = random_block(1024)
    rounds = min(SURVIVORS, million // BLOCK_LINES)
    probe = {"LD_PRELOAD": BUILD / "bench/turn_probe.so"}
    with fresh_cluster(["--log-level", "warning"], probe) as cluster:
        for number in range(rounds):
            fill(cluster, block, million // rounds)
            cluster.qctl("send", "survivors", number)
        report.note(f"{million:,} of 1 KiB pass and {rounds} stay: disk at most",
                    disk_bytes(cluster) / MIB, "MiB")
        drain(cluster, block, million)
        seconds = seconds_of(lambda: wait_until(lambda: disk_bytes(cluster) < 256 * MIB,
                                                "the disk to shrink"))
        report.at_most("  from the drain's end until it is under 256 MiB", seconds, "s", 15)
        assert cluster.qctl("recv", "survivors", "--all").stdout.split() == [
            str(number) for number in range(rounds)]
        for node in cluster.nodes:
            node.stop()
        turns = [re.search(r"longest turn (\d+) us, (\d+) blocks", node.log)
                 for node in cluster.nodes]
    report.at_most("  CPU time of the loop's longest turn",
                   max(int(turn[1]) for turn in turns) / 1000, "ms", 20)
    report.at_most("  disk blocks that the loop read or wrote", max(int(turn[2]) for turn in turns),
                   "", 0)


def create_queues(cluster, count):
    library = ctypes.CDLL(BUILD / "lib/libqclient.so")
    library.qc_open.restype = ctypes.c_void_p
    client = ctypes.c_void_p(library.qc_open(cluster.servers.encode(), None))
    for number in range(count):
        arguments = (ctypes.c_char_p * 3)(b"queue", b"idle.%d" % number, None)
        assert library.qc_admin(client, b"queue.create", arguments) == 0
    assert library.qc_close(client) == 0


def watch_idle(cluster, seconds):
    """Each node's resident bytes, percent of a core and bytes written, once it has come to rest."""
    def counters(node):
        return cpu_seconds(node), proc_field(node, "io", "write_bytes")
    time.sleep(2)
    before = [counters(node) for node in cluster.nodes]
    time.sleep(seconds)
    after = [counters(node) for node in cluster.nodes]
    return [(node.resident_bytes(), 100 * (end[0] - start[0]) / seconds, end[1] - start[1])
            for node, start, end in zip(cluster.nodes, before, after)]


def idle(report, million):
    count, seconds = million // 100, 5
    with fresh_cluster() as cluster:
        empty = watch_idle(cluster, seconds)
        create_queues(cluster, count)
        full = watch_idle(cluster, seconds)
    more = [[after - before for before, after in zip(*node)] for node in zip(empty, full)]
    report.at_most(f"{count:,} idle queues: more resident", max(row[0] for row in more) / MIB,
                   "MiB", 16)
    report.at_most("  more of a core than with none", max(row[1] for row in more), "%", 0.5)
    report.at_most(f"  written in {seconds} s", max(row[2] for row in full), "bytes", 0)


WORKLOADS = {workload.__name__: workload for workload in (backlog, deep, kinds, scattered, idle)}


def main():
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--quick", action="store_true",
                        help="a tenth of the size, at which a missed target is no failure")
    options = parser.parse_args()
    for name in set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {name}")
    report = Report()
    for name in options.workloads or WORKLOADS:
        WORKLOADS[name](report, 100_000 if options.quick else 1_000_000)
    return 1 if report.missed and not options.quick else 0


if __name__ == "__main__":
    sys.exit(main())
