"""Compares a pipelined STOMP client with `qctl bench stream`, on three local nodes.

    make && /usr/bin/python3 tests/bench/stomp_stream.py

Both send 1 KiB bodies with 1,000 unconfirmed, and consume with a prefetch of 1,000. The STOMP
client talks to a follower, asks for a receipt for each send and acknowledges in batches.
"""

import os
import pathlib
import re
import select
import socket
import sys
import tempfile
import time

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parent.parent / "e2e"))

from harness import Cluster  # noqa: E402

SECONDS, WINDOW, SIZE = 5, 1000, 1024
# Bodies hold no NUL, so that counting those counts frames.
FRAMES = [b"SEND\ndestination:/queue/bench\nreceipt:r\ncontent-length:%d\n\n%s\0"
          % (SIZE, os.urandom(SIZE).replace(b"\0", b"x")) for _ in range(WINDOW)]


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(b"CONNECT\naccept-version:1.2\n\n\0")
    assert connection.recv(4096).startswith(b"CONNECTED")
    return connection


def stomp_rate(port):
    producer, consumer = connect(port), connect(port)
    consumer.sendall(b"SUBSCRIBE\nid:1\ndestination:/queue/bench\nack:client\n\n\0")
    sent = confirmed = received = 0
    unread = b""
    began = time.monotonic()
    while (sending := time.monotonic() < began + SECONDS) or received < sent:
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
    return received / (time.monotonic() - began)


def main():
    cluster = Cluster(pathlib.Path(tempfile.mkdtemp()), plain=True,
                      flags=lambda node: ["--stomp", node.reserve("stomp").address])
    try:
        cluster.start()
        print(cluster.qctl("bench", "stream", "--seconds", SECONDS).stdout.strip())
        rate = stomp_rate(cluster.followers()[0].reserve("stomp").number)
        print(f"STOMP: {rate:,.0f} messages a second")
    finally:
        cluster.close()


if __name__ == "__main__":
    main()
