"""The benchmarks run, and notice what they claim to. Their figures are not judged here."""

import sys
from xml.etree import ElementTree

from harness import BUILD, ROOT, run
from usage import bodies, lines, stored


def test_a_pass_gives_a_table_and_a_chart(tmp_path):
    results = tmp_path / "results.jsonl"
    table = run(sys.executable, "-B", ROOT / "tests/bench/bench.py", "stream", "transactions",
                "fan-out", "distant-1ms", "--runs", 1, "--seconds", 0.05, "--data", tmp_path,
                "--json", results).stdout
    assert "fan-out" in table and "p50_us" in table
    with results.open("a") as more:
        more.write('{"peer": "<other>", "workload": "stream", "size": 1024, "msgs_per_s": 12500}\n')
    chart = run(sys.executable, "-B", ROOT / "tests/bench/chart.py", results).raw
    assert {"raftq", "<other>", "12,500"} <= set(ElementTree.fromstring(chart).itertext())


def test_the_load_fails_on_a_missing_repeated_or_damaged_message(single):
    def load(queue, *settings, code):
        return run(BUILD / "bench/load", queue, "size=8", *settings, env=single.client_env(),
                   code=code).stderr

    load("made", "consumers=0", "count=3", code=0)
    first, second, third = bodies(stored(single, "made.0"))
    for name, sequence in [("missing", [first, third]), ("twice", [first, second, second]),
                           ("damaged", [first, "garbled!"])]:
        single.qctl("send", f"{name}.0", "--lines", input=lines(sequence))
        assert load(name, "producers=0", "count=3", code=1).endswith(f" {name}\n")
