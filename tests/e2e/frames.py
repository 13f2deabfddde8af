"""The protocol of docs/internals/protocol.md by hand, for what no library would send."""

import contextlib
import itertools
import struct

ATTACH, QUERY, SEND, SETTLE, CONSUME, CANCEL, ADMIN, BYE = 3, 5, 16, 18, 21, 23, 24, 26
WELCOME, ATTACHED, PONG, ANSWER, RESULT, DELIVERY, ERROR = 64, 66, 67, 68, 69, 70, 72
tokens = itertools.count(1)


def frame(kind, *parts):
    payload = b"".join(parts)
    return struct.pack("<IB", 1 + len(payload), kind) + payload


HELLO = b"RQCL" + frame(1, bytes([1, 0]))
LOGIN = frame(2, bytes(4))
PING = frame(4)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def take_varint(data):
    size = next(i for i, byte in enumerate(data, 1) if byte < 128)
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[:size])), data[size:]


def sized(text):
    return varint(len(text.encode())) + text.encode()


def verb(name, **arguments):
    return sized(name) + b"".join(sized(key) + b"\1" + sized(text)
                                  for key, text in arguments.items())


def receive(connection, size):
    received = bytearray()
    while len(received) < size:
        more = connection.recv(size - len(received))
        assert more, "the node closed the connection"
        received += more
    return bytes(received)


def read_until(connection, *kinds):
    """The type and payload of the next frame of one of these types."""
    while True:
        size, kind = struct.unpack("<IB", receive(connection, 5))
        payload = receive(connection, size - 1)
        if kind in kinds:
            return kind, payload


def wait_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(1 << 20):
            pass


class Session:
    """A connection with a session: a new one, or that of `resuming`."""

    def __init__(self, node, resuming=None, oldest=1, login=LOGIN):
        self.token = resuming.token if resuming else next(tokens)
        self.attempt = resuming.attempt + 1 if resuming else 1
        self.connection = node.connect()
        self.connection.sendall(HELLO + login + frame(
            ATTACH, varint(resuming.id if resuming else 0), struct.pack("<Q", self.token),
            varint(self.attempt), varint(oldest), varint(0), sized("by hand")))
        self.id, rest = take_varint(read_until(self.connection, ATTACHED)[1])
        self.next_number = take_varint(rest)[0]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.connection.close()

    def request(self, kind, *parts, lacking=0):
        """The next request's frame. It claims to have all earlier answers but the last few."""
        self.next_number += 1
        return frame(kind, varint(self.next_number - 1), varint(lacking), *parts)

    def send_frame(self, queue, body):
        return self.request(SEND, sized(queue), bytes([1, 0]), body)

    def answer(self):
        """The refusal's code, and what follows it."""
        rest = take_varint(read_until(self.connection, ANSWER)[1])[1]
        return rest[0], rest[1:]

    def consume(self, queue, prefetch):
        self.connection.sendall(self.request(CONSUME, varint(1), b"\0", varint(prefetch),
                                             varint(0), sized(queue), sized("")))
