"""A kill keeps the page cache, so only a trace of system calls shows whether real nodes sync before
they speak. docs/internals/ and raft/net/message.h give the formats read here. A trace shows
nothing of io_uring, so these nodes are denied it; tests/unit/node/uv_ring.c tests that way."""

import itertools
import math
import random
import re
import struct
from collections import Counter, defaultdict, namedtuple

from harness import wait_until

CALL = re.compile(r"([\d.]+) (\w+)\(\d+<([^>]*)>(.*)\) += (\d+)(.*) <([\d.]+)>")
PEER_HELLO, PEER_RAFT, CLIENT_WELCOME = 2, 5, 64
APPEND_RESULT, VOTE_REQUEST, VOTE_RESULT = 2, 3, 4
META_TERM_AT, STRIPE_TABLE_AT, STRIPE_ROW_BYTES, ENTRY_INDEX_AT = 56, 16, 52, 16

Call = namedtuple("Call", "start end name target data")


def unescape(text):
    return bytes.fromhex(text.replace("\\x", ""))


def read_calls(paths):
    """Those that the kernel carried out, of all threads, in order."""
    calls = []
    for line in [line for path in paths for line in path.read_text().splitlines()]:
        match = CALL.fullmatch(line)
        if match and "INJECTED" not in match[6]:
            start, name, target, arguments, size, _, duration = match.groups()
            data = b"".join(map(unescape, re.findall(r'"([^"]*)"', arguments)))[:int(size)]
            calls.append(Call(float(start), float(start) + float(duration), name,
                              unescape(target).decode(), data))
    return sorted(calls)


def varints(data):
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7f) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def frames(calls):
    """Each frame that a socket sent, with the time of its last byte."""
    waiting = b""
    for call in calls:
        waiting += call.data
        if waiting.startswith(b"RQPR"):
            waiting = waiting[8:]
        while len(waiting) >= (end := 4 + int.from_bytes(waiting[:4], "little")):
            yield call.start, waiting[4:end]
            waiting = waiting[end:]


class Trace:
    """What one node wrote, when that became durable, and what it said."""

    def __init__(self, paths):
        self.by_target = defaultdict(list)
        for call in read_calls(paths):
            self.by_target[call.target].append(call)
        self.metas, self.stripes = self.writes("/meta"), self.writes("/log-")
        self.to_peers, self.to_clients = self.sent(PEER_HELLO), self.sent(CLIENT_WELCOME)

    def writes(self, name):
        """The bytes of each, and when the first sync that began after it ended."""
        return [(write.data, min((sync.end for sync in calls
                                  if sync.name == "fdatasync" and sync.start > write.start),
                                 default=math.inf))
                for target, calls in self.by_target.items() if name in target
                for write in calls if write.data and not write.data.startswith(b"RaftQlog")]

    def sent(self, first_type):
        sockets = [list(frames(calls)) for target, calls in self.by_target.items()
                   if target.startswith("socket:")]
        return [each for sent in sockets if sent and sent[0][1][0] == first_type for each in sent]

    def vote_durable(self, term):
        def holds_vote(data):
            saved_term, vote = struct.unpack_from("<QQ", data, META_TERM_AT)
            return saved_term == term and vote != 0
        return min((at for data, at in self.metas if holds_vote(data)), default=math.inf)

    def entry_durable(self, index):
        def indexes(data):
            return [struct.unpack_from("<Q", data, STRIPE_TABLE_AT + row * STRIPE_ROW_BYTES
                                       + ENTRY_INDEX_AT)[0]
                    for row in range(struct.unpack_from("<I", data, 8)[0])]
        return min((at for data, at in self.stripes if index in indexes(data)), default=math.inf)

    def body_durable(self, body):
        return min((at for data, at in self.stripes if body in data), default=math.inf)

    def promises(self):
        """Each vote and acknowledgement, and whether it was durable when it left."""
        for at, frame in self.to_peers:
            if frame[0] != PEER_RAFT:
                continue
            kind, _, term, *fields = itertools.islice(varints(frame[1:]), 8)
            if kind == APPEND_RESULT and fields[0] == 0 and fields[1] > 0:
                yield "acknowledgement", self.entry_durable(fields[1]) < at
            elif (kind == VOTE_REQUEST and not fields[4]
                  or kind == VOTE_RESULT and fields[0] and not fields[1]):
                yield "vote", self.vote_durable(term) < at


def confirms(traces, bodies):
    for id, body in bodies.items():
        at = min(at for trace in traces for at, frame in trace.to_clients
                 if int(id, 16).to_bytes(8, "little") in frame)
        yield "confirm", sum(trace.body_durable(body) < at for trace in traces) >= 2


def trace_cluster(make_cluster, directory, tampering):
    """Counts what nodes promised over three terms, by kind and by whether it was durable."""
    # LeakSanitizer cannot run under a tracer.
    cluster, bodies, chance = make_cluster(start=False, plain=True), {}, random.Random(1)
    for node in cluster.nodes:
        node.wrapper = ["strace", "-D", "-ff", "-ttt", "-T", "-y", "-xx", "-s", 1 << 16,
                        "-e", "trace=pwritev,fdatasync,write,writev,io_uring_setup",
                        "-e", "inject=io_uring_setup:error=ENOSYS",
                        "-e", f"inject=fdatasync:{tampering}", "-o", directory / f"node{node.id}"]
    cluster.start()
    for node in cluster.nodes:
        cluster.qctl("cluster", "transfer", node.id)
        for body in [chance.randbytes(64) for _ in range(4)]:
            bodies[cluster.json("send", "jobs", input=body)[0]["id"]] = body
    for node in cluster.nodes:
        node.kill()
    wait_until(lambda: all(path.read_text().endswith("+++\n") for path in directory.iterdir()),
               "the tracers to finish")
    traces = [Trace(directory.glob(f"node{node.id}.*")) for node in cluster.nodes]
    return Counter(itertools.chain(confirms(traces, bodies), *map(Trace.promises, traces)))


def test_no_vote_acknowledgement_or_confirm_leaves_before_its_sync(make_cluster, tmp_path):
    # Slow syncs give whatever does not wait for one the time to overtake it.
    counts = trace_cluster(make_cluster, tmp_path, "delay_enter=20000")
    assert set(counts) == {("vote", True), ("acknowledgement", True), ("confirm", True)}
    assert counts["vote", True] >= 6 and counts["acknowledgement", True] >= 12


def test_the_trace_shows_it_when_syncs_are_skipped(make_cluster, tmp_path):
    counts = trace_cluster(make_cluster, tmp_path, "retval=0")
    assert set(counts) == {("vote", False), ("acknowledgement", False), ("confirm", False)}
