"""Only a message's own failure counts against it, dedupe loses no resend, and a late reply does no
harm: through the C client, qctl and HTTP. Queues here allow one delivery, so any charge shows."""

import json

import pytest

from frames import ADMIN, BYE, Session, verb
from harness import PATIENCE_S, wait_until
from test_disk import MIB, fill, wait_until_sends_work
from usage import Transactor, bodies, lines, stored, wait_counts, wait_stored
from web import Web, with_http


@pytest.fixture(scope="module")
def strict(make_shared_cluster):
    cluster = make_shared_cluster(flags=with_http)
    cluster.qctl("policy", "set", ">", "max-deliveries=1", "retry-delay=0s")
    return cluster


def test_commits_refused_for_a_followers_short_disk_cost_no_attempt(
        make_cluster, small_filesystem):
    cluster = make_cluster(start=False)
    disk = small_filesystem(32 * MIB)
    cluster.node(3).data = disk / "data"
    cluster.start().qctl("cluster", "transfer", 1)
    cluster.qctl("policy", "set", "orders", "max-deliveries=1")
    cluster.qctl("send", "orders", "good")
    fill(disk, leaving=4 * MIB)
    wait_until(lambda: cluster.qctl("send", "probe", "x", code=(0, 1)).returncode, "a short disk")
    with Transactor(cluster) as client:
        for _ in range(3):
            assert client.step("requeue", "orders", "billed")["deliveries"] == 1
            assert client.step("commit") == "refused"
        (disk / "other").unlink()
        wait_until_sends_work(cluster)
        assert client.step("requeue", "orders", "billed")["deliveries"] == 1
        client.commit()
    assert bodies(stored(cluster, "billed")) == ["good"]
    assert cluster.queue("orders")["dead_lettered"] == 0


def test_a_commit_refused_for_a_full_queue_is_reported_and_costs_no_attempt(strict, queue):
    target = f"{queue}.billed"
    strict.qctl("policy", "set", target, "max-length=0")
    strict.qctl("send", queue, "good")
    with Transactor(strict) as client:
        for _ in range(2):
            assert client.step("relay", queue, target) == "refused"
        strict.qctl("policy", "unset", target)
        assert client.step("requeue", queue, target)["deliveries"] == 1
        client.commit()
    assert bodies(stored(strict, target)) == ["good"]


def test_a_commit_that_can_never_succeed_is_charged(strict, queue):
    strict.qctl("policy", "set", f"{queue}.typo", "auto-create=false")
    strict.qctl("send", queue, "misrouted")
    with Transactor(strict) as client:
        assert client.step("relay", queue, f"{queue}.typo") == "refused"
    [dead] = wait_stored(strict, f"DLQ.{queue}", 1)
    assert f"{queue}.typo" in dead["history"][0]["reason"]


def test_stopping_each_node_costs_no_holder_an_attempt(strict, queue, tmp_path):
    for way in ("c", "qctl", "http"):
        strict.qctl("send", f"{queue}.{way}", way)
    worker = strict.spawn("work", f"{queue}.qctl", "-n", 1, "--", "sh", "-c",
                          'until [ -e "$0" ]; do sleep 0.05; done', tmp_path / "done")
    held = Web(strict.leader()).receive(f"{queue}.http")
    with Transactor(strict) as client:
        client.receive(f"{queue}.c")
        wait_counts(strict, f"{queue}.qctl", held=1)
        for node in [strict.leader(), *strict.followers()]:
            node.stop()
            strict.start()
        client.commit()
    Web(strict.leader()).settle(held, "ack")
    (tmp_path / "done").touch()
    assert worker.wait(PATIENCE_S) == 0
    for way in ("c", "qctl", "http"):
        wait_counts(strict, f"{queue}.{way}", acked=1, redelivered=0, dead_lettered=0)


