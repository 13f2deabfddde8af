"""STOMP's exclusive consumers, browsers, no-local, and composite and wildcard destinations."""

import pytest

from test_stomp_safety import broker, connect, fill  # noqa: F401
from usage import bodies, stored, wait_counts

# flake8: noqa: F811


def test_a_standby_takes_over_from_an_exclusive_consumer(broker, connect, queue):
    first, standby = (connect().subscribe(queue, headers={"activemq.exclusive": "true"})
                      for _ in range(2))
    fill(broker, queue, 4)
    assert [first.receive()["body"] for _ in range(4)] == list("0123")
    first.call("DISCONNECT", {})
    assert [standby.receive()["body"] for _ in range(4)] == list("0123")


def test_a_negative_sequence_closes_a_group(connect, queue):
    owner, other = (connect().subscribe(queue, ack="auto") for _ in range(2))
    for sequence in 1, -1, 1:
        headers = {"destination": queue, "JMSXGroupID": "g", "JMSXGroupSeq": sequence}
        connect().call("SEND", headers, str(sequence))
    assert [client.receive()["body"] for client in (owner, owner, other)] == ["1", "-1", "1"]


@pytest.mark.parametrize("header", ["activemq.noLocal", "no-local"])
def test_no_local_leaves_out_the_connections_own_publications(connect, queue, header):
    topic = f"/topic/{queue}"
    client = connect().subscribe(topic, headers={header: "true"})
    client.call("SEND", {"destination": topic}, "own")
    connect().call("SEND", {"destination": topic}, "other")
    assert client.receive()["body"] == "other"


def test_a_browser_shows_every_page_and_takes_nothing(broker, connect, queue):
    fill(broker, queue, 600, size=4000)
    broker.qctl("send", queue, "later", "--delay", "1h")
    client = connect(buffer_bytes=4096).subscribe(queue, headers={"browser": "true"})
    messages = [client.receive() for _ in range(601)]
    assert [int(message["body"]) for message in messages[:-1]] == [*range(600)]
    assert messages[-1]["browser"] == "end"
    client.call("ACK", {"id": messages[0]["ack"]})
    client.call("UNSUBSCRIBE", {"id": queue})
    assert broker.queue(queue)["ready"] == 600
    for nothing in f"{queue}.missing", f"{queue}.missing.*":
        assert client.subscribe(nothing, headers={"browser": "true"}).receive()["browser"] == "end"


def test_a_composite_send_reaches_all_names_or_none(broker, connect, queue):
    broker.qctl("subscribe", queue, f"{queue}.c")
    composite = f"/queue/{queue}.a, {queue}.b,topic://{queue},/queue/{queue}.a"
    connect().call("SEND", {"destination": composite}, "all")
    broker.qctl("policy", "set", f"{queue}.b", "max-length=1")
    assert connect().ask("SEND", {"destination": composite}, "none")[0] == "ERROR"
    assert [bodies(stored(broker, f"{queue}.{name}")) for name in "abc"] == [["all"]] * 3


def test_topics_that_overlap_in_a_composite_give_a_message_once(connect, queue):
    client = connect().subscribe(f"/topic/{queue}.a.>.>,/topic/{queue}.*.b", ack="auto")
    topics = [f"/topic/{queue}.{name}" for name in ("a.b", "a.c", "c.b")]
    for topic in topics:
        connect().call("SEND", {"destination": topic}, "news")
    assert [client.receive()["destination"] for _ in topics] == topics


def test_a_cumulative_ack_covers_what_came_from_every_name(broker, connect, queue):
    client = connect().subscribe(f"/queue/{queue}.a,/queue/{queue}.b", ack="client")
    messages = []
    for name in "aba":
        broker.qctl("send", f"{queue}.{name}", name)
        messages.append(client.receive())
        assert messages[-1]["destination"] == f"/queue/{queue}.{name}"
    client.call("ACK", {"id": messages[1]["ack"]})
    assert [broker.queue(f"{queue}.{name}")["held"] for name in "ab"] == [1, 0]


def test_a_wildcard_follows_queues_that_come_and_go(broker, connect, queue):
    broker.qctl("send", f"{queue}.old", "old")
    client = connect().subscribe(f"/queue/{queue}.#", ack="auto")
    assert client.receive()["body"] == "old"
    wait_counts(broker, f"{queue}.old", held=0)
    broker.qctl("queue", "delete", f"{queue}.old", "--force")
    for name in "new.deep", "old":
        broker.qctl("send", f"{queue}.{name}", name)
        assert client.receive()["destination"] == f"/queue/{queue}.{name}"
    client.call("UNSUBSCRIBE", {"id": f"/queue/{queue}.#"})
    assert broker.queue(f"{queue}.old")["consumers"] == 0
