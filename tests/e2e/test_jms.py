"""JMS programs on ActiveMQ's own client, and OpenWire that no such client would send."""

import contextlib
import json
import socket
import struct
import zlib

import pytest

from harness import PATIENCE_S, ROOT, run
from jms import JAVA, Jvm, cases_of, openwire_flags, url_of
from test_stomp import Client, stomp_flags
from test_tls import MAKE_CERTIFICATES, identity, trust
from web import Web, with_http


class Helper:
    """What a Java case can ask for."""

    def __init__(self, cluster, make_cluster=None):
        self.cluster, self.make_cluster = cluster, make_cluster

    def table(self, *arguments):
        return self.cluster.qctl(*arguments).stdout

    def qctl(self, *arguments):
        # A queue that does not exist yet gives no rows.
        codes = (0, 1) if arguments[0] == "peek" else 0
        return self.cluster.qctl("--json", *arguments, code=codes).stdout

    def http(self, method, path, body=""):
        web = Web(self.cluster.node(1))
        answer = web.call(method, path, body.encode(), headers={"Content-Type": "text/plain"})
        return json.dumps(answer.json, ensure_ascii=False, separators=(",", ":"))

    def echo_by_stomp(self, source, target):
        """Sends the next message's body on without a content type, and gives what it had."""
        client = Client(self.cluster.node(1)).subscribe(f"/queue/{source}")
        message = client.receive()
        client.send(f"/queue/{target}", message.body)
        client.drop()
        return f"{message.headers['content-type']} {message.body.decode()}"

    def authority(self):
        return self.cluster.authority

    def replace_leader(self):
        leader = self.cluster.kill_leader()
        self.cluster.leader()
        leader.start()

    def pause_others(self, url):
        for node in self.cluster.nodes:
            if url_of(node) != url:
                node.pause()

    def resume_others(self, url):
        for node in self.cluster.nodes:
            if url_of(node) != url:
                node.resume()
        self.cluster.wait_settled()

    def restart(self, url):
        next(node for node in self.cluster.nodes if url_of(node) == url).restart()

    def restore_and_redrive(self, dead_letters):
        """Gives the URL of another cluster, which is restored from a backup of this one."""
        backup = self.cluster.directory / "backup"
        other = self.make_cluster(1, flags=openwire_flags)
        self.cluster.qctl("backup", backup)
        other.qctl("restore", backup)
        other.qctl("redrive", dead_letters)
        return url_of(other.node(1))


@pytest.fixture(scope="module")
def jvm():
    with contextlib.closing(Jvm()) as started:
        yield started


@pytest.fixture(scope="module")
def three(make_shared_cluster):
    return make_shared_cluster(
        flags=lambda node: [*openwire_flags(node), *stomp_flags(node), *with_http(node)])


@pytest.mark.parametrize("case, form", [
    *((case, "{}") for case in cases_of("Messages", "Consumers", "Priorities", "Failures", "Xa")),
    *((case, "failover:({})") for case in cases_of("Failures", "Xa"))])
def test_through_a_follower(jvm, three, make_cluster, case, form):
    urls = [form.format(url_of(node)) for node in three.followers()]
    jvm.run(case, *urls, Helper(three, make_cluster))


@pytest.mark.parametrize("case", cases_of("Failover", "Stories"))
def test_under_faults(jvm, three, case):
    three.wait_settled()
    jvm.run(case, *map(url_of, three.followers()), Helper(three))


def test_logins_and_tls(jvm, make_cluster, tmp_path):
    run(MAKE_CERTIFICATES, tmp_path)
    secret = ["--secret-file", tmp_path / "secret"]
    secret[1].write_text("a secret that is long enough for a cluster")
    secret[1].chmod(0o600)
    cluster = make_cluster(1, qctl_flags=[*secret, *trust(tmp_path)], flags=lambda node: [
        *openwire_flags(node), *secret, *identity(tmp_path, "node1"), *trust(tmp_path),
        "--anonymous=false"])
    cluster.authority = tmp_path / "ca.pem"
    cluster.qctl("user", "add", "shop", input="pässword\n")
    cluster.qctl("user", "grant", "shop", "send,receive", "*.own")
    url = url_of(cluster.node(1))
    for case in cases_of("Security"):
        jvm.run(case, url, url, Helper(cluster))


