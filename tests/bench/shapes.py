"""What `make bench` measures. Each workload gets three nodes that have not been started, and
returns its figures. All check the count of messages, and all but `stomp` their order and bytes."""

import base64
import os
import subprocess
import time
from functools import partial
from pathlib import Path

from compared import lose_leader
from harness import BUILD, ROOT, run
from stomp_stream import stomp_rate
from workload import LONG_S, MIB, RATE, UNTIL_COUNT, Effort, Load, Workload


def load(cluster, **settings):
    return Load(cluster, "flow", **settings).figures()


def warm_up(cluster, effort):
    load(cluster, queue="warm", duration_ms=round(min(effort.seconds / 5, 2) * 1000))


def qctl_bench(cluster, effort, kind="stream", size=1024, servers=None):
    [row] = cluster.qctl("bench", kind, "--size", size, "--seconds", effort.seconds,
                         servers=servers, timeout=LONG_S).rows
    if kind == "stream":
        row["mib_per_s"] = round(row["msgs_per_s"] * size / MIB, 1)
    return row


def written_bytes(node):
    counters = Path(f"/proc/{node.process.pid}/io").read_text().split()
    return int(counters[counters.index("write_bytes:") + 1])


def plain(cluster, effort, **options):
    return qctl_bench(cluster.start(), effort, **options)


def retained(cluster, effort):
    cluster.start().qctl("policy", "set", ">", "retain=1h")
    return qctl_bench(cluster, effort)


def flow(cluster, effort, **settings):
    """A stream of some shape, with what the leader writes for it."""
    leader = cluster.start().leader()
    warm_up(cluster, effort)
    running = Load(cluster, "flow", **effort.timed(), **settings)
    written = written_bytes(leader)
    row = running.figures()
    return {**row, "disk_bytes_per_send": round((written_bytes(leader) - written) / row["sent"])}


def many_queues(cluster, effort):
    pairs = effort.times(1000)
    return flow(cluster, effort, producers=pairs, consumers=pairs, window=10)


def pipe(cluster, effort):
    """`qctl send --lines` into `qctl recv`, whose output cmp checks."""
    warm_up(cluster.start(), effort)
    # In memory, so that the nodes have the disk to themselves.
    with open(os.memfd_create("lines"), "w+b") as lines:
        count = effort.times(400_000)
        for _ in range(count):
            lines.write(base64.b64encode(os.urandom(768)) + b"\n")
        lines.seek(0)
        began = time.monotonic()
        receiver = cluster.spawn("recv", "q", "-n", count, "--wait", "60s", stdout=subprocess.PIPE)
        with receiver.stdout:
            checker = cluster.spawn("-", f"/proc/{os.getpid()}/fd/{lines.fileno()}",
                                    command=["cmp"], stdin=receiver.stdout)
        sender = cluster.spawn("send", "q", "--lines", stdin=lines, stdout=subprocess.DEVNULL)
        assert [each.wait() for each in (sender, receiver, checker)] == [0, 0, 0], cluster.logs()
        return {"msgs_per_s": round(count / (time.monotonic() - began))}


def silence(cluster, effort):
    return lose_leader(cluster.start(), effort, "pause")


def beside(cluster, effort, burden):
    """`stream`, once `burden` has been laid on the cluster."""
    burden(cluster.start(), effort)
    term = cluster.status()["term"]
    return {"msgs_per_s": qctl_bench(cluster, effort)["msgs_per_s"],
            "elections": cluster.status()["term"] - term}


def idle_connections(cluster, effort):
    Load(cluster, "idle", count=effort.times(10_000))


def waiting_messages(cluster, effort, **settings):
    load(cluster, consumers=0, count=effort.times(1_000_000), size=100, window=8000, **UNTIL_COUNT,
         **settings)


def busy_cores(cluster, effort):
    for _ in os.sched_getaffinity(0):
        cluster.spawn(command=["sh", "-c", "while :; do :; done"])


