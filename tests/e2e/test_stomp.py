"""The STOMP gateway, through a follower, with stomp.py and with raw sockets."""

import contextlib
import itertools
import queue as queues
import socket
import threading

import pytest
import stomp

from harness import PATIENCE_S, program, run, wait_until

CONNECTIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


def stomp_flags(node):
    return ["--stomp", node.reserve("stomp").address]


class Client(stomp.ConnectionListener):
    """A stomp.py connection whose calls wait for their receipts."""

    def __init__(self, node, version="1.2", headers=None):
        self.messages, self.replies = queues.Queue(), queues.Queue()
        self.on_message = self.messages.put
        self.on_connected = self.on_receipt = self.on_error = self.replies.put
        self.receipts = map(str, itertools.count())
        self.stomp = CONNECTIONS[version]([("127.0.0.1", node.reserve("stomp").number)],
                                          auto_decode=False, try_loopback_connect=False)
        self.stomp.set_listener("test", self)
        self.stomp.connect(headers=headers)
        assert self.reply().headers["version"] == version

    def reply(self):
        return self.replies.get(timeout=PATIENCE_S)

    def ask(self, command, headers, body=""):
        receipt = next(self.receipts)
        self.stomp.send_frame(command, {**headers, "receipt": receipt}, body)
        reply = self.reply()
        assert reply.headers["receipt-id"] == receipt
        return reply

    def call(self, command, headers, body=""):
        reply = self.ask(command, headers, body)
        assert reply.cmd == "RECEIPT", reply.headers
        return reply

    def send(self, destination, body, headers=None):
        headers = {"destination": destination, "content-length": len(body), **(headers or {})}
        return self.call("SEND", headers, body)

    def subscribe(self, destination, ack="auto", headers=None):
        self.call("SUBSCRIBE",
                  {"destination": destination, "id": destination, "ack": ack, **(headers or {})})
        return self

    def settle(self, command, message, headers=None):
        self.call(command, {"id": message.headers["ack"], **(headers or {})})

    def receive(self):
        return self.messages.get(timeout=PATIENCE_S)

    def bodies(self, count):
        return [self.receive().body.decode() for _ in range(count)]

    def drop(self):
        with contextlib.suppress(OSError, AttributeError):
            self.stomp.transport.socket.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def broker(make_shared_cluster):
    cluster = make_shared_cluster(flags=stomp_flags)
    cluster.qctl("policy", "set", ">", "retry-delay=0s", "max-deliveries=2")
    return cluster


@pytest.fixture
def connect(broker):
    with contextlib.ExitStack() as cleanup:
        def make(node=None, **options):
            client = Client(node or broker.followers()[0], **options)
            cleanup.callback(client.drop)
            return client
        yield make


def raw_socket(cluster):
    port = cluster.followers()[0].reserve("stomp").number
    return socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_S)


def read_until(connection, ending):
    data = b""
    while ending not in data:
        piece = connection.recv(1 << 20)
        assert piece, data[-500:]
        data += piece
    return data


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def depth(cluster, name):
    row = cluster.queue(name)
    return row["ready"] + row["delayed"] + row["held"]


def queue_names(cluster):
    return {row["name"] for row in cluster.qctl("queue", "list", "--json").rows}


HELLO = b"CONNECT\naccept-version:1.2\n\n\0"


@pytest.mark.parametrize("version", CONNECTIONS)
def test_each_version_acknowledges_in_its_own_way(broker, connect, queue, version):
    client = connect(version=version).subscribe(f"/queue/{queue}", "client")
    for body in (b"\0\xff", b"two", b"three"):
        client.send(f"/queue/{queue}", body)
    first, second = client.receive(), client.receive()
    assert first.body == b"\0\xff"
    client.call("ACK", {
        "1.0": {"message-id": second.headers["message-id"]},
        "1.1": {name: second.headers[name] for name in ("message-id", "subscription")},
        "1.2": {"id": second.headers["ack"]},
    }[version])
    assert depth(broker, queue) == 1