def test_the_example_runs_with_the_url_of_the_readme(three):
    url = "failover:(tcp://localhost:61616,tcp://localhost:61617,tcp://localhost:61618)"
    assert url in (ROOT / "README.md").read_text()
    for port, node in zip((61616, 61617, 61618), three.nodes):
        url = url.replace(f"tcp://localhost:{port}", url_of(node))
    assert run(*JAVA, "Hello", url).stdout == "hello\n"


# ---- Frames made by hand ----

def frame(*parts):
    return struct.pack(">i", sum(map(len, parts))) + b"".join(parts)


def string(text):
    return b"\1" + struct.pack(">H", len(text)) + text


def sized(content):
    return b"\1" + struct.pack(">i", len(content)) + content if content else b"\0"


def greeting(version=12, inactivity_ms=0):
    options = b"\0\0\0\1\0\x15MaxInactivityDuration\6" + struct.pack(">q", inactivity_ms)
    return frame(b"\1ActiveMQ", struct.pack(">i", version), sized(options))


def login(name):
    return frame(b"\3\0\0\0\1\1\1\x78", string(name.encode()), bytes(10))


def message(kind, content=b"", properties=b"", structure=b"\0", compressed=False):
    return frame(bytes([kind]), b"\0\0\0\2\1\0\1\x64", string(b"raw"), bytes(19), b"\4", bytes(10),
                 sized(content), sized(properties), structure, b"\0", bytes([compressed]),
                 bytes(34))


def until_closed(node, sent):
    with socket.create_connection(("127.0.0.1", node.reserve("openwire").number),
                                  PATIENCE_S) as connection:
        connection.sendall(sent)
        return connection.makefile("rb").read()


NESTED_MAPS = b"\0\0\0\1\0\1k\x0b" * 1000 + bytes(4)
NESTED_IDS = (b"\1\x6f" + bytes(8)) * 1000 + b"\0"
BAD_FRAMES = {
    "the limit is": struct.pack(">i", 1 << 30),
    "unknown or misplaced type 99": frame(b"\x63"),
    "shorter than its fields": frame(b"\x05\0"),
    "objects are nested": message(23, structure=NESTED_IDS),
    "properties are malformed, or nested": message(23, properties=NESTED_MAPS),
    "MapMessage is malformed, or nested": message(25, NESTED_MAPS),
    "inflates past": message(24, bytes(4) + zlib.compress(bytes(17 << 20)), compressed=True),
    "compressed body is malformed": message(28, b"not zlib", compressed=True),
}


@pytest.mark.parametrize("complaint", BAD_FRAMES)
def test_a_bad_frame_is_named_and_ends_its_connection(three, queue, complaint):
    before = three.qctl("--json", "peek", "raw", "--all", code=(0, 1)).rows
    answers = until_closed(three.followers()[0], greeting() + login(queue) +
                           message(24, b"good") + BAD_FRAMES[complaint] + message(24, b"late"))
    assert complaint.encode() in answers
    assert [row["body"] for row in three.json("peek", "raw", "--all")[len(before):]] == ["good"]


@pytest.mark.parametrize("sent, complaint", [
    (greeting(version=9), b"version 9 is too old"),
    (login("early"), b"WireFormatInfo must come first"),
    (b"GET / HTTP/1.1\r\n\r\n", b"the limit is 65536"),
    (greeting(inactivity_ms=300), b"heart-beats stopped"),
], ids=["old", "early", "foreign", "silent"])
def test_a_bad_start_is_named(three, sent, complaint):
    assert complaint in until_closed(three.node(1), sent)
