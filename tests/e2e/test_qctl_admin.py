"""qctl's commands for queues, topics and the cluster."""

import re
import subprocess

import pytest

from harness import PATIENCE_S, wait_until
from usage import bodies, lines, on_terminal, printed, stored


def test_status_shows_every_node_through_any_one(shared):
    [status] = shared.followers()[0].qctl("status", "--json").rows
    assert [(node["id"], node["role"], node["voter"], node["reachable"])
            for node in status["nodes"]] == [
        (id, "leader" if id == status["leader"] else "follower", True, True) for id in (1, 2, 3)]
    table = shared.qctl("status").stdout
    assert all(re.search(rf"{node.address} .* [KMGT]iB", table) for node in shared.nodes)


def test_without_a_majority_status_names_the_missing_and_a_send_is_unknown(cluster):
    survivor = cluster.leader()
    sender = cluster.spawn("--timeout", "3s", "send", "q", "--lines", stdin=subprocess.PIPE,
                           bufsize=0)
    sender.stdin.write(b"confirmed\n")
    wait_until(lambda: printed(sender), "a confirmation")
    gone = [node for node in cluster.nodes if node is not survivor]
    for node in gone:
        node.kill()
    sender.communicate(b"in doubt\n", PATIENCE_S)
    # It is 4 if the leader had stepped down before the line was read.
    assert sender.returncode in (5, 4) and len(printed(sender)) == 1
    assert "line 2: " in sender.stderr_path.read_text()

    def known():
        [status] = cluster.json("status", "--timeout", "500ms", code=4)
        return status if len(status["missing"]) == 2 else None
    status = wait_until(known, "two to be missing")
    assert status["missing"] == [node.id for node in gone] and "leader" not in status
    assert [node["id"] for node in status["nodes"] if node["reachable"]] == [survivor.id]
    expected = lines(f"missing: node {node.id} at {node.address}" for node in gone)
    wait_until(lambda: expected in cluster.qctl("status", "--timeout", "500ms", code=4).stdout,
               "their names")


def test_a_queue_from_creation_to_deletion(shared, queue):
    assert [shared.json("queue", "create", queue)[0]["created"] for _ in range(2)] == [True, False]
    shared.qctl("send", queue, "--lines", input=lines("abc"))
    shared.qctl("send", queue, "later", "--delay", "1h", "--dedupe-id", "k")
    shared.qctl("recv", queue, "--hold")
    assert {"name": queue, "ready": 2, "delayed": 1, "held": 1, "consumers": 0}.items() <= (
        shared.queue(queue).items())
    assert "1 id, covering the last" in shared.qctl("queue", "show", queue).stdout
    shared.qctl("queue", "pause", queue)
    assert re.search(rf"{queue} +2 +1 +1 .* paused", shared.qctl("queue", "list").stdout)
    shared.qctl("recv", queue, code=3)
    shared.qctl("queue", "resume", queue)
    assert shared.qctl("recv", queue).stdout == "b\n"
    shared.qctl("queue", "delete", queue, "--force")
    assert shared.json("queue", "list", queue) == []
    assert queue in shared.qctl("queue", "show", queue, code=1).stderr


def test_purge_filters_and_asks_on_a_terminal(shared, queue):
    ids = shared.qctl("send", queue, "--lines", input=lines("abc")).stdout.split()
    shared.qctl("send", queue, "typed", "--type", "t")
    for filter in (["--id", ids[1]], ["--selector", "JMSType = 't'"]):
        assert shared.json("queue", "purge", queue, "--force", *filter)[0]["purged"] == 1
    for verb in ("purge", "delete"):
        code, shown = on_terminal(shared, "queue", verb, queue, typed=b"\n")
        assert code == 1 and "[y/N]" in shown
    assert bodies(stored(shared, queue)) == ["a", "c"]
    code, shown = on_terminal(shared, "queue", "purge", queue, typed=b"y\n")
    assert code == 0 and "purged 2 messages" in shown and stored(shared, queue) == []


def test_subscribing_again_replaces_the_selector(shared, queue):
    def subscriptions():
        return [row for row in shared.json("subscriptions") if row["queue"] == queue]

    for selector in ("a = 1", "a = 2"):
        shared.qctl("subscribe", f"{queue}.>", queue, "--selector", selector)
    assert subscriptions() == [{"topic": f"{queue}.>", "queue": queue, "selector": "a = 2"}]
    assert "a = 2" in shared.qctl("subscriptions").stdout
    assert shared.json("publish", f"{queue}.x", "body", "-p", "a:=2")[0]["copies"] == 1
    shared.qctl("unsubscribe", f"{queue}.>", queue)
    assert subscriptions() == []
    assert "no subscription took" in shared.qctl("publish", f"{queue}.x", "body").stderr


