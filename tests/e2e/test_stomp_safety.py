"""Through STOMP no good message is lost, doubled or charged, and no header is ignored."""

import contextlib
import glob
import os
import pathlib
import socket
import time
from datetime import datetime

import pytest

from harness import PATIENCE_S, wait_until
from test_stomp import depth, queue_names, stomp_flags


class Wire(contextlib.closing):
    """A STOMP client that reads only when asked to. A frame is (command, headers, body)."""

    def __init__(self, node, version="1.2", headers=None, buffer_bytes=None):
        super().__init__(self)
        self.socket = socket.socket()
        self.socket.settimeout(PATIENCE_S)
        if buffer_bytes:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
        self.socket.connect(("127.0.0.1", node.reserve("stomp").number))
        self.unread, self.inbox = b"", []
        self.write("CONNECT", {"accept-version": version, **(headers or {})})
        command, self.connected, _ = self.read()
        assert command == "CONNECTED"

    def close(self):
        self.socket.close()

    def write(self, command, headers, body=""):
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        self.socket.sendall(f"{command}\n{lines}\n{body}\0".encode())

    def read(self):
        """None at the end of the stream."""
        while b"\0" not in self.unread:
            if not (more := self.socket.recv(65536)):
                return None
            self.unread += more
        frame, self.unread = self.unread.split(b"\0", 1)
        head, body = frame.decode().lstrip("\n").split("\n\n", 1)
        command, *lines = head.split("\n")
        return command, dict(line.split(":", 1) for line in reversed(lines)), body

    def ask(self, command, headers, body=""):
        self.write(command, {**headers, "receipt": "r"}, body)
        while (frame := self.read())[0] == "MESSAGE":
            self.inbox.append(frame)
        return frame

    def call(self, command, headers, body=""):
        reply = self.ask(command, headers, body)
        assert reply[0] == "RECEIPT", reply
        return reply[1]

    def subscribe(self, destination, ack="client-individual", headers=None):
        self.call("SUBSCRIBE", {"id": destination, "destination": destination, "ack": ack,
                                **(headers or {})})
        return self

    def receive(self):
        command, headers, body = self.inbox.pop(0) if self.inbox else self.read()
        assert command == "MESSAGE", body
        return {**headers, "body": body}


@pytest.fixture(scope="module")
def broker(make_shared_cluster):
    cluster = make_shared_cluster(flags=stomp_flags)
    cluster.qctl("policy", "set", ">", "retry-delay=0s", "max-deliveries=2")
    return cluster


@pytest.fixture
def connect(broker):
    with contextlib.ExitStack() as cleanup:
        node = broker.followers()[0]
        yield lambda **options: cleanup.enter_context(Wire(node, **options))


def fill(cluster, queue, count, size=0):
    lines = "".join(f"{number:0{size}}\n" for number in range(count))
    cluster.qctl("send", queue, "--lines", input=lines.encode())


def attempts(cluster, queue):
    """The number of failed attempts of each message, once none is held."""
    wait_until(lambda: cluster.queue(queue)["held"] == 0, "the messages to return")
    return {int(row["body"]): len(row.get("history", []))
            for row in cluster.json("peek", queue, "--all")}


def now_ms():
    return int(time.time() * 1000)


# ---- What an ending costs ----

@pytest.mark.parametrize("leave", ["DISCONNECT", "UNSUBSCRIBE"])
def test_workers_that_take_one_and_leave_charge_nobody(broker, connect, queue, leave):
    fill(broker, queue, 6)
    for number in range(4):
        worker = connect().subscribe(queue)
        messages = [worker.receive() for _ in range(6 - number)]
        assert [int(message["body"]) for message in messages] == [*range(number, 6)]
        assert ("redelivered" in messages[0]) == (number > 0)
        worker.write("ACK", {"id": messages[0]["ack"]})
        worker.call(leave, {"id": queue})
    assert attempts(broker, queue) == {4: 0, 5: 0}


def test_a_poison_whose_consumers_leave_politely_dies_alone(broker, connect, queue):
    fill(broker, queue, 3)
    for _ in range(2):
        worker = connect().subscribe(queue)
        assert worker.receive()["body"] == "0"
        worker.call("DISCONNECT", {})
    assert attempts(broker, queue) == {1: 0, 2: 0}
    assert attempts(broker, f"DLQ.{queue}") == {0: 2}


