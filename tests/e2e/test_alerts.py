"""docs/alerts.yml, run by promtool on what real nodes export. Each scrape stands for a minute."""

import json
import re

import pytest

from harness import ROOT, SMALL, run, wait_until
from web import Web, with_http

RULES = ROOT / "docs/alerts.yml"
ALERTS = re.findall(r"- alert: (\w+)", RULES.read_text())
# These two depend on the machine's disk.
JUDGED = "|".join(set(ALERTS) - {"RaftQDiskLow", "RaftQSlowSync"})
DEAD = 'raftq_queue_dead_received_total{queue="DLQ.orders"}'


def scrape(node):
    lines = Web(node).call("GET", "/metrics").raw.decode().splitlines()
    return {name: float(value)
            for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def scrape_all(cluster, wanted):
    """One minute's series of all running nodes, once each node exports the `wanted` values."""
    series = {}
    for node in cluster.awake:
        samples = wait_until(lambda: wanted.items() <= (got := scrape(node)).items() and got,
                             f"{node} to export {wanted}")
        for name, value in samples.items():
            name, _, labels = name.partition("{")
            series[f'{name}{{instance="{node.id}",job="raftq",{labels or "}"}'] = value
    return series


def dead_letter(node):
    web = Web(node)
    web.send("orders", "x")
    web.settle(web.receive("orders", wait="30s"), "reject")


@pytest.fixture(scope="module")
def seen(make_shared_cluster):
    """The series of each state that a cluster goes through."""
    cluster = make_shared_cluster(flags=with_http)
    first, second, third = cluster.nodes
    led = {"raftq_node_has_leader": 1, "raftq_node_caught_up": 1,
           **{f'raftq_member_reachable{{member="{id}"}}': 1 for id in (1, 2, 3)}}
    states = {"down": {}, "quiet": scrape_all(cluster, led)}
    for count in 1, 2:
        dead_letter(first)
        states[f"{count} dead"] = scrape_all(cluster, {**led, DEAD: count})
    third.kill()
    states["one down"] = scrape_all(cluster, {'raftq_member_reachable{member="3"}': 0})
    cluster.kill()
    first.start()
    first.wait_log("(?s)(serving HTTP.*){2}")
    states["starting"] = scrape_all(cluster, {"raftq_node_has_leader": 0})
    cluster.start()
    states["restarted"] = scrape_all(cluster, {**led, DEAD: 2})
    Web(first).send("slow", "x")
    Web(first).receive("slow", lease="1h", wait="30s")
    states["held"] = scrape_all(cluster, {**led, 'raftq_queue_held_messages{queue="slow"}': 1})
    wait_until(lambda: scrape(first)['raftq_queue_oldest_held_seconds{queue="slow"}'] > 0, "time")
    states["held long"] = {name: value + 1000 * ('held_seconds' in name and "slow" in name)
                           for name, value in states["held"].items()}
    return states


def notation(values):
    """Prometheus marks a series as stale when it leaves a scrape."""
    return " ".join(str(value) if value is not None else "_" if before is None else "stale"
                    for before, value in zip([None, *values], values))


@pytest.mark.parametrize("story, expected", [
    ([("quiet", 30)], {}),
    ([("quiet", 15), ("1 dead", 15)], {"RaftQDeadLettersGrowing": range(15, 25)}),
    ([("quiet", 2), ("1 dead", 20), ("2 dead", 12)],
     {"RaftQDeadLettersGrowing": [*range(2, 12), *range(22, 32)]}),
    ([("2 dead", 15), ("quiet", 15), ("1 dead", 12)],
     {"RaftQDeadLettersGrowing": [*range(10), *range(30, 40)]}),
    ([("2 dead", 15), ("1 dead", 5)], {"RaftQDeadLettersGrowing": [*range(10), *range(15, 20)]}),
    ([("2 dead", 15), ("one down", 1), ("restarted", 15)], {"RaftQDeadLettersGrowing": range(10)}),
    ([("2 dead", 15), ("down", 1), ("starting", 1), ("restarted", 15)],
     {"RaftQDeadLettersGrowing": range(10)}),
    ([("2 dead", 15), ("down", 20), ("starting", 2), ("restarted", 15)],
     {"RaftQDeadLettersGrowing": range(10), "RaftQDown": range(16, 35), "RaftQNoLeader": [36]}),
    ([("one down", 4)], {"RaftQDeadLettersGrowing": range(4), "RaftQMemberDown": [2, 3]}),
    ([("held", 12), ("held long", 3)],
     {"RaftQDeadLettersGrowing": range(10), "RaftQMessageHeldLong": [13, 14]}),
], ids=["nothing happens", "first dead letter", "further dead letter", "queue deleted and back",
        "queue back at once", "one node restarts", "all nodes restart", "long outage",
        "one node stays down", "message held for long"])
def test_alerts_fire_in_exactly_these_minutes(seen, tmp_path, story, expected):
    minutes = [seen[state] for state, length in story for _ in range(length)]
    checks = [{
        "expr": f'count by (alertname) (ALERTS{{alertstate="firing",alertname=~"{JUDGED}"}})',
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}
                        for alert, firing in expected.items() if minute in firing],
    } for minute in range(len(minutes))]
    series = [{"series": name, "values": notation([each.get(name) for each in minutes])}
              for name in set().union(*minutes)]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [
        {"interval": "1m", "input_series": series, "promql_expr_test": checks}]}))
    run("promtool", "test", "rules", tmp_path / "test.yml")


def test_the_rules_name_real_metrics(seen):
    exported = {name.partition("{")[0] for name in seen["held"]}
    assert set(re.findall(r"raftq_\w+", RULES.read_text())) <= exported


def test_a_node_exports_no_count_older_than_it_did_before_a_restart(make_cluster):
    cluster = make_cluster(flags=lambda node: [*with_http(node), *SMALL])
    node, sent = cluster.node(1), 'raftq_queue_sent_total{queue="q"}'
    for _ in range(5):
        cluster.qctl("send", "q", "--lines", input=("x" * 500 + "\n") * 200)
    cluster.qctl("send", "q", "after the last snapshot")
    scrape_all(cluster, {sent: 1001})

    def watch_recovery():
        counts = []
        wait_until(lambda: counts.append(scrape(node).get(sent)) or counts[-1], "the count")
        assert counts[-1] == 1001

    cluster.kill()
    node.start()
    wait_until(lambda: node.log.count("serving HTTP") == 2, "the HTTP port")
    alone = scrape(node)
    assert alone["raftq_node_snapshot_index"] > 0 and alone["raftq_node_caught_up"] == 0
    assert not any(name.startswith("raftq_queue_") for name in alone)
    for other in cluster.nodes[1:]:
        other.start(wait=False)
    watch_recovery()
    cluster.wait_settled()
    node.wipe()
    node.start()
    wait_until(lambda: node.log.count("serving HTTP") == 3, "the HTTP port")
    watch_recovery()
