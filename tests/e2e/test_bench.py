"""The benchmarks run, and notice what they claim to. Their figures are not judged here."""

import json
import sys
from xml.etree import ElementTree

from harness import BUILD, ROOT, run
from usage import bodies, lines, stored


def script(name, *arguments, **options):
    return run(sys.executable, "-B", ROOT / f"tests/bench/{name}.py", *arguments, **options)


def bench(tmp_path, *arguments, **options):
    return script("bench", *arguments, "--runs", 1, "--seconds", 0.05, "--scale", 0.01,
                  "--data", tmp_path, "--json", tmp_path / "runs.jsonl", **options)


def test_shapes_are_compared_with_the_stream(tmp_path):
    table = bench(tmp_path, "shapes", "stream", "transactions", "fan-out", "distant-1ms").stdout
    assert table.count("of its stream") == 3 and "p50_us" in table


def test_the_workloads_of_peers_give_a_table_and_a_chart(tmp_path):
    """Not `syscalls`, since many systems let only root attach strace."""
    table = bench(tmp_path, "peers", "backlog", "stream", "senders", "latency", "failover",
                  "--peers", "bare,raftq").stdout
    assert table.count("raftq / bare") == 3
    assert all(figure in table for figure in ("cpu_us_per_msg", "gap_ms", "rss_mib"))
    with (tmp_path / "runs.jsonl").open("a") as more:
        more.write('{"peer": "<other>", "workload": "senders", "run": 1, "msgs_per_s": 12500}\n')
    chart = script("chart", tmp_path / "runs.jsonl").raw
    assert {"raftq", "<other>", "12,500"} <= set(ElementTree.fromstring(chart).itertext())


def test_a_ratio_is_of_the_medians_and_its_range_of_the_rounds(tmp_path):
    (tmp_path / "runs").write_text("\n".join(
        json.dumps({"peer": peer, "workload": "stream", "run": run, "msgs_per_s": rate})
        for peer, rates in [("raftq", {1: 9e9}), ("raftq-jms", {1: 6000, 2: 8004, 3: 20000}),
                            ("activemq", {1: 3000, 3: 1000})] for run, rate in rates.items()))
    table = script("table", tmp_path / "runs").stdout
    assert "8,000 (6,000 to 20,000)" in table and "raftq-jms / activemq = 4 (2 to 20)" in table


def test_a_broker_that_fails_does_not_stop_the_others(tmp_path):
    (tmp_path / "java").write_text("#!/bin/sh\necho broken; exit 1\n")
    (tmp_path / "java").chmod(0o755)
    result = bench(tmp_path, "peers", "stream", "--peers", "activemq,bare", code=1,
                   env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert "broken" in result.stderr and result.stderr.endswith("FAILED: run 1: activemq stream\n")
    assert "bare" in result.stdout


def test_a_missing_micromamba_is_named(tmp_path):
    assert "needs micromamba" in bench(tmp_path, "peers", "--peers", "rabbitmq", code=1,
                                       env={"PATH": tmp_path, "XDG_CACHE_HOME": tmp_path}).stderr


def test_the_load_fails_on_a_missing_repeated_or_damaged_message(single):
    def load(*arguments, code):
        return run(BUILD / "bench/load", *arguments, "size=8", "count=3", env=single.client_env(),
                   code=code).stderr

    load("fill", code=0)
    first, second, third = bodies(stored(single, "bench"))
    for fault, sequence in [("missing", [first, third]), ("twice", [first, second, second]),
                            ("damaged", [first, "too long for it"])]:
        single.qctl("queue", "delete", "bench", "--force")
        single.qctl("send", "bench", "--lines", input=lines(sequence))
        assert load("drain", code=1).endswith(f" {fault}\n")
    single.qctl("send", "load.0", "garbled")
    assert load("flow", code=1).endswith(" damaged\n")