def test_headers_mean_the_same_to_qctl(broker, connect, queue):
    client = connect()
    client.send(queue, "out", {"correlation-id": "c:1", "priority": "7", "JMSXGroupID": "g",
                               "reply-to": "/queue/answers", "note": "two\nlines"})
    [message] = broker.json("recv", queue)
    assert (message["correlation_id"], message["priority"], message["group"]) == ("c:1", 7, "g")
    assert (message["reply_to"], message["properties"]) == ("answers", {"note": "two\nlines"})

    broker.qctl("send", queue, "in", "-p", "n:=-3", "-p", "x:=0.1", "-p", "ok:=true",
                "-p", "subscription=forged", "--reply-to", "answers")
    headers = client.subscribe(queue).receive().headers
    assert [headers[name] for name in ("n", "x", "ok", "subscription", "reply-to")] == [
        "-3", "0.1", "true", queue, "/queue/answers"]


def test_priority_delay_and_selector_decide_what_comes(connect, queue):
    client = connect()
    client.send(queue, "later", {"size": "20", "AMQ_SCHEDULED_DELAY": "3600000"})
    client.send(queue, "small", {"size": "9"})
    client.send(queue, "plain", {"size": "10"})
    client.send(queue, "urgent", {"size": "11", "priority": "9"})
    assert client.subscribe(queue, headers={"selector": "size >= 10"}).bodies(2) == [
        "urgent", "plain"]


def test_nack_follows_the_policy_and_keeps_its_reason(connect, queue):
    client = connect().subscribe(queue, "client-individual")
    client.send(queue, "poison")
    client.settle("NACK", client.receive())
    again = client.receive()
    assert again.headers["redelivered"] == "true"
    client.settle("NACK", again, {"reason": "no such card"})
    dead = client.subscribe(f"/queue/DLQ.{queue}").receive()
    assert dead.headers["original-destination"] == f"/queue/{queue}"
    assert dead.headers["dlqDeliveryFailureCause"] == "max-deliveries: no such card"


def test_a_past_expiry_is_accepted_and_zero_is_never(connect, queue):
    client = connect().subscribe(queue).subscribe(f"DLQ.{queue}")
    client.send(queue, "stale", {"expires": "1"})
    assert client.receive().headers["dlqDeliveryFailureCause"] == "expired"
    client.send(queue, "fresh", {"expires": "0"})
    assert client.receive().headers["destination"] == f"/queue/{queue}"


@pytest.mark.parametrize("header", ["dedupe-id", "_AMQ_DUPL_ID", "_HQ_DUPL_ID"])
def test_a_duplicate_is_reported_and_not_stored(broker, connect, queue, header):
    client = connect()
    assert "duplicate" not in client.send(queue, "x", {header: "k"}).headers
    assert client.send(queue, "x", {header: "k"}).headers["duplicate"] == "true"
    assert depth(broker, queue) == 1


def test_transactions_commit_whole_or_roll_back(broker, connect, queue):
    client = connect().subscribe(queue, "client")
    client.send(queue, "job")
    for ending in ("ABORT", "COMMIT"):
        within = {"transaction": "t"}
        client.call("BEGIN", within)
        client.settle("ACK", client.receive(), within)
        client.send(f"{queue}.done", ending, within)
        client.call(ending, within)
    assert depth(broker, queue) == 0
    assert broker.qctl("recv", f"{queue}.done", "--all", "--json").rows[0]["body"] == "COMMIT"
    assert broker.queue(f"{queue}.done")["sent"] == 1


def test_a_dropped_connection_is_a_lost_consumer(broker, connect, queue):
    client = connect().subscribe(queue, "client")
    client.send(queue, "job")
    client.receive()
    client.drop()
    [message] = broker.json("recv", queue, "--wait", f"{PATIENCE_S}s")
    assert [attempt["outcome"] for attempt in message["history"]] == ["consumer lost"]