def test_policies_are_set_whole_shown_and_unset(shared, queue):
    def listed():
        return {row["key"]: row["value"] for row in shared.json("policy", "list")
                if row["pattern"] == queue}

    shared.qctl("policy", "set", queue, "ttl=1m", "lease=30s", "max-length=5")
    assert "max-deliveries" in shared.qctl("policy", "set", queue, "ttl=2m", "max-delivries=3",
                                           code=1).stderr
    shared.qctl("policy", "set", queue, "ttl=2m", "replace=true", code=1)
    shown = shared.qctl("policy", "show", queue).stdout
    assert re.search(rf"ttl +1m +{queue}\n", shown) and re.search(r"7 +\(default\)", shown)
    shared.qctl("policy", "unset", queue, "ttl", "lease")
    assert listed() == {"max-length": "5"}
    shared.qctl("policy", "unset", queue)
    assert listed() == {}


def test_members_are_added_handed_the_lead_and_removed(single):
    newcomer = single.add_node()
    waited = single.qctl("cluster", "add", 2, newcomer.address, "--timeout", "1500ms", code=(4, 5))
    assert waited.returncode == 4 or "has not answered" in waited.stderr
    newcomer.start()
    assert single.json("cluster", "add", f"2={newcomer.address}") == [{"id": 2, "voter": True}]
    assert single.json("cluster", "transfer") == [{"leader": 2}]
    [check] = single.json("cluster", "check")
    assert check["agree"] and len(check["nodes"]) == 2
    single.qctl("cluster", "transfer", 1)
    single.qctl("cluster", "remove", 2)
    assert [node["id"] for node in single.json("status")[0]["nodes"]] == [1]
    assert "only voter" in single.qctl("cluster", "remove", 1, code=1).stderr


def test_a_backup_fills_an_empty_cluster(make_cluster, tmp_path):
    old, new, path = make_cluster(1), make_cluster(1), tmp_path / "backup"
    old.qctl("send", "q", "--lines", input=lines("abc"))
    code, shown = on_terminal(old, "backup", path)
    assert code == 0 and " of 3 messages" in shown and "saved 3 messages" in shown
    new.qctl("restore", tmp_path / "missing", code=1)
    assert new.json("restore", path) == [{"messages": 3}]
    assert stored(new, "q") == stored(old, "q")
    new.qctl("restore", path, code=1)


def test_the_secret_file_logs_in(make_cluster, tmp_path):
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    right.write_text("the secret of this cluster\n")
    wrong.write_text("the secret of another one\n")
    node = make_cluster(1, flags=["--secret-file", right, "--anonymous=false"],
                        qctl_flags=["--secret-file", right])
    node.qctl("send", "q", "body")
    node.qctl("recv", "q", "--secret-file", wrong, code=1)
    assert bodies(stored(node, "q")) == ["body"]


def test_top_shows_depths_and_rates(shared, queue):
    shared.qctl("send", f"{queue}.shallow", "a")
    shared.qctl("send", f"{queue}.deep", "--lines", input=lines("abc"))
    top = ["top", f"{queue}.*", "--interval", "10ms", "-n", 2]
    assert [(row["name"], row["ready"], row["sent_per_s"]) for row in shared.json(*top)] == [
        (f"{queue}.deep", 3, 0), (f"{queue}.shallow", 1, 0)] * 2
    code, shown = on_terminal(shared, *top)
    assert code == 0 and shown.count("\x1b[H") == shown.count(f"{queue}.deep") == 2
    assert "leader" in shown and "\x1b" not in shared.qctl(*top).stdout


@pytest.mark.parametrize("workload, figures", [
    ("stream", {"msgs_per_s", "confirms_per_s", "duplicates"}), ("latency", {"p50_us", "p99_us"})])
def test_bench_reports_its_figures_and_removes_its_queue(shared, workload, figures):
    [row] = shared.qctl("bench", workload, "--size", 100, "--count", 50, "--seconds", 600).rows
    assert set(row) == {"peer", "version", "workload", "size", "messages"} | figures
    assert (row["workload"], row["size"], row["messages"]) == (workload, 100, 50)
    assert shared.qctl("bench", workload, "--seconds", "0.05").rows[0]["messages"] > 0
    assert shared.json("queue", "list", "bench.>") == []


def test_bench_fails_on_a_message_that_it_did_not_send(shared):
    bench = shared.spawn("bench", "stream", "--seconds", 600, "--size", 16)
    [row] = wait_until(lambda: shared.json("queue", "list", "bench.>"), "its queue")
    shared.qctl("send", row["name"], "sixteen bytes...")
    assert bench.wait(PATIENCE_S) == 1
    assert "damaged" in bench.stderr_path.read_text() and printed(bench) == []


def test_status_shows_versions_and_unrouted_publications_and_no_lag_for_a_stopped_node(cluster):
    wait_until(lambda: cluster.status()["cluster_version"] != "1.0.0", "the cluster's version")
    version = cluster.status()["cluster_version"]
    cluster.qctl("publish", "unread", "x")
    cluster.wait_settled()
    stopped = cluster.followers()[0]
    stopped.stop()
    text = wait_until(lambda: "unreachable" in (out := cluster.qctl("status").stdout) and out)
    rows = {line.split()[0]: line.split() for line in text.splitlines()}
    assert rows[str(cluster.leader().id)][-1] == version and rows[str(stopped.id)][4] != "0"
    assert f"runs as version {version}" in text and "reached no queue: 1" in text
