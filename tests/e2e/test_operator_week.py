"""An operator's week on three nodes, whose leader is killed on most days. At its end every order
that the shop sent is accounted for, both by what billing did and by what the cluster remembers."""

import json
import signal
import subprocess

import pytest

from harness import PATIENCE_S, program, wait_until
from test_rollouts import roll
from test_stomp_safety import Wire
from test_users import credentials, password_of
from usage import lines, printed, wait_counts

DEAD = "DLQ.orders"
MALFORMED = 1002
BAD_DEPLOY = range(1000, 3400)
REASONS = {"order * not found": 1200, "card service timed out": 1199, "bad postcode": 1}


def order(number, postcode="N1"):
    return json.dumps({"order": number, "postcode": postcode})


def failure_of(number):
    if number == MALFORMED:
        return "bad postcode"
    return f"order {number} not found" if number % 2 else "card service timed out"


def flags_with(secret, second=None):
    return lambda node: ["--anonymous=false", "--stomp", node.reserve("stomp").address,
                         "--secret-file", secret,
                         *(["--second-secret-file", second] if second else [])]


class Week:
    """The shop stays connected all week. `ids` has each order's message id."""

    def __init__(self, cluster):
        self.cluster, self.numbers, self.billings = cluster, [], []
        self.mended_id = None
        for user, rights, pattern in (("shop", "send", "orders"), ("billing", "receive", "orders"),
                                      ("operator", "admin", ">")):
            cluster.qctl("user", "add", user, input=password_of(user) + "\n")
            cluster.qctl("user", "grant", user, rights, pattern)
        self.operator("policy", "set", "orders", "max-deliveries=2", "retry-delay=0s", "retain=1d",
                      "lease=1h")
        self.shop = self.start("shop", "--json", "send", "orders", "--jsonl", stdin=subprocess.PIPE)

    def start(self, user, *arguments, **options):
        return self.cluster.spawn(*arguments, command=[program("qctl")], env=credentials(user),
                                  **options)

    def operator(self, *arguments, **options):
        secret, self.cluster.qctl_flags = self.cluster.qctl_flags, []
        try:
            return self.cluster.json(*arguments, env=credentials("operator"), **options)
        finally:
            self.cluster.qctl_flags = secret

    def place(self, numbers):
        """Returns before the orders are confirmed."""
        self.numbers += numbers
        self.shop.stdin.write(lines(
            json.dumps({"body": order(number, "??" if number == MALFORMED else "N1"),
                        "correlation_id": f"order-{number}"}) for number in numbers).encode())
        self.shop.stdin.flush()

    @property
    def ids(self):
        wait_until(lambda: len(printed(self.shop)) >= len(self.numbers), "the shop's confirmations")
        return dict(zip(self.numbers, (json.loads(line)["id"] for line in printed(self.shop))))

    def start_billing(self):
        self.billings.append(self.start("billing", "--name", "billing", "--json", "recv", "orders",
                                        "--follow"))

    def stop_billing(self):
        self.billings[-1].send_signal(signal.SIGINT)
        assert self.billings[-1].wait(PATIENCE_S) == 0
        assert self.billings[-1].stderr_path.read_text() == ""

    def billed(self, count):
        """All that billing has been given, once it has acked `count` messages."""
        wait_counts(self.cluster, "orders", acked=count, ready=0, held=0)
        return [json.loads(line) for process in self.billings for line in printed(process)]

    def kill_leader(self, spared=None):
        """`spared` is a node with a STOMP connection, which an election may have made leader."""
        while (leader := self.cluster.leader()) is spared:
            self.cluster.qctl("cluster", "transfer", spared.id % 3 + 1)
        leader.kill()
        return leader

    def lose_the_leader(self, spared=None):
        node = self.kill_leader(spared)
        self.cluster.leader()
        node.start()
        self.cluster.wait_settled()


def a_bad_deploy_kills_thousands(week):
    week.place(BAD_DEPLOY)
    login = {"login": "billing", "passcode": password_of("billing")}
    node = week.cluster.followers()[0]
    with Wire(node, headers=login) as deploy:
        deploy.subscribe("/queue/orders", headers={"prefetch-count": 200})
        for attempt in range(2 * len(BAD_DEPLOY)):
            if attempt == len(BAD_DEPLOY):
                lost = week.kill_leader(spared=node)
            message = deploy.receive()
            deploy.write("NACK", {"id": message["ack"],
                                  "reason": failure_of(json.loads(message["body"])["order"])})
        wait_counts(week.cluster, DEAD, ready=len(BAD_DEPLOY))
        deploy.call("DISCONNECT", {})
    lost.start()
    week.cluster.wait_settled()


def the_dead_letters_are_grouped_tried_mended_and_redriven(week):
    groups = {group["reason"]: group for group in week.operator("reasons", DEAD)}
    assert {reason: group["count"] for reason, group in groups.items()} == REASONS

    week.start_billing()
    trial = ["redrive", DEAD, "--selector", groups["order * not found"]["selector"], "-n", 10]
    assert week.operator(*trial, "--dry-run")[0]["redriven"] == 10
    assert week.cluster.queue(DEAD)["ready"] == len(BAD_DEPLOY)
    assert week.operator(*trial)[0]["redriven"] == 10
    assert [message["history"][-1]["reason"][-9:] for message in week.billed(10)] == [
        "not found"] * 10

    [malformed] = week.operator("peek", DEAD, "--selector", "dead_reason = 'bad postcode'")
    assert malformed["id"] == week.ids[MALFORMED]
    [edit] = week.operator("edit", DEAD, "--id", malformed["id"], order(MALFORMED), "-p", "by=hand")
    week.mended_id = edit["id"]

    rest = week.start("operator", "--json", "redrive", DEAD, "--rate", 600)
    wait_until(lambda: len(printed(week.billings[-1])) > 10, "the redrive to begin")
    week.lose_the_leader()
    assert rest.wait(PATIENCE_S) == 0
    assert json.loads(rest.stdout_path.read_text())["redriven"] == len(BAD_DEPLOY) - 10
    week.billed(len(BAD_DEPLOY))
    assert week.operator("reasons", DEAD) == []
    week.stop_billing()