@pytest.mark.parametrize("acked", [None, 0, 1])
@pytest.mark.parametrize("form", ["{0}.a,{0}.b", "{0}.*"])
def test_a_subscription_to_several_queues_leaves_as_one(broker, connect, queue, form, acked):
    for name in "ab":
        fill(broker, f"{queue}.{name}", 1)
    worker = connect().subscribe(form.format(queue))
    messages = [worker.receive(), worker.receive()]
    if acked is not None:
        worker.call("ACK", {"id": messages[acked]["ack"]})
    worker.call("DISCONNECT", {})
    left = [attempts(broker, each["destination"].removeprefix("/queue/")) for each in messages]
    assert left == {None: [{0: 1}, {0: 0}], 0: [{}, {0: 0}], 1: [{0: 0}, {}]}[acked]


def test_an_error_that_is_no_fault_of_the_client_costs_no_attempt(broker, connect, queue):
    broker.qctl("policy", "set", f"{queue}.out", "max-length=0")
    fill(broker, queue, 2)
    worker = connect().subscribe(queue)
    worker.receive()
    assert worker.ask("SEND", {"destination": f"{queue}.out"})[0] == "ERROR"
    assert attempts(broker, queue) == {0: 0, 1: 0}


def test_a_transaction_outlasts_the_subscription_whose_message_it_acked(broker, connect, queue):
    fill(broker, queue, 2)
    worker = connect().subscribe(queue)
    worker.call("BEGIN", {"transaction": "t"})
    worker.call("ACK", {"id": worker.receive()["ack"], "transaction": "t"})
    worker.call("UNSUBSCRIBE", {"id": queue})
    worker.call("COMMIT", {"transaction": "t"})
    assert attempts(broker, queue) == {1: 0}


def test_a_commit_behind_a_refused_step_does_not_happen(broker, connect, queue):
    client = connect()
    client.socket.sendall(
        f"BEGIN\ntransaction:t\n\n\0SEND\ndestination:{queue}\ntransaction:t\n\n\0"
        "SEND\ndestination:a\nreply-to:/temp-queue/..\ntransaction:t\nreceipt:bad\n\n\0"
        "COMMIT\ntransaction:t\n\n\0".encode())
    command, headers, _ = client.read()
    assert (command, headers["receipt-id"], client.read()) == ("ERROR", "bad", None)
    assert queue not in queue_names(broker)


def test_a_job_may_outlast_the_lease(broker, connect, queue):
    broker.qctl("policy", "set", f"{queue}.>", "lease=500ms")
    fill(broker, queue, 1)
    worker = connect().subscribe(queue)
    job = worker.receive()
    # A lease that began later has lapsed, so this one would have too.
    fill(broker, f"{queue}.clock", 1)
    broker.qctl("recv", f"{queue}.clock", "--hold", code=(0, 1))
    assert attempts(broker, f"{queue}.clock") == {0: 1}
    worker.call("ACK", {"id": job["ack"]})
    assert (broker.queue(queue)["redelivered"], depth(broker, queue)) == (0, 0)


def test_a_consumer_that_hangs_is_closed_and_its_oldest_message_charged(broker, connect, queue):
    fill(broker, queue, 3)
    broker.qctl("policy", "set", queue, "max-hold=300ms")
    worker = connect().subscribe(queue)
    assert "max-hold" in [frame for frame in iter(worker.read, None)][-1][2]
    assert attempts(broker, queue) == {0: 1, 1: 0, 2: 0}


def test_the_kernel_probes_an_idle_client(connect):
    client = connect()
    ends = [f"0100007F:{address[1]:04X}"
            for address in (client.socket.getpeername(), client.socket.getsockname())]

    def has_keep_alive_timer():
        rows = map(str.split, pathlib.Path("/proc/net/tcp").read_text().splitlines())
        return any(row[1:3] == ends and row[5].startswith("02:") for row in rows)
    wait_until(has_keep_alive_timer)


# ---- ack:auto ----

def test_auto_acks_only_what_the_clients_host_has_taken(broker, connect, queue):
    fill(broker, queue, 300, size=4000)
    client = connect(buffer_bytes=16384).subscribe(queue, "auto", {"activemq.prefetchSize": 50})
    wait_until(lambda: broker.queue(queue)["held"] == 50, "the prefetch to fill")
    assert broker.queue(queue)["acked"] < 20
    client.write("UNSUBSCRIBE", {"id": queue, "receipt": "r"})
    read = len(client.inbox)
    while client.read()[0] == "MESSAGE":
        read += 1
    assert attempts(broker, queue) == dict.fromkeys(range(read, 300), 0)


