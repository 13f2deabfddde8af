"""The five stories, through qctl on three nodes. Stories 1 and 5 pause after each step, so that
they also run with a failure there."""

import re

import pytest

from harness import wait_until
from usage import WAIT, Transactor, bodies, lines, seconds, stored, wait_stored


def poison_message(cluster, queue):
    dead_letters = f"DLQ.{queue}"
    cluster.qctl("policy", "set", queue, "max-deliveries=3", "retry-delay=0s")
    yield
    [sent] = cluster.json("send", queue, "poison", "--atomic", "-p", "who=ann", "-p", "n:=7")
    yield
    for attempt in (1, 2, 3):
        [got] = cluster.json("recv", queue, "--rollback", "--reason", f"try {attempt}")
        assert (got["id"], got["deliveries"]) == (sent["id"], attempt)
        yield
    assert cluster.qctl("recv", queue, "--wait", "100ms", code=3).stdout == ""
    yield
    with Transactor(cluster) as client:
        dead = client.receive(dead_letters)
        assert (dead["id"], dead["body"]) == (sent["id"], "poison")
        assert dead["properties"] == {"who": "ann", "n": 7}
        assert dead["dead"] == {"origin": queue, "cause": "max-deliveries"}
        assert [each["reason"] for each in dead["history"]] == ["try 1", "try 2", "try 3"]
        yield
        client.commit()
    yield
    assert stored(cluster, queue) == stored(cluster, dead_letters) == []


def duplicate_detection(cluster, queue):
    def send(id):
        return cluster.json("send", queue, f"body of {id}", "--dedupe-id", id)[0]

    first = send("a")
    assert first["duplicate"] is False
    yield
    assert send("a") == {"id": first["id"], "duplicate": True}
    wait_until(lambda: any(re.search(f"(?i)warn.*duplicate.*{queue}", node.log)
                           for node in cluster.nodes), "a warning")
    yield
    cluster.qctl("policy", "set", queue, "dedupe-size=2")
    yield
    assert [send(id)["duplicate"] for id in "bac"] == [False, True, False]
    yield
    assert [send(id)["duplicate"] for id in "cba"] == [True, True, False]
    yield
    assert bodies(cluster.json("recv", queue, "--all")) == [f"body of {id}" for id in "abca"]


def no_failure(cluster):
    pass


def leader_killed(cluster):
    cluster.kill_leader()
    cluster.start()


def all_restarted(cluster):
    cluster.restart()


@pytest.mark.parametrize("failure", [no_failure, leader_killed, all_restarted])
def test_poison_message_and_duplicate_detection_hold_between_any_two_steps(shared, queue, failure):
    stories = [poison_message(shared, f"{queue}.poison"), duplicate_detection(shared, queue)]
    while stories := [story for story in stories if next(story, "ended") != "ended"]:
        failure(shared)
    shared.qctl("cluster", "check")


@pytest.mark.parametrize("target", ["DLQ.{queue}", "Shared.DLQ"])
def test_a_message_whose_listener_fails_is_found_and_sent_back(shared, queue, target):
    dead_letters = target.format(queue=queue)
    shared.qctl("policy", "set", queue, "max-deliveries=2", "retry-delay=0s",
                f"dead-letter={target}")
    shared.qctl("send", queue, "other", "--correlation-id", "order-6")
    [sent] = shared.json("send", queue, "invoice", "--correlation-id", "order-7")
    shared.qctl("work", queue, "-n", 4, "--", "sh", "-c", "echo no database >&2; exit 1")

    [found] = shared.json("peek", dead_letters, "--selector", "JMSCorrelationID = 'order-7'")
    assert (found["id"], found["dead"]["origin"]) == (sent["id"], queue)
    advice = shared.qctl("why", sent["id"]).stdout.split("send it back: qctl ")[1].split()
    assert shared.json(*advice)[0]["redriven"] == 1

    [back] = shared.json("recv", queue, "--all")
    assert (back["id"], back["body"], back["deliveries"]) == (sent["id"], "invoice", 1)
    assert [each["reason"] for each in back["history"]] == ["no database"] * 2
    assert bodies(stored(shared, dead_letters)) == ["other"]


def test_services_share_a_virtual_topic_and_fail_alone(shared):
    topic = "VirtualTopic.orders"
    billing, shipping, audit = (f"Consumer.{name}.{topic}" for name in ("bill", "ship", "audit"))
    shared.qctl("subscribe", topic, billing, "--selector", "JMSType = 'paid'")
    shared.qctl("subscribe", topic, shipping, "--selector", "JMSType IN ('paid', 'packed')")
    shared.qctl("queue", "create", audit)
    copies = [shared.json("publish", topic, kind, "--type", kind)[0]["copies"]
              for kind in ("paid", "packed", "viewed")]
    assert copies == [3, 2, 1]

    assert bodies(shared.json("recv", audit, "--all")) == ["paid", "packed", "viewed"]
    shared.qctl("recv", billing, "--reject", "--reason", "no such account")
    assert [row["name"] for row in shared.json("queue", "list", "DLQ.Consumer.>")] == [
        f"DLQ.{billing}"]
    shared.qctl("redrive", f"DLQ.{billing}")

    assert bodies(shared.json("recv", billing, "--all")) == ["paid"]
    offline = shared.json("recv", shipping, "--all")
    assert [(row["body"], row["topic"]) for row in offline] == [("paid", topic), ("packed", topic)]
    assert stored(shared, audit) == []


def test_retries_back_off_and_a_dead_letter_listener_learns_why_each_came(shared, queue):
    shared.qctl("policy", "set", queue, "max-deliveries=5", "retry-delay=100ms",
                "retry-multiplier=2", "retry-max-delay=400ms", "retry-jitter=0.15")
    shared.qctl("send", queue, "--lines", input=lines(range(5)))
    shared.qctl("work", queue, "-n", 25, "--jobs", 5, "--", "false")
    shared.qctl("send", queue, "late", "--ttl", "1ms")

    for dead in wait_stored(shared, f"DLQ.{queue}", 6)[:5]:
        times = [seconds(each["time"]) for each in dead["history"]]
        waits = [later - earlier for earlier, later in zip(times, times[1:])]
        assert len(waits) == 4
        assert all(wait >= 0.84 * due for wait, due in zip(waits, [0.1, 0.2, 0.4, 0.4]))
    heard = shared.qctl("work", f"DLQ.{queue}", "-n", 6, "--",
                        "sh", "-c", 'echo "$QMSG_DEAD_CAUSE $QMSG_DEAD_ORIGIN"')
    assert heard.stdout == lines([f"max-deliveries {queue}"] * 5 + [f"expired {queue}"])


def test_waits_are_capped_and_spread(shared, queue):
    shared.qctl("policy", "set", queue, "retry-delay=1h", "retry-multiplier=10",
                "retry-max-delay=2h", "retry-jitter=0.15")
    shared.qctl("send", queue, "--lines", input=lines(range(20)))

    def waits_h():
        return [(row["until_ms"] / 1000 - seconds(row["history"][-1]["time"])) / 3600
                for row in stored(shared, queue)]

    shared.qctl("recv", queue, "-n", 10, "--rollback")
    shared.qctl("recv", queue, "-n", 10, "--rollback", "--delay", "0s")
    shared.qctl("recv", queue, "-n", 10, "--rollback", *WAIT)
    first, second = waits_h()[:10], waits_h()[10:]
    assert all(0.849 <= wait <= 1.151 for wait in first) and len(set(first)) > 5
    assert all(1.699 <= wait <= 2.001 for wait in second)
