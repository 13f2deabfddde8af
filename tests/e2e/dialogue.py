"""Speaks a dialogue.txt of golden/ with a node, and asserts its answers."""

import contextlib
import re
import struct

TOKEN = re.compile(r'"([^"]*)"|\{(\w+)(?::(\w+))?\}|(\*)|([0-9a-f]{2})')


def pieces(line, known):
    """Each token as its bytes, if those are known, and as a pattern."""
    for text, name, size, rest, byte in TOKEN.findall(line):
        if rest:
            yield None, b".*"
        elif size:
            shape = r"[\x80-\xff]*[\x00-\x7f]" if size == "v" else f".{{{size}}}"
            yield None, f"(?P<{name}>{shape})".encode()
        else:
            exact = known[name] if name else bytes.fromhex(byte) + text.encode()
            yield exact, re.escape(exact)


def read_frame(replies, skip_pongs):
    """A node that is slow may send a PONG unasked."""
    while True:
        frame = replies.read(struct.unpack("<I", replies.read(4))[0])
        if frame != b"\x43" or not skip_pongs:
            return frame


def hold_dialogue(node, path):
    known = {}
    with contextlib.ExitStack() as cleanup:
        for written in path.read_text().splitlines():
            line = written.partition("#")[0].strip()
            if line == "connect":
                connection = cleanup.enter_context(node.connect())
                replies = cleanup.enter_context(connection.makefile("rb"))
                connection.sendall(b"RQCL")
            elif line.startswith(">"):
                frame = b"".join(exact for exact, _ in pieces(line, known))
                connection.sendall(struct.pack("<I", len(frame)) + frame)
            elif line:
                pattern = b"".join(shape for _, shape in pieces(line, known))
                frame = read_frame(replies, skip_pongs=line != "< 43")
                match = re.fullmatch(pattern, frame, re.S)
                assert match, f"expected {written}\ngot {frame.hex(' ')}\n{frame}"
                known.update(match.groupdict())