def test_a_node_that_stops_loses_and_charges_nothing(make_cluster):
    cluster = make_cluster(flags=stomp_flags)
    node = cluster.followers()[0]
    fill(cluster, "auto", 2000, size=1000)
    fill(cluster, "manual", 3)
    with Wire(node, buffer_bytes=16384) as reader, Wire(node) as worker:
        worker.subscribe("manual").receive()
        reader.subscribe("auto", "auto", {"activemq.prefetchSize": 200})
        read = {int(reader.receive()["body"])}
        node.terminate()
        assert "stopping" in [frame for frame in iter(worker.read, None)][-1][2]
        while (frame := reader.inbox.pop(0) if reader.inbox else reader.read())[0] == "MESSAGE":
            read.add(int(frame[2]))
            reader.socket.sendall(b"\n")
        assert "stopping" in frame[2] and reader.read() is None
    assert node.wait_exit() == 0
    left = attempts(cluster, "auto")
    assert read | set(left) == set(range(2000)) and not any(left.values())
    assert attempts(cluster, "manual") == {0: 0, 1: 0, 2: 0}


# ---- Two copies of one message ----

@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_two_copies_in_one_queue_are_settled_apart(broker, connect, queue, version):
    broker.qctl("policy", "set", f"{queue}.*", f"dead-letter={queue}")
    for name in "ab":
        broker.qctl("subscribe", queue, f"{queue}.{name}")
    broker.qctl("publish", queue, "order")
    for name in "ab":
        broker.qctl("recv", f"{queue}.{name}", "--reject")
    client = connect(version=version).subscribe(queue)

    def name_of(message):
        return {"1.0": {"message-id": message["message-id"]},
                "1.1": {"message-id": message["message-id"], "subscription": queue},
                "1.2": {"id": message["ack"]}}[version]

    first, second = client.receive(), client.receive()
    client.call("NACK", name_of(second))
    client.call("ACK", name_of(client.receive()))
    assert [row["dead"]["origin"] for row in broker.json("peek", queue)] == [f"{queue}.a"]
    client.call("ACK", name_of(first))
    assert depth(broker, queue) == 0


def test_an_ack_that_could_mean_either_copy_is_refused(broker, connect, queue):
    client = connect().subscribe(f"/topic/{queue}").subscribe(f"/topic/{queue}.>")
    broker.qctl("publish", queue, "news")
    [name] = {client.receive()["message-id"] for _ in range(2)}
    assert "two copies" in client.ask("ACK", {"message-id": name})[2]


# ---- Times ----

