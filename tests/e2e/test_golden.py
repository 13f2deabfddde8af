"""What each release promised still holds: its symbols, its protocol, its data and its backups."""

import contextlib
import json
import re
import struct
import tarfile

import pytest

from record_golden import HALVES, PASSWORD, GOLDEN, contents, exported_symbols

each_release = pytest.mark.parametrize(
    "release", sorted(path for path in GOLDEN.iterdir() if path.is_dir()),
    ids=lambda path: path.name)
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


def test_node_answers_the_recorded_dialogue(single):
    known = {}
    with contextlib.ExitStack() as cleanup:
        for written in (GOLDEN / "dialogue.txt").read_text().splitlines():
            line = written.partition("#")[0].strip()
            if line == "connect":
                connection = cleanup.enter_context(single.node(1).connect())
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


@each_release
def test_library_exports_every_symbol_under_the_same_version(release):
    assert set((release / "symbols.txt").read_text().split()) <= set(exported_symbols())


def assert_holds(cluster, expected):
    """Later releases may show more fields."""
    shown = contents(cluster)
    for name, rows in expected.items():
        assert len(shown[name]) == len(rows), name
        assert [{key: now.get(key) for key in then} for then, now in zip(rows, shown[name])] == rows
    ids = [int(row["id"], 16) for rows in expected.values() for row in rows if "id" in row]
    for half in HALVES:
        assert cluster.json("send", f"{half}.kinds", "x", "--dedupe-id", "once")[0]["duplicate"]
        assert int(cluster.json("publish", f"{half}.events.us", "x")[0]["id"], 16) > max(ids)
        cluster.qctl("redrive", f"DLQ.{half}.failing", "--selector", "dead_cause = 'rejected'")
        assert cluster.qctl("recv", f"{half}.failing").stdout == "rejected\n"
        own = cluster.json("--user", half, "user", "list", env={"QCTL_PASSWORD": PASSWORD})
        assert [user["name"] for user in own] == [half]


@each_release
def test_data_directory_is_read_and_carried_on(make_cluster, release):
    expected = json.loads((release / "expected.json").read_text())
    cluster = make_cluster(1, start=False)
    with tarfile.open(release / "data.tar.xz") as archive:
        archive.extractall(cluster.directory)
    assert_holds(cluster.start(), expected["data"])
    for receipt in expected["receipts"]:
        cluster.qctl("ack", receipt)


@each_release
def test_backup_is_restored(single, release):
    single.qctl("restore", release / "backup")
    assert_holds(single, json.loads((release / "expected.json").read_text())["backup"])
