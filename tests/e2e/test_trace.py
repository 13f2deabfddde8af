"""find, the policy retain and replay, on real nodes and disks."""

import time
from datetime import datetime

import pytest

from harness import SMALL, wait_until
from test_disk import MIB, bodies, drain, fill, send, start_on_small_disks
from usage import wait_counts
from web import Web, with_http


@pytest.fixture(scope="module")
def tracing(make_shared_cluster):
    cluster = make_shared_cluster(flags=with_http)
    cluster.qctl("policy", "set", ">", "retain=1h")
    return cluster


def test_what_find_prints_of_an_ended_message_can_be_sent_again(tracing, queue):
    tracing.qctl("policy", "set", queue, "dead-letter=discard")
    tracing.qctl("send", queue, "order")
    tracing.qctl("recv", queue, "--reject")
    found = tracing.qctl("--json", "find", queue, "--selector", "TRUE").stdout
    tracing.qctl("send", queue, "--jsonl", input=found)
    assert tracing.qctl("recv", queue).stdout == "order\n"


def test_orders_that_were_paid_purged_and_never_sent_get_different_answers(tracing, queue):
    def send_order(name):
        return tracing.json("send", queue, name, "--correlation-id", f"{queue}-{name}")[0]["id"]

    def find(name):
        return tracing.json("find", "--selector", f"JMSCorrelationID = '{queue}-{name}'")

    paid = send_order("paid")
    tracing.qctl("--name", "billing", "recv", queue)
    purged = send_order("purged")
    tracing.qctl("--name", "cleaner", "queue", "purge", queue, "--force")
    send_order("waiting")
    assert [(row["id"], row["queue"], row["state"], row["ended_by"]) for row in
            find("paid") + find("purged")] == [(paid, queue, "acked", "billing"),
                                               (purged, queue, "purged", "cleaner")]
    assert abs(find("paid")[0]["ended_ms"] / 1000 - time.time()) < 300
    assert [row["state"] for row in find("waiting")] == ["ready"]
    assert find("lost") == []
    explained = tracing.qctl("why", paid).stdout
    assert f"acked in {queue} at " in explained and "by billing" in explained
    assert f"qctl replay {queue} --id {paid}" in explained
    assert "by cleaner" in tracing.qctl("find", queue, "--id", purged).stdout
    assert tracing.json("find", "elsewhere.>", "--id", purged) == []
    shown = tracing.queue(queue)
    assert (shown["ready"], shown["bytes"] < shown["retained_bytes"], shown["retained"]) == (
        1, True, 2)

    tracing.qctl("replay", queue, "--id", paid)
    assert drain(tracing, queue) == [b"waiting", b"paid"]
    assert f"replay queue={queue}" in tracing.leader().log


def test_replay_takes_times_as_people_write_them_and_names_the_next_step(tracing, queue):
    send(tracing, queue, [b"a", b"b", b"c"])
    drain(tracing, queue)
    earlier = datetime.fromtimestamp(time.time() - 600).astimezone()
    for since in ("10m", f"{earlier:%F %H:%M}", f"{earlier:%F}", earlier.isoformat(),
                  int(earlier.timestamp())):
        assert tracing.json("replay", queue, "--since", since, "--dry-run") == [
            {"replayed": 3, "stayed": 0, "dry_run": True}]
    assert "30m" in tracing.qctl("replay", queue, "--since", "lately", code=2).stderr
    assert "--since" in tracing.qctl("replay", queue, code=2).stderr
    assert "future" in tracing.qctl("replay", queue, "--since", "2099-01-01", code=1).stderr
    assert "--selector" in tracing.qctl("find", code=2).stderr

    tracing.qctl("policy", "set", queue, "max-length=2")
    assert tracing.json("replay", queue, "--since", "10m", "-n", 1)[0]["replayed"] == 1
    hint = tracing.qctl("replay", queue, "--since", "10m", code=1).stderr
    assert drain(tracing, queue) == [b"a", b"b"]
    tracing.qctl("replay", queue, *hint.split("again with ")[1].split())
    assert drain(tracing, queue) == [b"c"]