def test_a_plain_topic_subscription_leaves_nothing_behind(broker, connect, queue):
    def feeds():
        return [row for row in broker.qctl("subscriptions", "--json").rows
                if row["topic"].startswith(f"{queue}.")]
    client = connect().subscribe(f"/topic/{queue}.*").subscribe(f"/topic/{queue}.other")
    client.send(f"/topic/{queue}.a", "news")
    assert client.receive().headers["destination"] == f"/topic/{queue}.a"
    client.call("UNSUBSCRIBE", {"id": f"/topic/{queue}.*"})
    assert len(feeds()) == 1
    client.drop()
    wait_until(lambda: not feeds(), "the subscription to end")


def test_a_durable_subscription_collects_moves_and_ends(broker, connect, queue):
    durable = {"activemq.subscriptionName": "audit"}
    producer = connect()

    def attach(topic):
        return connect(headers={"client-id": queue}).subscribe(topic, headers=durable)

    attach(f"/topic/{queue}.old").call("DISCONNECT", {})
    producer.send(f"/topic/{queue}.old", "missed")
    client = attach(f"/topic/{queue}.new")
    producer.send(f"/topic/{queue}.old", "unwanted")
    producer.send(f"/topic/{queue}.new", "wanted")
    assert client.bodies(2) == ["missed", "wanted"]
    client.call("UNSUBSCRIBE", {"id": f"/topic/{queue}.new", **durable})
    assert f"durable.{queue}.audit" not in queue_names(broker)


def test_a_reply_finds_its_temporary_queue_while_that_lasts(broker, connect, queue):
    asker, service = connect(), connect().subscribe(queue)
    asker.send(queue, "question", {"reply-to": "/temp-queue/answers"})
    reply_to = service.receive().headers["reply-to"]
    service.send(reply_to, "answer")
    answer = asker.subscribe("/temp-queue/answers").receive()
    assert (answer.body, answer.headers["destination"]) == (b"answer", "/temp-queue/answers")
    asker.call("DISCONNECT", {})
    service.send(reply_to, "too late")
    assert reply_to.split("/")[-1] not in queue_names(broker)


@pytest.mark.parametrize("sent, cause", [
    (b"SEND\ndestination:a\n\n\0", b"before CONNECT"),
    (b"CONNECT\naccept-version:2.0\n\n\0", b"version:1.0,1.1,1.2"),
    (b"CONNECT\nheart-beat:soon\n\n\0", b"heart-beat must"),
    (b"GET / HTTP/1.1\r\nHost: a\r\n\r\n\0", b"not a command"),
    (HELLO + HELLO, b"only once"),
    (HELLO + b"SEND\ndestination:/queue/a..b\n\n\0", b"queue name"),
    (HELLO + b"SEND\ndestination:/exchange/a\n\n\0", b"no known kind"),
    (HELLO + b"SEND\ndestination:a\npriority:10\n\n\0", b"0 to 9"),
    (HELLO + b"SEND\ndestination:a\ncontent-length:16777217\n\n", b"16MiB"),
    (HELLO + b"SEND\ndestination:a\ntransaction:t\n\n\0", b"not open"),
    (HELLO + b"SEND\nx:" + b"y" * 200000, b"80 KiB"),
    (HELLO + b"SUBSCRIBE\nid:1\ndestination:/topic/a\nbrowser:true\n\n\0", b"for queues"),
    (HELLO + b"SUBSCRIBE\nid:1\ndestination:/topic/a\nselector:a = (\n\n\0", b"selector"),
    (HELLO + b"ACK\nid:1-1\nreceipt:r\n\n\0", b"receipt-id:r"),
    (HELLO + b"UNSUBSCRIBE\nid:1\n\n\0", b"no subscription"),
], ids=lambda value: value.decode()[-24:].replace("\0", ""))
def test_a_bad_frame_gets_its_cause_and_a_close(broker, sent, cause):
    with raw_socket(broker) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        assert cause in read_to_end(connection).partition(b"ERROR\n")[2]


