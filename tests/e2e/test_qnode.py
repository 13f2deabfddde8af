"""qnode as a program: its settings, its refusals, and how it ends."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess

import pytest

from frames import ERROR, HELLO, LOGIN, PING, PONG, WELCOME, read_until, wait_closed
from harness import PATIENCE_S, ROOT, Port, launch, program, run, wait_until

SECRET = "0123456789abcdef0123456789abcdef"
TEN_PEERS = ",".join(f"{id}=127.0.0.1:{id}" for id in range(1, 11))


def refusal(directory, *arguments, code=2, env=None):
    """The one line with which qnode refuses to start."""
    result = run(program("qnode"), *arguments, code=code, env=env, cwd=directory)
    assert len(result.stderr.splitlines()) == 1 and result.stdout == ""
    return result.stderr


@pytest.mark.parametrize("arguments, words", [
    ("--bogus", "'--bogus' is not an option"),
    ("start", "'start' is not an option"),
    ("--id", "--id: the value is missing"),
    ("--data --id 1", "--data: the value is missing"),
    ("--id 0", "from 1 to 65535"),
    ("--id 99999999999999999999999", "from 1 to 65535"),
    ("--listen 7400", "HOST:PORT"),
    ("--listen 127.0.0.1:70000", "port from 1 to 65535"),
    ("--listen ::1:7400", "brackets"),
    ("--id 1 --peers 127.0.0.1:1", "not ID=HOST:PORT"),
    ("--id 1 --peers 1=127.0.0.1:1,", "not ID=HOST:PORT"),
    ("--id 1 --peers 1=127.0.0.1", "has no port"),
    ("--id 1 --peers 1=127.0.0.1:1,1=127.0.0.1:2", "repeats"),
    ("--id 1 --peers 1=127.0.0.1:1,2=127.0.0.1:1", "repeats"),
    ("--id 1 --peers 1=0.0.0.0:1,2=127.0.0.1:2", "no node can connect"),
    (f"--id 1 --peers {TEN_PEERS}", "at most 9"),
    ("--id 3 --peers 1=127.0.0.1:1,2=127.0.0.1:2", "lacks this node"),
    ("--peers 1=127.0.0.1:1,2=127.0.0.1:2", "--id is missing"),
    ("--listen 0.0.0.0:1", "--secret-file"),
    ("--listen 0.0.0.0:1 --anonymous --id 1 --peers 1=127.0.0.1:1,2=127.0.0.1:2", "--secret-file"),
    ("--anonymous=no", "nobody could log in"),
    ("--anonymous=perhaps", "neither true nor false"),
    ("--secret-file missing", "No such file"),
    ("--secret-file /dev/null", "under 16 bytes"),
    ("--secret-file /dev/zero", "over 4096 bytes"),
    ("--config missing.ini", "cannot read missing.ini"),
    ("--config .", "Is a directory"),
    ("--log-level loud", "debug, info, warning and error"),
    ("--segment-size 1", "from 64KiB to 1GiB"),
    ("--election-timeout 5", "--election-timeout"),
    ("--\x1b[2J", "'--?[2J'"),
])
def test_bad_flags_are_refused_before_anything_is_made(tmp_path, arguments, words):
    assert words in refusal(tmp_path, *arguments.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("content, words", [
    (b"id = 1\n\nlisen = x\n", "line 3: lisen: no such key"),
    (b"id = 1\r\nid = 2\r\n", "line 2: id: set twice"),
    (b"[node]\nid = 1\n", "no such section"),
    (b"# one\nanonymous\n", "line 2: write KEY = VALUE"),
    (b"id = one\n", "line 1: id: 'one' is not from 1"),
    (b"config = other.ini\n", "cannot name another"),
    (b"#" * (1 << 21), "larger than the limit of 1MiB"),
    ("id = 1\n".encode("utf-16-le"), "save the file as UTF-8"),
], ids=range(8))
def test_bad_file_is_refused_with_its_line(tmp_path, content, words):
    (tmp_path / "qnode.ini").write_bytes(content)
    assert words in refusal(tmp_path, "--config", "qnode.ini")


def test_bad_variable_is_named(tmp_path):
    assert "QNODE_LOG_LEVEL" in refusal(tmp_path, env={"QNODE_LOG_LEVEL": "loud"})


def test_flags_win_over_variables_and_those_over_the_file(make_cluster, tmp_path):
    cluster, port = make_cluster(0, start=False), Port()
    long_path = tmp_path / ("long " * 45) / "data #1"
    (tmp_path / "qnode.ini").write_bytes(
        "\ufeff; As Notepad saves it\r\n[QNode]\r\n\r\n  ID = 5\r\n  Listen = 127.0.0.1:1\r\n"
        f'\tDATA = "{long_path}"\r\nLog_Level =\xa0Info  # the default\r\n'.encode())
    node = cluster.spawn("--id=7", command=[program("qnode")], env={
        "QNODE_CONFIG": tmp_path / "qnode.ini", "QNODE_ID": 6, "QNODE_LISTEN": port.address})
    assert cluster.json("status", servers=port.address)[0]["leader"] == 7
    assert list(long_path.iterdir())
    node.terminate()
    assert node.wait(PATIENCE_S) == 0


def test_version_is_that_of_the_client():
    version = re.search(r'QC_VERSION "(.*)"', (ROOT / "client/qclient.h").read_text())[1]
    assert run(program("qnode"), "--version").stdout == f"qnode {version}\n"


def test_manual_has_every_flag():
    flags = re.findall(r"^  (--[a-z-]+)", run(program("qnode"), "--help").stdout, re.M)
    manual = (ROOT / "docs/configuration.md").read_text()
    assert "--peers" in flags and [flag for flag in flags if f"`{flag}" not in manual] == []


def test_port_and_directory_in_use_are_refused(single, tmp_path):
    node, free = single.node(1), Port()
    assert "already in use" in refusal(tmp_path, "--listen", node.address, code=1)
    assert "in use by another qnode" in refusal(
        tmp_path, "--listen", free.address, "--data", node.data, code=1)
    assert "Not a directory" in refusal(
        tmp_path, "--listen", free.address, "--data", node.log_path, code=1)
    single.qctl("send", "jobs", "still served")


def test_directory_of_another_node_is_refused_and_kept(single, tmp_path):
    node = single.node(1)
    single.qctl("send", "jobs", "kept")
    node.stop()
    assert "node 1" in refusal(
        tmp_path, "--id", 2, "--listen", node.address, "--data", node.data, code=1)
    node.start()
    assert single.qctl("recv", "jobs").stdout == "kept\n"


def test_open_address_wants_a_login_unless_anonymous(make_cluster, tmp_path):
    (tmp_path / "unix").write_text(SECRET + "\n")
    (tmp_path / "windows").write_bytes(f"\ufeff{SECRET}\r\n\r\n".encode())
    cluster = make_cluster(1, start=False)
    node = cluster.node(1)
    node.flags = ["--listen", f"0.0.0.0:{node.port}", "--secret-file", tmp_path / "unix"]
    node.start()
    cluster.qctl("send", "jobs", "stranger", code=1)
    cluster.qctl("--secret-file", tmp_path / "windows", "send", "jobs", "administrator")
    node.flags.append("--anonymous")
    node.restart()
    assert cluster.qctl("recv", "jobs", "--all").stdout == "administrator\n"
    assert SECRET not in node.log


@pytest.mark.parametrize("sent", [
    b"RQCL" + struct.pack("<I", 0),
    b"RQCL" + struct.pack("<I", 0xffffffff),
    HELLO + LOGIN + struct.pack("<I", 33 << 20) + bytes(20000),
    HELLO + LOGIN + struct.pack("<IB", 1, 63),
    HELLO + struct.pack("<IBB", 2, 2, 0xff),
    HELLO + LOGIN + struct.pack("<IBB", 2, 3, 0xff),
], ids=["empty", "huge", "oversized", "unknown type", "short login", "short attach"])
def test_bad_frame_closes_only_its_connection(shared, sent):
    for node in shared.nodes:
        with node.connect() as good, node.connect() as bad:
            good.sendall(HELLO + LOGIN)
            bad.sendall(sent)
            assert read_until(bad, ERROR)[1][1:]
            wait_closed(bad)
            good.sendall(PING)
            assert read_until(good, PONG, ERROR)[0] == PONG


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.1\r\n\r\n", b"RQPR" + b"\xff" * 64],
                         ids=["http", "broken peer"])
def test_other_protocol_is_turned_away(shared, queue, sent):
    with shared.node(1).connect() as stranger:
        stranger.sendall(sent)
        wait_closed(stranger)
    assert shared.node(1).qctl("--json", "send", queue, "fine").rows[0]["id"]


def test_sigterm_hands_leadership_over(make_cluster):
    cluster = make_cluster()
    cluster.qctl("send", "jobs", "kept")
    leader = cluster.leader()
    leader.stop()
    assert cluster.leader() is not leader
    assert cluster.qctl("recv", "jobs").stdout == "kept\n"


def test_sigterm_ends_a_node_that_waits_for_its_peers(make_cluster):
    node = make_cluster(start=False).node(1)
    node.start()
    node.stop()
    assert "stopping on SIGTERM" in node.log


def test_recover_makes_a_cluster_of_one_survivor(cluster, tmp_path):
    cluster.qctl("send", "jobs", "survives")
    survivor = cluster.leader()
    cluster.kill()
    assert "no data directory" in refusal(tmp_path, "--recover", code=1)
    assert "missing" in run(*survivor.command(), "--recover").stdout
    survivor.start()
    assert cluster.qctl("recv", "jobs").stdout == "survives\n"


def test_a_node_serves_and_stops_while_nobody_reads_its_log(make_cluster):
    node = make_cluster(1, start=False).node(1)
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering=0) as reader, open(write_end, "wb", buffering=0) as writer:
        room = fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)
        writer.write(bytes(room))
        node.process = launch(node.command(), stderr=writer)
        node.wait_listening()
        node.qctl("queue", "create", "unheard")
        assert reader.read(room) == bytes(room)
        node.qctl("queue", "create", "heard")
        assert re.search(rb"\d+ log lines are missing here.*\n.*heard", reader.read(room))
        writer.write(bytes(room))
        node.stop()


def fill_up(node, connections):
    """Connects until the node refuses. Returns its reason."""
    while True:
        assert len(connections) < 200
        connections.append(node.connect())
        connections[-1].sendall(HELLO)
        kind, payload = read_until(connections[-1], WELCOME, ERROR)
        if kind == ERROR:
            return payload
        connections[-1].sendall(LOGIN)


def test_at_the_descriptor_limit_old_clients_and_peers_are_served(make_cluster):
    cluster, connections = make_cluster(2, start=False), []
    for node in cluster.nodes:
        node.wrapper = ["prlimit", "--nofile=32:160"]
    leader = cluster.start().leader()
    follower = cluster.followers()[0]
    sender = cluster.spawn("--json", "send", "jobs", "--lines", stdin=subprocess.PIPE, bufsize=0)
    sender.stdin.write(b"before\n")
    wait_until(sender.stdout_path.read_text, "the first confirmation")
    try:
        assert b"descriptors" in fill_up(leader, connections)
        assert len(connections) > 32
        follower.restart()
        sender.stdin.write(b"during\n")
        wait_until(lambda: len(sender.stdout_path.read_text().splitlines()) == 2, "the second")
    finally:
        for connection in connections:
            connection.close()
    leader.wait_log("refusing new clients")
    wait_until(lambda: cluster.qctl("status", code=None).returncode == 0, "room for a client")
    assert cluster.qctl("recv", "jobs", "--all").stdout == "before\nduring\n"


def test_idle_connections_hold_little_memory(make_cluster):
    node = make_cluster(1, plain=True).node(1)
    before = node.resident_bytes()
    with contextlib.ExitStack() as stack:
        for _ in range(800):
            connection = stack.enter_context(node.connect())
            connection.sendall(HELLO + LOGIN + PING)
            read_until(connection, PONG)
            connection.sendall(PING[:1])
        assert node.resident_bytes() - before < 800 * 4096


def test_a_name_that_does_not_resolve_is_a_failure_worth_a_restart(tmp_path):
    # The resolver refuses a label this long without asking a server.
    address = "x" * 64 + ".invalid:7400"
    for flag in "--listen", "--http", "--stomp":
        result = run(program("qnode"), "--data", tmp_path, flag, address, code=1)
        assert "cannot resolve" in result.stderr


def test_a_node_without_standard_streams_serves_and_stops_cleanly(make_cluster):
    cluster = make_cluster(1, start=False)
    cluster.node(1).wrapper = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    cluster.start().qctl("send", "q", "kept")
    cluster.node(1).stop()
    assert cluster.start().qctl("recv", "q").stdout == "kept\n"