def test_a_consumer_that_keeps_its_leases_outlasts_them_until_it_dies(strict, queue):
    strict.qctl("policy", "set", f"{queue}.>", "lease=300ms")
    strict.qctl("send", queue, "long job")
    with Transactor(strict) as client:
        assert client.step("keep", queue) is True
        client.receive(queue)
        # Two leases that lapse one after the other show that the time has passed.
        for count in (1, 2):
            strict.qctl("send", f"{queue}.plain", "x")
            strict.qctl("recv", f"{queue}.plain", "--hold")
            wait_stored(strict, f"DLQ.{queue}.plain", count)
        client.commit()
    strict.qctl("send", queue, "fatal job")
    client = Transactor(strict)
    client.step("keep", queue)
    client.receive(queue)
    client.process.kill()
    assert bodies(wait_stored(strict, f"DLQ.{queue}", 1)) == ["fatal job"]


def test_max_hold_ends_a_consumer_that_hangs_and_charges_only_its_oldest_message(strict, queue):
    strict.qctl("send", queue, "--lines", "--atomic", input="hangs\nsecond\nthird\n")
    with Transactor(strict) as client:
        client.step("keep", queue)
        client.receive(queue)
        wait_until(lambda: strict.queue(queue)["oldest_held_ms"] > 0, "the hold to show")
        strict.qctl("policy", "set", queue, "max-hold=300ms")
        [dead] = wait_stored(strict, f"DLQ.{queue}", 1)
        assert (dead["body"], dead["history"][0]["reason"]) == (
            "hangs", "held for longer than max-hold")
        assert client.step("commit") == "refused"
        assert client.step("receive", queue, 0) == "refused"
    assert "max-hold" in client.process.stderr_path.read_text()
    assert [(row["body"], row["deliveries"]) for row in strict.json("recv", queue, "--all")] == [
        ("second", 1), ("third", 1)]


def test_a_batch_of_2100_is_stored_once_across_a_failover_by_any_way_in(strict, queue):
    batch = lines(json.dumps({"body": "x", "dedupe_id": str(id)}) for id in range(2100))
    first = strict.json("send", queue, "--jsonl", input=batch)
    strict.kill_leader()
    again = strict.start().json("send", queue, "--jsonl", input=batch)
    assert again == [{**row, "duplicate": True} for row in first]
    assert Web(strict.leader()).send(queue, "x", dedupe_id=0, status=200)["id"] == first[0]["id"]
    assert strict.queue(queue)["ready"] == 2100


def test_a_message_can_be_sent_again_by_each_transaction_that_acks_it(strict, queue):
    strict.qctl("send", queue, "again", "--dedupe-id", "once")
    with Transactor(strict) as client:
        for _ in range(3):
            assert client.step("requeue", queue, queue)["dedupe_id"] == "once"
            client.commit()
    assert strict.json("send", queue, "again", "--dedupe-id", "once")[0]["duplicate"]
    assert bodies(stored(strict, queue)) == ["again"]


def test_a_late_reply_creates_no_queue_and_fails_no_commit(strict, queue):
    replies = f"temp.{queue}"
    with Session(strict.leader()) as session:
        session.connection.sendall(
            session.request(ADMIN, verb("queue.create", queue=replies, temporary="true"))
            + session.request(BYE))
        assert session.answer()[0] == session.answer()[0] == 0
    strict.qctl("send", queue, "request")
    with Transactor(strict) as client:
        client.step("requeue", queue, replies)
        client.commit()
    assert strict.queue(queue)["acked"] == 1
    assert strict.json("send", replies, "late")[0]["copies"] == 0
    assert Web(strict.leader()).send(replies, "late")["copies"] == 0

    strict.qctl("send", "temp.readings", "21.5")
    assert "has ended" in strict.qctl("move", "temp.readings", replies, code=1).stderr
    assert "has ended" in strict.qctl("redrive", "temp.readings", "--to", replies, code=1).stderr
    assert [row["name"] for row in strict.json("queue", "list", "temp.>")] == ["temp.readings"]