def test_heart_beats_are_sent_and_missed(broker):
    with raw_socket(broker) as connection:
        connection.sendall(b"CONNECT\naccept-version:1.2\nheart-beat:100,100\n\n\0")
        assert b"\0\n" in (answer := read_to_end(connection))
        assert b"heart-beats stopped" in answer


def test_sends_without_receipts_survive_an_abrupt_close(broker, queue):
    with raw_socket(broker) as connection:
        connection.sendall(HELLO + f"SEND\ndestination:{queue}\n\nx\0".encode() * 10000)
        read_until(connection, b"CONNECTED")
    wait_until(lambda: queue in queue_names(broker) and depth(broker, queue) == 10000, "all sends")


def test_the_largest_body_passes_both_ways(broker, queue):
    body = b"x" * (16 << 20)
    with raw_socket(broker) as connection:
        connection.sendall(HELLO + f"SEND\ndestination:{queue}\n\n".encode() + body + b"\0" +
                           f"SUBSCRIBE\nid:1\ndestination:{queue}\n\n\0".encode())
        read_until(connection, b"MESSAGE\n")
        connection.sendall(b"DISCONNECT\nreceipt:bye\n\n\0")
        assert read_to_end(connection).endswith(body[:1 << 20] + b"\0RECEIPT\nreceipt-id:bye\n\n\0")
    assert depth(broker, queue) == 0


def test_unfinished_large_frames_take_turns_and_hold_up_no_small_one(broker, connect, queue):
    start = HELLO + f"SEND\ndestination:{queue}\nreceipt:r\n\n".encode() + b"x" * 270000
    with contextlib.ExitStack() as cleanup:
        connections = [cleanup.enter_context(raw_socket(broker)) for _ in range(24)]
        for connection in connections:
            connection.sendall(start)
            read_until(connection, b"CONNECTED")
        connect().send(queue, "small")
        for connection in connections[:4]:
            connection.close()
        for connection in connections[4:]:
            connection.sendall(b"\0")
        for connection in connections[4:]:
            read_until(connection, b"RECEIPT")
    assert depth(broker, queue) == 21


def test_an_open_port_is_not_anonymous_by_accident(tmp_path):
    result = run(program("qnode"), "--data", tmp_path, "--stomp", "0.0.0.0:61613", code=2)
    assert "--anonymous" in result.stderr


def test_a_stream_rides_out_the_leaders_death(make_cluster, queue):
    cluster = make_cluster(flags=stomp_flags)
    node, count, killed = cluster.followers()[0], 3000, threading.Event()
    producer, consumer = Client(node), Client(node).subscribe(queue, "client-individual")

    def produce():
        for number in range(count):
            if number == count - 1:
                killed.wait(PATIENCE_S)
            producer.stomp.send(queue, str(number), receipt=str(number))

    thread = threading.Thread(target=produce)
    thread.start()
    for number in range(count):
        if number == count // 10:
            cluster.kill_leader()
            killed.set()
        message = consumer.receive()
        assert (int(message.body), message.headers.get("redelivered")) == (number, None)
        consumer.stomp.ack(message.headers["ack"])
    thread.join()
    assert [int(producer.reply().headers["receipt-id"]) for _ in range(count)] == [*range(count)]
    consumer.call("DISCONNECT", {})
    producer.drop()
    assert depth(cluster, queue) == 0


def test_what_a_crashed_leaders_own_clients_held_comes_again_before_its_lease_ends(make_cluster):
    cluster = make_cluster(flags=stomp_flags)
    cluster.qctl("policy", "set", "jobs", "lease=1h")
    leader, follower = cluster.leader(), cluster.followers()[0]
    first = Client(leader).subscribe("/queue/jobs", "client")
    first.send("/queue/jobs", "held")
    assert first.bodies(1) == ["held"]
    leader.kill()
    second = Client(follower).subscribe("/queue/jobs", "client")
    message = second.receive()
    assert (message.body, message.headers["redelivered"]) == (b"held", "true")
    second.call("DISCONNECT", {})
