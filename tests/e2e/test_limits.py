"""Clients that break the protocol, flood, stall or never read harm no other, in bounded memory."""

import contextlib
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from frames import (BYE, DELIVERY, ERROR, HELLO, LOGIN, QUERY, RESULT, SEND, Session, frame,
                    read_until, sized, varint, wait_closed)
from harness import PATIENCE_S, wait_until
from web import Web, with_http

MIB = 1 << 20
# A node that passes this fails to allocate, and stops.
MEMORY_CAP = 640 * MIB


@pytest.fixture(scope="module")
def capped(make_shared_cluster):
    cluster = make_shared_cluster(1, plain=True, start=False, flags=lambda node: [
        *with_http(node), "--stomp", node.reserve("stomp").address])
    cluster.node(1).wrapper = ["prlimit", f"--data={MEMORY_CAP}"]
    return cluster.start()


def others_are_served(cluster, queue, size=MIB):
    body = os.urandom(size)
    cluster.qctl("send", f"{queue}.other", input=body)
    assert cluster.qctl("recv", f"{queue}.other", "--raw").raw == body


@pytest.mark.parametrize("way", ["direct", "relayed"])
def test_a_resent_request_gets_its_first_answer_and_fences_the_old_connection(shared, queue, way):
    node = shared.leader() if way == "direct" else shared.followers()[0]
    with Session(node) as first:
        request = first.send_frame(queue, b"once")
        first.connection.sendall(request)
        answer = first.answer()
        with Session(node, resuming=first) as second:
            assert (second.id, second.next_number, second.answer()) == (first.id, 2, answer)
            wait_closed(first.connection)
            second.connection.sendall(request + second.request(BYE))
            assert second.answer() == (0, b"")
            wait_closed(second.connection)
    assert shared.queue(queue)["ready"] == 1


@pytest.mark.parametrize("sent, words", [
    (frame(SEND, varint(2), varint(0), sized("q"), bytes([1, 0])), b"skips a number"),
    (frame(SEND, varint(1), varint(1), sized("q"), bytes([1, 0])), b"malformed"),
    (frame(SEND, varint(1), varint(0), b"\x7fq"), b"malformed"),
    (frame(QUERY, varint(1), sized("status"), bytes(70000)), b"65536 bytes"),
    (frame(QUERY, varint(1), sized("status")) * 65, b"64 unanswered"),
    (LOGIN, b"out of turn"),
    (struct.pack("<I", 33 * MIB), b"outside the limit"),
], ids=range(7))
def test_a_breach_of_the_protocol_is_named(shared, sent, words):
    with Session(shared.leader()) as session:
        session.connection.sendall(sent)
        assert words in read_until(session.connection, ERROR)[1]
        wait_closed(session.connection)


def test_a_query_is_answered_after_the_requests_before_it(shared, queue):
    with Session(shared.followers()[0]) as session:
        session.connection.sendall(session.send_frame(queue, b"needle") + frame(
            QUERY, varint(7), sized("peek"), sized("queue"), b"\1", sized(queue)))
        assert b"needle" in read_until(session.connection, RESULT)[1]


def test_the_node_refuses_a_body_past_the_limit_and_the_session_goes_on(capped, queue):
    with Session(capped.node(1)) as session:
        session.connection.sendall(session.send_frame(queue, bytes(16 * MIB + 1)) +
                                   session.send_frame(queue, bytes(16 * MIB)))
        refusal, text = session.answer()
        assert refusal == 1 and b"16" in text
        assert session.answer()[0] == 0
    capped.qctl("queue", "delete", queue, "--force")


def test_frames_that_are_never_finished_hold_bounded_memory(capped, queue):
    def stall(session):
        with contextlib.suppress(OSError):
            session.connection.sendall(struct.pack("<IB", 32 * MIB, SEND) + bytes(24 * MIB))

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        sessions = [stack.enter_context(Session(capped.node(1))) for _ in range(32)]
        stalling = pool.map(stall, sessions)
        capped.node(1).wait_log("does not finish its frame")
        others_are_served(capped, queue, 100)
        others_are_served(capped, queue, 8 * MIB)
        list(stalling)


def test_many_large_messages_at_once_all_arrive(capped, queue):
    body = os.urandom(12 * MIB)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: capped.qctl("send", queue, input=body), range(12)))
    assert capped.queue(queue)["ready"] == 12
    capped.qctl("queue", "delete", queue, "--force")


def test_consumers_that_never_read_hold_bounded_memory(capped, queue):
    names = [f"{queue}.{number}" for number in range(60)]
    for name in names:
        capped.qctl("subscribe", queue, name)
    capped.qctl("publish", queue, input=os.urandom(16 * MIB))
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(Session(capped.node(1))).consume(name, 10)
        capped.node(1).wait_log("does not read")
        others_are_served(capped, queue, 100)
        others_are_served(capped, queue)


def test_a_slow_reader_gets_everything_in_the_end(capped, queue):
    capped.qctl("send", queue, "--lines", input=(b"x" * 1000 + b"\n") * 30000)
    with Session(capped.node(1)) as session:
        session.consume(queue, 30000)
        wait_until(lambda: capped.queue(queue)["held"] == 30000)
        others_are_served(capped, queue)
        for _ in range(30000):
            assert read_until(session.connection, DELIVERY)[1].endswith(b"x" * 1000)