def paced(cluster, effort):
    """From the scheduled time of a send to its receipt, so that a stall counts in full."""
    short = effort.timed(0.3)
    top = load(cluster.start(), queue="top", **short)["msgs_per_s"]
    idle = load(cluster, queue="idle", rate=500, **short)
    busy = load(cluster, rate=max(top // 2, 1), window=4000, **effort.timed())
    return {"idle_p50_us": idle["p50_us"], "p50_us": busy["p50_us"], "p99_us": busy["p99_us"]}


def distant(cluster, effort, round_trip_ms):
    """Nodes reach each other through delaying relays; the client goes straight to the leader."""
    for node in cluster.nodes:
        cluster.spawn(node.reserve("relay").number, node.port, round_trip_ms * 500,
                      command=[BUILD / "bench/relay"])
        node.peers = ",".join(f"{each.id}={each.reserve('relay').address}"
                              for each in cluster.nodes)
    leader = cluster.start().leader().address
    lone = qctl_bench(cluster, Effort(effort.seconds / 3, 1), "latency", servers=leader)
    deep = load(cluster, servers=leader, window=8000, **effort.timed())
    return {"p50_us": lone["p50_us"], "msgs_per_s": deep["msgs_per_s"]}


def stomp(cluster, effort):
    for node in cluster.nodes:
        node.flags += ["--stomp", node.reserve("stomp").address]
    warm_up(cluster.start(), effort)
    port = cluster.followers()[0].reserve("stomp").number
    return {"msgs_per_s": round(stomp_rate(port, effort.seconds))}


def tls(cluster, effort):
    run(ROOT / "docker/make-certificates.sh", cluster.directory / "tls", "node")
    authority = ["--tls-ca", cluster.directory / "tls/ca.pem"]
    for node in cluster.nodes:
        node.flags += [*authority, "--tls-cert", cluster.directory / "tls/node.pem",
                       "--tls-key", cluster.directory / "tls/node.key"]
    cluster.qctl_flags += authority
    return {"msgs_per_s": plain(cluster, effort)["msgs_per_s"]}


WORKLOADS = [
    Workload("stream", "qctl bench stream: 1 KiB, one producer and one consumer", plain,
             [*RATE, "mib_per_s"]),
    Workload("flow", "the same from the load program, which most others use", flow,
             [*RATE, "disk_bytes_per_send"]),
    Workload("pipe", "qctl send --lines into qctl recv", pipe, RATE),
    Workload("queues", "1,000 producers, consumers and queues", many_queues, RATE),
    Workload("transactions", "one ack and one send each", partial(flow, transact=1), RATE),
    Workload("dedupe", "each send has a dedupe id", partial(flow, dedupe=1), RATE),
    Workload("retain", "the stream, with every acked message retained", retained, RATE),
    Workload("connections", "beside 10,000 idle connections",
             partial(beside, burden=idle_connections), RATE),
    Workload("timers", "beside a million pending timers",
             partial(beside, burden=partial(waiting_messages, delay_ms=86_400_000)), RATE),
    Workload("neighbour", "beside a million waiting messages",
             partial(beside, burden=waiting_messages), RATE),
    Workload("fan-out", "copies to 100 subscriptions", partial(flow, consumers=100, window=100),
             [*RATE, "disk_bytes_per_send"]),
    Workload("stream-64k", "64 KiB", partial(plain, size=64 << 10), ["mib_per_s"]),
    Workload("stream-1m", "1 MiB", partial(plain, size=MIB), ["mib_per_s"]),
    Workload("json", "bodies that compress", partial(flow, json=1), [*RATE, "disk_bytes_per_send"]),
    Workload("paced", "send to receive, at half the top rate", paced,
             ["idle_p50_us", "p50_us", "p99_us"]),
    Workload("distant-1ms", "a round trip of 1 ms between nodes",
             partial(distant, round_trip_ms=1), ["p50_us", *RATE]),
    Workload("distant-10ms", "a round trip of 10 ms between nodes",
             partial(distant, round_trip_ms=10), ["p50_us", *RATE]),
    Workload("silence", "the leader is paused", silence, ["gap_ms"]),
    Workload("busy", "beside a busy loop on every core", partial(beside, burden=busy_cores),
             [*RATE, "elections"]),
    Workload("stomp", "a pipelined STOMP client, through a follower", stomp, RATE),
    Workload("tls", "TLS between the nodes and to the client", tls, RATE),
]
