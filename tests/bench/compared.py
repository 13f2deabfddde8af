"""What `make bench-peers` measures. A broker's workloads run in this order on one started cluster,
and each leaves the queue empty."""

import os
import re
import signal
import time
from functools import partial
from pathlib import Path

from harness import wait_until
from workload import MIB, RATE, UNTIL_COUNT, Load, Workload

SENDERS = 64
LONE_SENDS = 1000


def start_load(cluster, workload, **settings):
    return Load(cluster, workload, cluster.leader_first(), **settings)


def warmed_up(cluster, effort, workload, **settings):
    warm_up_ms = effort.timed(cluster.warm_up_share)["duration_ms"]
    return start_load(cluster, workload, warm_up_ms=warm_up_ms, **effort.timed(), **settings)


def drain(cluster, filled):
    return start_load(cluster, "drain", count=filled["sent"]).figures()


def nodes_cpu_s(cluster):
    stats = [Path(f"/proc/{node.process.pid}/stat").read_text() for node in cluster.awake]
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_mib(cluster):
    return round(max(node.resident_bytes() for node in cluster.awake) / MIB, 1)


def backlog(cluster, effort):
    idle_mib = resident_mib(cluster)
    filled = start_load(cluster, "fill", count=effort.times(300_000), **UNTIL_COUNT).figures()
    full_mib = resident_mib(cluster)
    return {"fill_msgs_per_s": filled["msgs_per_s"], "idle_rss_mib": idle_mib, "rss_mib": full_mib,
            "drain_msgs_per_s": drain(cluster, filled)["msgs_per_s"]}


def throughput(cluster, effort, workload, **settings):
    load = warmed_up(cluster, effort, workload, **settings)
    cpu_s = nodes_cpu_s(cluster)
    row = load.figures()
    if cluster.nodes:
        row["cpu_us_per_msg"] = round((nodes_cpu_s(cluster) - cpu_s) * 1e6 / row["messages"], 2)
    return row


def latency(cluster, effort):
    row = warmed_up(cluster, effort, "latency").figures()
    if cluster.nodes:
        drain(cluster, row)
    return row


def system_calls(cluster, effort):
    """Of all the leader's threads. The few for connecting and for heartbeats are included."""
    leader, servers = cluster.leader(), cluster.leader_first()
    counts = cluster.directory / "calls"
    tracer = cluster.spawn(command=["strace", "-f", "-c", "-U", "calls,name", "-o", counts,
                                    "-p", leader.process.pid])
    said = wait_until(tracer.stderr_path.read_text, "strace to start")
    assert "attached" in said, f"this needs root, or kernel.yama.ptrace_scope=0: {said}"
    row = Load(cluster, "latency", servers, count=effort.times(LONE_SENDS), **UNTIL_COUNT).figures()
    tracer.send_signal(signal.SIGINT)
    tracer.wait()
    drain(cluster, row)
    calls = {name: round(int(count) / row["sent"], 1)
             for count, name in re.findall(r"(?m)^ *(\d+) (\w+)$", counts.read_text())}
    return {"calls_per_confirm": calls.pop("total"),
            "calls": {name: count for name, count in calls.items() if count}}


def lose_leader(cluster, effort, how):
    """The longest wait for a confirm, with one send in flight."""
    leader = cluster.leader()
    load = start_load(cluster, "failover", duration_ms=1000)
    time.sleep(0.3)
    assert load.process.poll() is None, "the sender ended before the leader did"
    getattr(leader, how)()
    row = load.figures()
    if how == "pause":
        leader.kill()
    if cluster.sends_once:
        drain(cluster, row)
    return {"gap_ms": round(row["max_us"] / 1000, 1)}


COST = [*RATE, "cpu_us_per_msg"]
WORKLOADS = [
    Workload("backlog", "300,000 wait, then drain", backlog,
             ["fill_msgs_per_s", "drain_msgs_per_s", "idle_rss_mib", "rss_mib"]),
    Workload("stream", "1 KiB, 1,000 sends in flight, and a consumer",
             partial(throughput, workload="stream"), COST),
    Workload("stream-100", "the same with 100 bytes",
             partial(throughput, workload="stream", size=100), COST),
    Workload("senders", f"{SENDERS} threads with one blocking send each, and a consumer",
             partial(throughput, workload="senders", producers=SENDERS), COST),
    Workload("latency", "one send in flight", latency, ["p50_us", "p99_us"]),
    Workload("syscalls", "the leader's system calls for a lone confirm", system_calls,
             ["calls_per_confirm", "calls"]),
    Workload("failover", "the leader is killed", partial(lose_leader, how="kill"), ["gap_ms"]),
]