def test_absolute_times_are_read_against_the_clusters_clock(make_cluster):
    cluster = make_cluster(flags=stomp_flags, plain=True)
    node = cluster.followers()[0]
    [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    node.env = {"LD_PRELOAD": library, "FAKETIME": "+2h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    node.restart()
    moment = now_ms() + 3600000
    with Wire(node) as client:
        client.call("SEND", {"destination": "offers", "expires": moment})
        client.call("SEND", {"destination": "payments", "AMQ_SCHEDULED_TIME": moment})
        assert abs(int(client.subscribe("offers").receive()["expires"]) - moment) < 60000
    assert cluster.queue("payments")["delayed"] == 1


def test_a_scheduled_message_lives_from_its_delivery(broker, connect, queue):
    client, hour = connect(), 3600000
    client.call("SEND", {"destination": queue, "AMQ_SCHEDULED_DELAY": 2 * hour,
                         "expires": now_ms() + hour})
    client.call("SEND", {"destination": queue, "AMQ_SCHEDULED_DELAY": 2 * hour,
                         "timestamp": 1000, "expires": 1000 + hour})
    client.call("SEND", {"destination": queue, "x-delay": 2 * hour, "expiration": hour})
    client.call("SEND", {"destination": queue, "AMQ_SCHEDULED_TIME": now_ms() + 2 * hour,
                         "expires": now_ms() + 3 * hour})
    rows = broker.json("peek", queue)
    assert [round((datetime.fromisoformat(row["expires"]).timestamp() - time.time()) / 3600)
            for row in rows] == [3] * 4
    assert broker.queue(queue)["delayed"] == 4


def test_expires_zero_is_never_under_a_ttl_policy(broker, connect, queue):
    broker.qctl("policy", "set", queue, "ttl=1ms")
    client = connect()
    client.call("SEND", {"destination": queue, "expires": 0}, "kept")
    client.call("SEND", {"destination": queue}, "dropped")
    wait_until(lambda: broker.queue(queue)["expired"] == 1)
    message = client.subscribe(queue).receive()
    assert (message["body"], message["expires"]) == ("kept", "0")


# ---- Dedupe and replies ----

@pytest.mark.parametrize("header", ["dedupe-id", "_AMQ_DUPL_ID"])
def test_a_dead_letter_that_is_sent_on_is_stored_once(broker, connect, queue, header):
    client = connect().subscribe(f"DLQ.{queue}")
    client.call("SEND", {"destination": queue, header: "k"}, "pay")
    broker.qctl("recv", queue, "--reject")
    headers = {**client.receive(), "destination": queue}
    for name in ("body", "message-id", "content-length"):
        del headers[name]
    assert "duplicate" not in client.call("SEND", headers, "mended")
    assert "duplicate" in client.call("SEND", headers, "mended")
    assert "duplicate" in client.call("SEND", {"destination": queue, header: "k"}, "pay")
    [message] = broker.json("peek", queue)
    assert message["body"] == "mended" and "dead_origin" not in message.get("properties", {})


def test_a_message_sent_again_in_the_transaction_that_acks_it_is_stored(broker, connect, queue):
    client = connect().subscribe(queue)
    client.call("SEND", {"destination": queue, "dedupe-id": "k"}, "first")
    client.call("BEGIN", {"transaction": "t"})
    client.call("SEND", {"destination": queue, "dedupe-id": "k", "transaction": "t"}, "again")
    client.call("ACK", {"id": client.receive()["ack"], "transaction": "t"})
    client.call("COMMIT", {"transaction": "t"})
    assert client.receive()["body"] == "again"


def test_a_reply_whose_requester_leaves_before_the_commit_is_dropped(broker, connect, queue):
    asker, service = connect(), connect().subscribe(queue)
    asker.call("SEND", {"destination": queue, "reply-to": "/temp-queue/answers"})
    request = service.receive()
    service.call("BEGIN", {"transaction": "t"})
    service.call("SEND", {"destination": request["reply-to"], "transaction": "t"})
    service.call("ACK", {"id": request["ack"], "transaction": "t"})
    asker.call("DISCONNECT", {})
    service.call("COMMIT", {"transaction": "t"})
    assert depth(broker, queue) == 0
    assert request["reply-to"].split("/")[-1] not in queue_names(broker)


# ---- Other brokers' headers and destinations ----

@pytest.mark.parametrize("destination, headers", [
    ("/topic/{}", {"activemq.subcriptionName": "audit"}),
    ("/topic/{}", {"durable-subscriber-name": "audit"}),
    ("{}", {"durable-subscription-name": "audit", "subscription-type": "MULTICAST"}),
    ("/topic/{}", {"durable": "true", "auto-delete": "false"}),
    ("/topic/{}", {"persistent": "true"}),
    ("/topic/{}", {"durable": "true", "x-queue-name": "rabbit.audit"}),
], ids=lambda value: next(iter(value)))
def test_each_brokers_durable_subscription_collects_and_ends(broker, connect, queue, destination,
                                                             headers):
    destination, before = destination.format(queue), queue_names(broker)
    connect(headers={"client-id": queue}).subscribe(destination, "auto", headers).call(
        "DISCONNECT", {})
    broker.qctl("publish", queue, "while away")
    client = connect(headers={"client-id": queue}).subscribe(destination, "auto", headers)
    assert client.receive()["body"] == "while away"
    client.call("UNSUBSCRIBE", {"id": destination, **headers})
    assert queue_names(broker) <= before


def test_routing_types_qualified_names_and_hash_reach_a_topic(broker, connect, queue):
    readers = [connect().subscribe(f"{queue}.a.b", headers={"subscription-type": "MULTICAST"}),
               connect().subscribe(f"/topic/{queue}.a.b::{queue}"),
               connect().subscribe(f"/topic/{queue}.#")]
    connect().call("SEND", {"destination": f"{queue}.a.b", "destination-type": "MULTICAST"}, "x")
    assert [reader.receive()["destination"] for reader in readers] == [f"/topic/{queue}.a.b"] * 3
    assert broker.queue(queue)["held"] == 1


def test_a_routing_type_holds_for_its_own_send_alone(connect, queue):
    from_queue, from_topic = connect().subscribe(queue), connect().subscribe(f"/topic/{queue}")
    sender, multicast = connect(), {"destination-type": "MULTICAST"}
    for body, headers in enumerate([multicast, {}, multicast, {}]):
        sender.call("SEND", {"destination": queue, **headers}, str(body))
    assert [from_topic.receive()["body"] for _ in range(2)] == ["0", "2"]
    assert [from_queue.receive()["body"] for _ in range(2)] == ["1", "3"]


@pytest.mark.parametrize("header, value, held", [
    ("activemq.prefetchSize", 2, 2), ("prefetch-count", 3, 3), ("prefetch-count", 0, 5),
    ("consumer-window-size", 0, 1)])
def test_each_brokers_prefetch_applies(broker, connect, queue, header, value, held):
    fill(broker, queue, 5)
    connect().subscribe(f"/amq/queue/{queue}", headers={header: value}).receive()
    assert broker.queue(queue)["held"] == held


def test_what_is_not_supported_is_refused_by_name(connect):
    headers = {
        "SEND": ["AMQ_SCHEDULED_PERIOD:5", "AMQ_SCHEDULED_CRON:* * * * *", "_AMQ_LVQ_NAME:k",
                 "JMSDeliveryMode:1", "transformation:jms-map-json",
                 "destination-type:MULTICAST", "expiration:soon", "x-message-ttl:5",
                 "auto-delete:true"],
        "SUBSCRIBE": ["no-local:true", "activemq.noLocal:true", "activemq.retroactive:true",
                      "activemq.priority:5", "activemq.subscriptionName:a", "exclusive:true",
                      "consumer-window-size:65536", "subscription-type:BROADCAST",
                      "auto-delete:true", "x-dead-letter-exchange:x", "x-max-length:5",
                      "x-queue-type:stream", "x-stream-offset:first", "durable:yes",
                      "persistent:1", "auto-delete:0", "exclusive:1"]}
    destinations = {"a::b": "ADDRESS::QUEUE", "a?consumer.exclusive=true": "options",
                    "/queue/a,": "empty", "/queue/a.#.b": "'#'", "/topic/#.a": "'#'",
                    "temp-queue://a": "no known kind", "jms.topic.a": "/topic/",
                    "/topic/ActiveMQ.Advisory.Connection": "management"}
    for command, lines in headers.items():
        cases = [(dict([line.split(":")]), line.split(":")[0]) for line in lines]
        cases += [({"destination": text}, cause) for text, cause in destinations.items()]
        for given, cause in cases:
            reply = connect().ask(command, {"id": 1, "destination": "/queue/a", **given})
            assert reply[0] == "ERROR" and cause in reply[2], (command, given, reply)


def test_other_spellings_of_headers_have_their_effect(broker, connect, queue):
    client = connect(headers={"request-id": "7"})
    assert client.connected["response-id"] == "7"
    client.call("SEND", {"destination": f" /queue/{queue} ", "_AMQ_GROUP_ID": "g", "JMSType": "t",
                         "JMSPriority": 7, "JMSCorrelationID": "c", "JMSReplyTo": "/queue/r",
                         "JMSXUserID": "forged"})
    [row] = broker.json("peek", queue)
    assert [row.get(name) for name in ("group", "type", "priority", "correlation_id", "reply_to",
                                       "properties")] == ["g", "t", 7, "c", "r", {}]


def test_a_property_cannot_pose_as_a_header_and_is_not_lost(broker, connect, queue):
    names = ["type", "content-type", "correlation-id", "dedupe-id", "reply-to", "redelivered",
             "JMSXGroupID", "AMQ_SCHEDULED_DELAY", "expiration", "original-destination", "dead_id"]
    broker.qctl("send", queue, "x", *(f"--property={name}=forged" for name in names))
    client = connect().subscribe(queue)
    message = client.receive()
    assert not set(names) & set(message)
    client.call("SEND", {"destination": f"{queue}.on",
                         **{f"property.{name}": message[f"property.{name}"] for name in names}})
    assert broker.json("peek", f"{queue}.on")[0]["properties"] == dict.fromkeys(names, "forged")


def test_a_header_compares_as_a_number_in_any_selector(broker, connect, queue):
    broker.qctl("subscribe", queue, queue, "--selector", "amount > 1000")
    for amount in (500, 5000):
        connect().call("SEND", {"destination": f"/topic/{queue}", "amount": amount}, amount)
    assert [row["body"] for row in broker.json("peek", queue)] == ["5000"]


def test_idle_topic_subscriber_is_ended_before_it_fills_the_disk(small_filesystem, make_cluster):
    cluster = make_cluster(1, flags=stomp_flags, start=False)
    cluster.nodes[0].data = small_filesystem(64 << 20) / "data"
    cluster.start()
    lines = b"".join(os.urandom(2048).hex().encode() + b"\n" for _ in range(1000))
    with Wire(cluster.nodes[0]) as idle:
        idle.subscribe("/topic/prices", headers={"activemq.prefetchSize": "1"})
        for _ in range(30):
            cluster.qctl("publish", "prices", "--lines", input=lines)
        cluster.qctl("send", "payments", "x")
        while (frame := idle.read())[0] == "MESSAGE":
            pass
        assert frame[0] == "ERROR" and "fell too far behind" in frame[1]["message"]