def test_a_flood_that_reads_no_answer_is_held_back(capped, queue):
    with Session(capped.node(1)) as session:
        session.connection.settimeout(1)
        with pytest.raises(socket.timeout):
            for _ in range(1000):
                session.connection.sendall(b"".join(
                    session.send_frame("a..bad name", b"") for _ in range(10000)))
        others_are_served(capped, queue)


def test_a_large_frame_before_login_is_refused_at_its_size(capped):
    with capped.node(1).connect() as connection:
        connection.sendall(HELLO + struct.pack("<I", MIB))
        assert b"4096" in read_until(connection, ERROR)[1]


def call_gateway(node, purpose, text):
    connection = socket.create_connection(("127.0.0.1", node.reserve(purpose).number), PATIENCE_S)
    hello = "CONNECT\naccept-version:1.2\nheart-beat:0,200\n\n\0" if purpose == "stomp" else ""
    connection.sendall((hello + text).encode())
    return connection


@pytest.mark.parametrize("route", ["GET /v1/queues/{}/messages", "POST /v1/queues/{}/receive"])
def test_http_callers_that_never_read_hold_bounded_memory(capped, queue, route):
    node, names = capped.node(1), [f"{queue}.{number}" for number in range(50)]
    for name in names:
        Web(node).call("PUT", f"/v1/subscriptions/{queue}/{name}")
    capped.qctl("publish", queue, input=b"x" * 16 * MIB)
    with contextlib.ExitStack() as stack:
        answers = ((name, stack.enter_context(call_gateway(
            node, "http", route.format(name) + " HTTP/1.1\r\nHost: localhost\r\n\r\n")).recv(12))
            for name in names)
        # Only the first refusal counts, since callers that stay idle are closed and make room.
        refused, status = next(answer for answer in answers if answer[1] != b"HTTP/1.1 200")
        assert status == b"HTTP/1.1 503" and refused != names[0]
        assert Web(node).send(queue, "small") and Web(node).receive(queue)
    assert wait_until(lambda: Web(node).receive(refused, status=(200, 204, 503)).get("id"))


def test_stomp_subscribers_that_never_read_hold_bounded_memory(capped, queue):
    node, names = capped.node(1), [f"{queue}.{number}" for number in range(12)]
    for name in names:
        capped.qctl("subscribe", queue, name)
    capped.qctl("publish", queue, "--lines", input=(b"x" * MIB + b"\n") * 100)
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(call_gateway(
                node, "stomp", f"SUBSCRIBE\nid:1\nack:client\ndestination:{name}\n\n\0"))
        wait_until(lambda: node.log.count("closing a STOMP connection") >= 8, "closings")
        others_are_served(capped, queue)
        wait_until(lambda: sum(capped.queue(name)["ready"] == 100 and not capped.json(
            "peek", name, "--count", "1")[0].get("history") for name in names) >= 8,
            "the messages of those that were closed to return uncounted")
    wait_until(lambda: sum(capped.queue(name)["held"] for name in names) == 0, "their return")
    assert sum(capped.queue(name)["ready"] + capped.queue(name)["delayed"]
               for name in names) == 1200


def test_stomp_subscribers_that_read_keep_nothing_of_a_large_message(capped, queue):
    node, names = capped.node(1), [f"{queue}.{number}" for number in range(30)]
    for name in names:
        capped.qctl("subscribe", queue, name)
    capped.qctl("publish", queue, input=b"x" * (16 * MIB - 1) + b"\n")
    with contextlib.ExitStack() as stack:
        for name in names:
            subscriber = stack.enter_context(call_gateway(
                node, "stomp", f"SUBSCRIBE\nid:1\ndestination:{name}\n\n\0"))
            assert any(len(line) == 16 * MIB for line in subscriber.makefile("rb"))
        assert [capped.queue(name)["consumers"] for name in names] == [1] * len(names)


@pytest.mark.parametrize("size", [MIB // 16, 2 * MIB])
def test_stomp_senders_wait_for_a_cluster_that_is_stuck(make_cluster, size):
    cluster = make_cluster(2, plain=True,
                           flags=lambda node: ["--stomp", node.reserve("stomp").address])
    node, other = cluster.nodes
    sends = (b"SEND\ndestination:q\n\n" + b"x" * size + b"\0") * (24 * MIB // size)

    def flood(connection):
        connection.settimeout(2)
        with contextlib.suppress(socket.timeout):
            connection.sendall(sends)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(16) as pool:
        senders = [stack.enter_context(call_gateway(node, "stomp", "")) for _ in range(16)]
        assert all(sender.recv(9) == b"CONNECTED" for sender in senders)
        other.pause()
        list(pool.map(flood, senders))
        assert node.resident_bytes() < 256 * MIB
        other.resume()
        with call_gateway(node, "stomp", "SEND\ndestination:q\nreceipt:r\n\n") as late:
            late.sendall(b"x" * size + b"\0")
            assert b"receipt-id:r\n" in late.makefile("rb")