def a_stuck_consumer_is_found_and_kicked(week):
    numbers = range(4000, 4020)
    login = {"login": "billing", "passcode": password_of("billing")}
    node = week.cluster.followers()[0]
    with Wire(node, headers=login) as stuck:
        stuck.subscribe("/queue/orders", headers={"prefetch-count": 5})
        week.place(numbers)
        wait_counts(week.cluster, "orders", held=5, ready=len(numbers) - 5)
        week.start_billing()
        wait_counts(week.cluster, "orders", held=5, ready=0)
        week.lose_the_leader(spared=node)
        [row] = [row for row in week.operator("consumers", "orders") if row["held"]]
        assert row.items() >= {"held": 5, "user": "billing", "protocol": "stomp", "node": node.id,
                               "address": "{}:{}".format(*stuck.socket.getsockname())}.items()
        assert row["client"] in [client["client"] for client in week.operator("clients")]
        assert week.operator("kick", row["client"])[0]["returned"] == 5
        assert [frame[0] for frame in iter(stuck.read, None)] == ["MESSAGE"] * 5 + ["ERROR"]
    for message in week.billed(len(week.numbers))[-len(numbers):]:
        assert (message["deliveries"], message.get("history", [])) == (1, [])


def an_acked_order_is_traced_and_replayed(week, number):
    week.lose_the_leader()
    selector = ["--selector", f"JMSCorrelationID = 'order-{number}'"]
    [found] = week.operator("find", *selector)
    assert found.items() >= {"id": week.ids[number], "queue": "orders", "state": "acked",
                             "ended_by": "billing", "ended_user": "billing"}.items()
    assert [copy["state"] for copy in week.operator("why", found["id"])] == ["acked"]
    assert week.operator("find", "--selector", "JMSCorrelationID = 'order-1'") == []
    assert week.operator("replay", "orders", "--since", "1h", *selector)[0]["replayed"] == 1
    assert week.billed(len(week.numbers) + 1)[-1]["body"] == order(number)


def the_secret_is_rotated(week, old, new):
    def place_more(_):
        week.place(range(week.numbers[-1] + 1, week.numbers[-1] + 31))

    place_more(None)
    roll(week.cluster, flags_with(old, new), place_more)
    week.cluster.qctl_flags = ["--secret-file", new]
    roll(week.cluster, flags_with(new, old), place_more)
    roll(week.cluster, flags_with(new), place_more)
    refused = week.cluster.spawn("--secret-file", old, "status", command=[program("qctl")])
    assert refused.wait(PATIENCE_S) == 1 and "secret" in refused.stderr_path.read_text()


def every_message_is_accounted_for(week, replayed):
    ids = {**week.ids, MALFORMED: week.mended_id}
    week.shop.stdin.close()
    assert week.shop.wait(PATIENCE_S) == 0 and week.shop.stderr_path.read_text() == ""
    assert len(set(ids.values())) == len(week.numbers) == len(printed(week.shop))
    week.billed(len(ids) + 1)
    week.stop_billing()
    week.cluster.restart()

    expected = [(id, order(number)) for number, id in ids.items()]
    billed = [(each["id"], each["body"]) for each in week.billed(len(ids) + 1)]
    assert sorted(billed) == sorted([*expected, (ids[replayed], order(replayed))])
    remembered = week.operator("find", "--selector", "JMSCorrelationID LIKE 'order-%'", "--all")
    assert sorted((each["id"], each["body"]) for each in remembered) == sorted(expected)
    for each in remembered:
        number = json.loads(each["body"])["order"]
        outcomes = [(step["outcome"], step["reason"]) for step in each.get("history", [])]
        failures = [reason for outcome, reason in outcomes if outcome == "rolled back"]
        assert (each["queue"], each["state"]) == ("orders", "acked")
        assert failures == [failure_of(number)] * (2 if number in BAD_DEPLOY else 0)
        assert ("edited" in dict(outcomes)) == (number == MALFORMED)

    queues = {queue["name"]: queue for queue in week.operator("queue", "list")}
    assert set(queues) == {"orders", DEAD}
    for queue in queues.values():
        for figure in "ready", "delayed", "held", "parked", "expired", "discarded":
            assert queue[figure] == 0, (figure, queue)
    assert queues["orders"]["dead_lettered"] == queues[DEAD]["dead_received"] == len(BAD_DEPLOY)
    audit = "".join(node.log for node in week.cluster.nodes)
    for verb in "redrive", "edit", "kick", "replay":
        assert f"user operator: {verb} " in audit
    week.cluster.qctl("cluster", "check")


@pytest.fixture
def secrets(tmp_path):
    for name in "old", "new":
        (tmp_path / name).write_text(f"the {name} secret of this cluster\n")
    return tmp_path / "old", tmp_path / "new"


def test_the_operators_week(make_cluster, secrets):
    old, new = secrets
    week = Week(make_cluster(flags=flags_with(old), qctl_flags=["--secret-file", old]))
    a_bad_deploy_kills_thousands(week)
    the_dead_letters_are_grouped_tried_mended_and_redriven(week)
    a_stuck_consumer_is_found_and_kicked(week)
    an_acked_order_is_traced_and_replayed(week, 4011)
    the_secret_is_rotated(week, old, new)
    every_message_is_accounted_for(week, replayed=4011)
