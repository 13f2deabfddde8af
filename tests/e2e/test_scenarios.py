"""What has gone wrong for users of other brokers: attempts, dead letters, dedupe and expiry."""

import time

from harness import PATIENCE_S, wait_until
from usage import (WAIT, Transactor, bodies, lines, printed, seconds, stored, wait_counts,
                   wait_stored)


def limit(cluster, queue, deliveries):
    cluster.qctl("policy", "set", queue, f"max-deliveries={deliveries}", "retry-delay=0s")


def crash_on(cluster, queue, poison):
    """Acks one by one from a prefetch buffer, until it is killed with the poison in its hands.
    Returns what it acked."""
    acked = []
    client = Transactor(cluster)
    while (message := client.receive(queue, 200)) and message["body"] != poison:
        client.commit()
        acked.append(message["body"])
    client.process.kill()
    client.process.communicate()
    wait_counts(cluster, queue, consumers=0, held=0)
    return acked


def test_three_killed_consumers_use_up_a_limit_of_three(shared, queue):
    limit(shared, queue, 3)
    shared.qctl("send", queue, "poison")
    for _ in range(3):
        crash_on(shared, queue, "poison")
    [dead] = stored(shared, f"DLQ.{queue}")
    assert [each["outcome"] for each in dead["history"]] == ["consumer lost"] * 3
    assert stored(shared, queue) == []


def test_only_the_poison_in_a_prefetch_buffer_dies(shared, queue):
    good = [f"good{number}" for number in range(9)]
    limit(shared, queue, 3)
    shared.qctl("send", queue, "--lines", input=lines(good[:2] + ["poison"] + good[2:]))
    acked = []

    def drained():
        acked.extend(crash_on(shared, queue, "poison"))
        return not stored(shared, queue)

    wait_until(drained, "the queue to drain")
    assert sorted(acked) == good
    assert bodies(stored(shared, f"DLQ.{queue}")) == ["poison"]


def test_only_the_bad_message_of_a_transaction_dies(shared, queue):
    limit(shared, queue, 3)
    shared.qctl("send", queue, "--lines", input=lines(["one", "bad", "two"]))
    committed = []
    with Transactor(shared) as client:
        def drained():
            held = bodies(filter(None, [client.receive(queue, 0) for _ in range(3)]))
            if "bad" in held:
                client.rollback()
            elif held:
                client.commit()
                committed.extend(held)
            return not stored(shared, queue)
        wait_until(drained, "the queue to drain")
    assert sorted(committed) == ["one", "two"]
    assert bodies(stored(shared, f"DLQ.{queue}")) == ["bad"]


def test_a_rollback_counts_the_input_and_drops_the_output(shared, queue):
    limit(shared, queue, 3)
    shared.qctl("send", queue, "input")
    with Transactor(shared) as client:
        for _ in range(3):
            assert client.receive(queue)["body"] == "input"
            client.send(f"{queue}.out", "output")
            client.rollback()
    assert bodies(stored(shared, f"DLQ.{queue}")) == ["input"]
    assert stored(shared, queue) == stored(shared, f"{queue}.out") == []


def test_a_retry_delay_outlives_the_leader_and_blocks_nothing(shared, queue):
    [sent] = shared.json("send", queue, "slow")
    began = time.monotonic()
    shared.qctl("recv", queue, "--rollback", "--delay", "5s")
    shared.kill_leader()
    shared.qctl("send", queue, "quick")
    others = f"JMSMessageID <> '{sent['id']}'"
    assert shared.qctl("recv", queue, "--selector", others).stdout == "quick\n"
    shared.start()
    [again] = shared.json("recv", queue, *WAIT)
    assert (again["id"], again["deliveries"]) == (sent["id"], 2)
    assert time.monotonic() - began >= 4.99


def test_a_dead_letter_lists_each_reason_with_its_time(shared, queue):
    reasons = ["timed out", "refused", "déjà vu"]
    limit(shared, queue, 3)
    shared.qctl("send", queue, "body")
    began = time.time()
    for reason in reasons:
        shared.qctl("--name", "billing", "recv", queue, "--rollback", "--reason", reason)
    history = stored(shared, f"DLQ.{queue}")[0]["history"]
    assert [(each["consumer"], each["reason"]) for each in history] == [
        ("billing", reason) for reason in reasons]
    times = [began - 1, *(seconds(each["time"]) for each in history), time.time() + 1]
    assert times == sorted(times)


