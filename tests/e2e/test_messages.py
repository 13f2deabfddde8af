"""What a message keeps on its way between protocols: untyped properties, and being a resend."""

import json

import pytest

from harness import program, run
from usage import bodies, lines, stored
from web import Web, with_http


@pytest.fixture(scope="module")
def node(make_shared_cluster):
    return make_shared_cluster(1, flags=with_http)


@pytest.fixture(scope="module")
def web(node):
    return Web(node.leader())


def forward_by_c(node, web, source, target):
    steps = [f"forward {source} {target}", "rollback again"]
    run(program("../e2e/transact"), input=lines(steps), env=node.client_env())


def forward_by_jsonl(node, web, source, target):
    node.qctl("send", target, "--jsonl", input=node.qctl("peek", source, "--json").stdout)


def forward_by_option(node, web, source, target):
    [letter] = stored(node, source)
    node.qctl("send", target, letter["body"], "--dedupe-id", "k", "--resent-from", letter["id"])


def forward_by_http(node, web, source, target):
    [letter] = web.items(f"/v1/queues/{source}/messages")
    web.send(target, letter["body"], dedupe_id="k", resent_from=letter["id"])


def forward_by_work(node, web, source, target):
    script = '"$0" send "$1" --dedupe-id "${QMSG_DEDUPE_ID:-$QMSG_PROP__AMQ_DUPL_ID}"; exit 1'
    node.qctl("work", source, "-n", 1, "--", "sh", "-c", script, program("qctl"), target)


@pytest.mark.parametrize("dedupe", [["--dedupe-id", "k"], ["-p", "_AMQ_DUPL_ID=k"]], ids=str)
@pytest.mark.parametrize("forward", [forward_by_c, forward_by_jsonl, forward_by_option,
                                     forward_by_http, forward_by_work])
def test_a_dead_letter_that_is_sent_on_is_stored_once(node, web, queue, forward, dedupe):
    node.qctl("policy", "set", f"DLQ.{queue}", "retry-delay=0")
    node.qctl("send", queue, "order", *dedupe)
    node.qctl("recv", queue, "--reject")
    for _ in range(2):
        forward(node, web, f"DLQ.{queue}", queue)
    node.qctl("send", queue, "the producer's repeat", *dedupe)
    [resent] = stored(node, queue)
    assert resent["body"] == "order" and set(resent["properties"]) <= {"_AMQ_DUPL_ID"}


@pytest.mark.parametrize("forward", [forward_by_c, forward_by_jsonl, forward_by_work])
def test_a_resend_that_is_alive_is_deduplicated_like_any_message(node, web, queue, forward):
    node.qctl("send", queue, "resend", "--dedupe-id", "k", "--resent-from", "7f")
    node.qctl("send", f"{queue}.next", "first", "--dedupe-id", "k")
    forward(node, web, queue, f"{queue}.next")
    assert bodies(stored(node, f"{queue}.next")) == ["first"]


@pytest.mark.parametrize("forward", [forward_by_c, forward_by_jsonl])
def test_an_untyped_property_stays_untyped_when_it_is_sent_on(node, web, queue, forward):
    web.send(queue, "big", properties='{"zip": "150"}', **{"property.amount": "5000"})
    forward(node, web, queue, f"{queue}.next")
    [got] = node.json("recv", f"{queue}.next", "--selector", "amount > 1000 AND NOT zip = 150")
    assert (got["properties"], got["untyped"]) == ({"amount": "5000", "zip": "150"}, ["amount"])


def test_subscriptions_select_by_untyped_numbers_quoted_names_and_expiry(node, web, queue):
    node.qctl("subscribe", queue, queue, "--selector",
              """amount > 1000 AND "trace-id" = 't' AND JMSExpiration > JMSTimestamp""")
    for body, amount, ttl in ("big", 5000, {"ttl": "1h"}), ("small", 5, {"ttl": "1h"}), (
            "lasting", 5000, {}):
        web.post(f"/v1/topics/{queue}/messages", body, **ttl,
                 **{"property.amount": amount, "property.trace-id": "t"})
    assert bodies(stored(node, queue)) == ["big"]


@pytest.mark.parametrize("command", [["peek"], ["recv"], ["subscribe", "events"], ["redrive"],
                                     ["queue", "purge", "--force"]], ids=lambda words: words[0])
def test_every_command_refuses_a_name_that_only_other_brokers_have(node, queue, command):
    node.qctl("send", queue, "x")
    refused = node.qctl(*command, queue, "--selector", "JMSXDeliveryCount < 3", code=1)
    assert "JMSXDeliveryCount is not supported" in refused.stderr


def test_the_reserved_property_cannot_be_set(node, web, queue):
    assert "reserved" in node.qctl("send", queue, "x", "-p", "x-raftq=r1", code=2).stderr
    assert "reserved" in web.send(queue, "x", status=400, **{"property.x-raftq": "r1"})["error"]
    node.qctl("send", queue, "first", "--dedupe-id", "k")
    exported = {"body": "second", "dedupe_id": "k", "properties": {"x-raftq": "r1"}}
    assert node.json("send", queue, "--jsonl", input=json.dumps(exported))[0]["duplicate"]


@pytest.mark.parametrize("prefix", ["/queue/", "/topic/", "queue://", "topic://"])
def test_a_prefix_of_another_protocol_makes_no_queue(shared, prefix):
    name = f"{prefix}answers"
    for command in (["send", name, "x"], ["recv", name], ["subscribe", name, "answers"],
                    ["policy", "set", name, "ttl=1s"], ["policy", "set", "a", f"expiry={name}"]):
        assert f"starts with {prefix}" in shared.qctl(*command, code=1).stderr
    shared.qctl("queue", "create", name)
    shared.qctl("send", name, "x")
