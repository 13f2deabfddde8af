"""A pipelined STOMP client. Like `qctl bench stream` it sends 1 KiB bodies with 1,000 unconfirmed,
and consumes with a prefetch of 1,000. It asks for a receipt for each send, and acks in batches."""

import os
import re
import select
import socket
import time

WINDOW, SIZE = 1000, 1024
# Bodies hold no NUL, so that counting those counts frames.
FRAMES = [b"SEND\ndestination:/queue/bench\nreceipt:r\ncontent-length:%d\n\n%s\0"
          % (SIZE, os.urandom(SIZE).replace(b"\0", b"x")) for _ in range(WINDOW)]


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(b"CONNECT\naccept-version:1.2\n\n\0")
    assert connection.recv(4096).startswith(b"CONNECTED")
    return connection


def stomp_rate(port, seconds):
    producer, consumer = connect(port), connect(port)
    consumer.sendall(b"SUBSCRIBE\nid:1\ndestination:/queue/bench\nack:client\n\n\0")
    sent = confirmed = received = 0
    unread = b""
    began = time.monotonic()
    while (sending := time.monotonic() < began + seconds) or received < sent:
        if sending:
            producer.sendall(b"".join(FRAMES[:WINDOW - sent + confirmed]))
            sent = confirmed + WINDOW
        ready = select.select([producer, consumer], [], [], 10)[0]
        assert ready, "the stream has stopped"
        if producer in ready:
            confirmed += producer.recv(1 << 20).count(0)
        if consumer in ready:
            whole, end, unread = (unread + consumer.recv(1 << 20)).rpartition(b"\0")
            if end:
                received += whole.count(0) + 1
                last = re.search(rb"\nack:(.*)", whole[whole.rfind(0) + 1:])
                consumer.sendall(b"ACK\nid:%s\n\n\0" % last[1])
    assert received == sent, "a message came twice"
    return received / (time.monotonic() - began)