def test_a_failover_changes_neither_the_acked_nor_the_dead(shared, queue, tmp_path):
    gate = tmp_path / "gate"
    limit(shared, queue, 2)
    shared.qctl("send", queue, "--lines", input=lines(range(1, 201)))
    script = ('read n; while [ $n = 101 ] && [ ! -e "$0" ]; do sleep 0.01; done; '
              'case $n in *0) exit 1;; esac; echo $n')
    worker = shared.spawn("work", queue, "-n", 220, "--", "sh", "-c", script, gate)
    wait_until(lambda: len(printed(worker)) >= 90, "half of the work")
    shared.kill_leader()
    gate.touch()
    assert worker.wait(PATIENCE_S) == 0
    shared.start()
    assert printed(worker) == [str(n) for n in range(1, 201) if n % 10]
    assert bodies(stored(shared, f"DLQ.{queue}")) == [str(n) for n in range(10, 201, 10)]
    assert (shared.queue(queue)["acked"], stored(shared, queue)) == (180, [])


def test_a_failing_dead_letter_listener_loses_nothing(shared, queue):
    shared.qctl("policy", "set", "DLQ.>", "retry-delay=0s", "max-deliveries=2")
    shared.qctl("send", queue, "body")
    shared.qctl("recv", queue, "--reject")
    shared.qctl("work", f"DLQ.{queue}", "-n", 20, "--", "false")
    [dead] = stored(shared, f"DLQ.{queue}")
    assert (dead["body"], dead["deliveries"], dead["dead"]["origin"]) == ("body", 20, queue)


def test_non_persistent_messages_are_dead_lettered_by_default(shared, queue):
    limit(shared, queue, 1)
    shared.qctl("send", queue, "fails", "--non-persistent")
    shared.qctl("recv", queue, "--rollback")
    shared.qctl("send", queue, "expires", "--non-persistent", "--ttl", "1ms")
    assert [(row["body"], row["dead"]["cause"]) for row in wait_stored(shared, f"DLQ.{queue}", 2)
            ] == [("fails", "max-deliveries"), ("expires", "expired")]


def test_a_redrive_reaches_only_the_subscriber_that_failed(shared, queue):
    a, b = f"{queue}.a", f"{queue}.b"
    shared.qctl("policy", "set", f"{queue}.*", f"dead-letter={queue}.dead.shared")
    for subscriber in (a, b):
        shared.qctl("subscribe", queue, subscriber)
    shared.qctl("publish", queue, "event")
    shared.qctl("recv", a)
    shared.qctl("recv", b, "--reject")
    shared.qctl("redrive", f"{queue}.dead.shared")
    assert (stored(shared, a), bodies(stored(shared, b))) == ([], ["event"])


def test_a_dedupe_id_given_to_a_cut_off_leader_makes_one_copy(shared, queue):
    send = ["send", queue, "body", "--dedupe-id", "K"]
    shared.qctl("queue", "create", queue)
    old, followers = shared.leader(), shared.followers()
    for node in followers:
        node.kill()
    old.qctl("--timeout", "500ms", *send, code=(4, 5))
    old.pause()
    shared.start()
    old.resume()
    [second] = shared.json(*send)
    shared.wait_settled()
    shared.qctl("cluster", "transfer", old.id)
    assert shared.json(*send) == [{"id": second["id"], "duplicate": True}]
    assert bodies(stored(shared, queue)) == ["body"]


def test_a_message_expires_behind_one_that_lives_longer(shared, queue):
    shared.qctl("send", queue, "hour", "--ttl", "1h")
    shared.qctl("send", queue, "second", "--ttl", "1s")
    [dead] = wait_stored(shared, f"DLQ.{queue}", 1)
    assert (dead["body"], dead["dead"]["cause"]) == ("second", "expired")
    assert seconds(dead["dead_since"]) - seconds(dead["timestamp"]) >= 0.999
    assert bodies(stored(shared, queue)) == ["hour"]


def test_each_policy_key_is_resolved_by_itself(single):
    single.qctl("policy", "set", ">", "dead-letter=morgue")
    single.qctl("policy", "set", "a.*", "ttl=1ms")
    shown = {row["key"]: (row["value"], row.get("pattern"))
             for row in single.json("policy", "show", "a.b")}
    assert (shown["dead-letter"], shown["ttl"]) == (("morgue", ">"), ("1ms", "a.*"))
    single.qctl("send", "a.b", "body")
    assert wait_stored(single, "morgue", 1)[0]["dead"] == {"origin": "a.b", "cause": "expired"}