def test_bodies_stay_text_and_http_has_both_verbs(tracing, queue):
    tracing.qctl("send", queue, "\x1b[2Jbody", "-p", "n=1")
    tracing.qctl("recv", queue)
    web = Web(tracing.node(1))
    [row] = web.call("GET", "/v1/messages", pattern=queue, selector="n = '1'").json["items"]
    assert (row["state"], row["retained"]) == ("acked", True)
    shown = tracing.qctl("find", "--id", row["id"]).stdout + tracing.qctl("why", row["id"]).stdout
    assert "body" in shown and "\x1b" not in shown
    path = f"/v1/queues/{queue}/replay"
    web.call("POST", path, since="lately", status=400)
    assert web.call("POST", path, since="5m").json["replayed"] == 1
    wait_counts(tracing, queue, ready=1, retained=0)


def test_find_needs_browse_and_replay_admin(make_cluster, tmp_path):
    (tmp_path / "secret").write_text("a secret that is long enough to be taken")
    secret = ["--secret-file", tmp_path / "secret"]
    cluster = make_cluster(1, flags=secret, qctl_flags=secret)
    (tmp_path / "password").write_text("a long password")
    cluster.qctl("user", "add", "ann", input=b"a long password")
    cluster.qctl("policy", "set", ">", "retain=1h")
    for queue, right in ("browsed", "browse"), ("watched", "monitor"), ("own", "receive"):
        cluster.qctl("user", "grant", "ann", right, queue)
        cluster.qctl("send", queue, "x")
    cluster.qctl_flags = ["--user", "ann", "--password-file", tmp_path / "password"]
    cluster.qctl("recv", "own")
    assert [(row["queue"], row.get("ended_user")) for row in
            cluster.json("find", "--selector", "TRUE")] == [("browsed", None), ("own", "ann")]
    assert "admin" in cluster.qctl("replay", "own", "--since", "1h", code=1).stderr
    cluster.node(1).wait_log("ann.* find selector=TRUE")


def test_retained_bodies_outlive_compaction_a_restart_and_a_snapshot_transfer(make_cluster):
    cluster = make_cluster(flags=SMALL)
    cluster.qctl("policy", "set", "kept", "retain=1h")
    behind = cluster.followers()[0]
    behind.kill()
    lines = bodies(300)
    for start in range(0, len(lines), 50):
        send(cluster, "kept", lines[start:start + 50])
        send(cluster, "filler", bodies(400, seed=start + 2))
        drain(cluster, "kept")
        drain(cluster, "filler")
    behind.start()
    behind.wait_log("snapshot")
    cluster.wait_settled()
    cluster.restart()
    cluster.qctl("cluster", "check")
    cluster.qctl("cluster", "transfer", behind.id)
    assert cluster.json("replay", "kept", "--since", "1h")[0]["replayed"] == len(lines)
    assert drain(cluster, "kept") == lines


def test_retained_messages_give_way_and_no_send_is_refused(make_cluster, small_filesystem, queue):
    cluster = start_on_small_disks(make_cluster, small_filesystem, 1)
    cluster.qctl("policy", "set", queue, "retain=1h")
    for seed in range(12):
        lines = bodies(40, size=100000, seed=seed)
        send(cluster, queue, lines)
        cluster.qctl("queue", "purge", queue, "--force")
    shown = cluster.queue(queue)
    assert shown["retained"] > 0 and shown["retained"] + shown["retained_evicted"] == 480
    [newest] = cluster.json("find", queue, "--selector", "TRUE")[-1:]
    assert newest["body"].encode() == lines[-1]

    # Something else takes the disk at a stroke, so the send has to wait for the room.
    fill(cluster.node(1).data.parent, leaving=6 * MIB)
    wait_until(lambda: cluster.queue(queue)["retained_evicted"] > shown["retained_evicted"])
    cluster.qctl("send", queue, "still taken")
