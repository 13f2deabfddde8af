"""qctl backup and qctl restore, between real clusters."""

import hashlib
import os
import random
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE_S, SMALL, Port, program, run, wait_until

HEADING_SIZE = 12
QUEUES = ["orders", "DLQ.orders", "audit", "bulk"]


def chunks_of(data):
    at, chunks = HEADING_SIZE, []
    while size := struct.unpack_from("<I", data, at)[0]:
        chunks.append(data[at + 4:at + 4 + size])
        at += 4 + size
    return chunks


def file_of(chunks, messages, version=1):
    data = b"RQBACKUP" + struct.pack("<I", version)
    data += b"".join(struct.pack("<I", len(chunk)) + chunk for chunk in chunks)
    data += struct.pack("<IQ", 0, messages)
    return data + hashlib.sha256(data).digest()


def damaged_copies(data):
    return [b"", data[:len(data) // 2], data[:-1], data + b"\n",
            data.replace(b"poison", b"pOison")]


def contents(cluster):
    moving = ("oldest_age_ms", "dedupe_covers_ms")
    queues = [{key: value for key, value in row.items() if key not in moving}
              for row in cluster.json("queue", "list")]
    return (queues, cluster.json("subscriptions"), cluster.json("policy", "list"),
            [cluster.json("peek", name, "--all") for name in QUEUES])


def has_partial_content(directory):
    try:
        return any(path.stat().st_size for path in directory.glob("*.partial-*"))
    except FileNotFoundError:
        return True


def assert_empty(cluster):
    assert cluster.json("queue", "list") == cluster.json("policy", "list") == []


@pytest.fixture(scope="module")
def old(make_shared_cluster):
    """A cluster with a little of everything, and more bodies than its cache holds."""
    cluster = make_shared_cluster(flags=SMALL)
    cluster.qctl("policy", "set", "orders.>", "max-deliveries=2", "retry-delay=0")
    cluster.qctl("subscribe", "events.>", "audit", "--selector", "level > 2")
    cluster.qctl("publish", "events.login", "who", "-p", "level:=3")
    cluster.qctl("send", "orders", "--lines", input="poison\nretried\n")
    for reason in ["first", "second", "third"]:
        cluster.qctl("recv", "orders", "--rollback", "--reason", reason)
    cluster.qctl("send", "orders", "later", "--delay", "1d", "--dedupe-id", "order-1")
    noise = random.Random(1)
    cluster.qctl("send", "bulk", "--lines",
                 input="".join(noise.randbytes(1024).hex() + "\n" for _ in range(1500)))
    cluster.qctl("send", "bulk", input=noise.randbytes(1 << 20))
    return cluster


@pytest.fixture(scope="module")
def backup(old, tmp_path_factory):
    path = tmp_path_factory.mktemp("backup") / "all queues.backup"
    old.qctl("backup", path)
    return path


@pytest.fixture(scope="module")
def empty(make_shared_cluster):
    """For restores that must change nothing."""
    return make_shared_cluster(1)


def test_a_new_cluster_gets_everything_and_keeps_it(old, backup, make_cluster):
    before = contents(old)
    new = make_cluster(flags=SMALL)
    new.qctl("restore", backup)
    new.restart()
    assert contents(new) == before
    new.qctl("cluster", "check")

    later = before[3][0][1]
    [again] = new.json("send", "orders", "again", "--dedupe-id", "order-1")
    assert (again["duplicate"], again["id"]) == (True, later["id"])
    [fresh] = new.json("send", "orders", "fresh")
    assert int(fresh["id"], 16) > max(int(row["id"], 16) for rows in before[3] for row in rows)
    new.qctl("redrive", "DLQ.orders")
    received = new.json("recv", "orders", "--all")
    assert [(row["body"], row["deliveries"]) for row in received] == [
        ("retried", 2), ("fresh", 1), ("poison", 1)]


def test_the_file_is_private_and_as_documented(backup):
    data = backup.read_bytes()
    assert data == file_of(chunks_of(data), 1505)
    assert backup.stat().st_mode & 0o077 == 0
    assert list(backup.parent.iterdir()) == [backup]


def test_a_backup_passes_through_pipes(old, make_cluster):
    written = old.qctl("--json", "backup", "-")
    assert written.raw == file_of(chunks_of(written.raw), 1505) and "1505" in written.stderr
    new = make_cluster(1)
    assert new.json("restore", "-", input=written.raw) == [{"messages": 1505}]
    assert contents(new) == contents(old)


def test_a_backup_is_checked_without_a_node(backup, tmp_path):
    def check(*arguments, **options):
        return run(program("qctl"), "-s", nobody.address, "backup", "--check", *arguments,
                   **options)
    nobody, data = Port(), backup.read_bytes()
    assert check(backup, "--json").rows == [{"messages": 1505}]
    assert "1505 messages" in check("-", input=data).stdout
    for bad in damaged_copies(data):
        (tmp_path / "bad").write_bytes(bad)
        assert "damaged" in check(tmp_path / "bad", code=1).stderr
        assert (tmp_path / "bad").read_bytes() == bad
    assert "No such file" in check(tmp_path / "missing", code=1).stderr
    assert "Is a directory" in check(tmp_path, code=1).stderr


def test_a_cut_off_or_damaged_stream_changes_nothing(backup, empty):
    for bad in damaged_copies(backup.read_bytes()):
        assert "damaged" in empty.qctl("restore", "-", input=bad, code=1).stderr
        assert_empty(empty)


def test_a_stream_that_loses_its_leader_fails_and_passes_no_check(cluster):
    cluster.qctl("send", "bulk", "--lines", input=("x" * 100000 + "\n") * 60)
    writer = cluster.spawn("backup", "-", stdout=subprocess.PIPE)
    start = writer.stdout.read(HEADING_SIZE)
    cluster.kill_leader()
    cut = start + writer.stdout.read()
    assert writer.wait(PATIENCE_S) == 4 and "backup again" in writer.stderr_path.read_text()
    assert "cut off" in cluster.qctl("backup", "--check", "-", input=cut, code=1).stderr


def test_a_stream_that_cannot_be_written_fails(old):
    terminal, other_end = os.openpty()
    with open("/dev/full", "wb") as full:
        for stdout, code, complaint in [(full, 1, "No space"), (other_end, 2, "terminal")]:
            writer = old.spawn("backup", "-", stdout=stdout)
            assert writer.wait(PATIENCE_S) == code and complaint in writer.stderr_path.read_text()
    os.close(terminal)
    os.close(other_end)


def test_a_cut_off_or_damaged_file_changes_nothing(backup, empty, tmp_path):
    data = backup.read_bytes()
    cut = [data[:size] for size in (0, 5, len(data) // 2, len(data) - 1)]
    flipped = [data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1:]
               for at in (0, HEADING_SIZE + 3, len(data) // 2, len(data) - 35, len(data) - 1)]
    path, begun = tmp_path / "bad", empty.node(1).log.count("restore")
    for bad in [*cut, *flipped, data + b"\n", file_of(chunks_of(data), 0, version=2)]:
        path.write_bytes(bad)
        assert "damaged" in empty.qctl("restore", path, code=1).stderr
    assert "No such file" in empty.qctl("restore", tmp_path / "missing", code=1).stderr
    assert empty.node(1).log.count("restore") == begun
    assert_empty(empty)


def test_a_restore_that_fails_midway_is_undone(backup, empty, tmp_path):
    path = tmp_path / "malformed"
    path.write_bytes(file_of([*chunks_of(backup.read_bytes())[:2], b"\x07\x01x"], 0))
    assert "malformed" in empty.qctl("restore", path, code=1).stderr
    assert_empty(empty)
    assert empty.json("subscriptions") == []


def test_a_restore_over_existing_data_is_refused(old, backup):
    before = contents(old)
    assert "not empty" in old.qctl("restore", backup, code=1).stderr
    assert contents(old) == before


def test_a_backup_that_fails_leaves_the_last_one(old, tmp_path):
    path = tmp_path / "nightly"
    path.write_text("yesterday")
    small_disk = ["sh", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "sh"]
    result = run(*small_disk, program("qctl"), "backup", path, env=old.client_env(), code=1)
    assert "cannot write" in result.stderr
    assert path.read_text() == "yesterday"
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in old.qctl("backup", tmp_path / "pipe", code=1).stderr
    assert "No such file" in old.qctl("backup", tmp_path / "no" / "such", code=1).stderr
    assert sorted(each.name for each in tmp_path.iterdir()) == ["nightly", "pipe"]


def has_open(process, prefix):
    try:
        return any(os.readlink(link).startswith(str(prefix))
                   for link in Path(f"/proc/{process.pid}/fd").iterdir())
    except FileNotFoundError:
        return False


def interrupt(cluster, verb, path):
    """The node is frozen meanwhile, so that qctl cannot finish first."""
    cluster.node(1).pause()
    process = cluster.spawn(verb, path)
    wait_until(lambda: has_open(process, path), "an open file")
    process.send_signal(signal.SIGINT)
    cluster.node(1).resume()
    assert process.wait(PATIENCE_S) == 128 + signal.SIGINT
    assert f"the {verb} was stopped" in process.stderr_path.read_text()


def test_an_interrupted_backup_leaves_no_file(empty, tmp_path_factory):
    directory = tmp_path_factory.mktemp("interrupted")
    interrupt(empty, "backup", directory / "saved")
    assert list(directory.iterdir()) == []


def test_an_interrupted_restore_is_undone_at_once(backup, single):
    interrupt(single, "restore", backup)
    assert_empty(single)
    single.qctl("send", "orders", "served")


def test_a_backup_under_load_and_failover_is_of_one_moment(make_cluster, tmp_path):
    cluster = make_cluster(flags=SMALL)
    for name in ["a", "z"]:
        cluster.qctl("subscribe", "both", name)
    lines = tmp_path / "lines"
    lines.write_text("".join(f"{n:0500}\n" for n in range(12000)))
    leader = cluster.leader()
    with lines.open() as source:
        publisher = cluster.spawn("publish", "both", "--lines", stdin=source)
    wait_until(lambda: cluster.queue("a")["ready"] >= 3000, "a backlog")
    saver = cluster.spawn("backup", tmp_path / "saved")
    wait_until(lambda: saver.poll() is not None or has_partial_content(tmp_path), "a first chunk")
    leader.kill()
    assert saver.wait(PATIENCE_S) == publisher.wait(PATIENCE_S) == 0

    new = make_cluster(1)
    new.qctl("restore", tmp_path / "saved")
    first, last = (new.qctl("recv", name, "--all").stdout.split() for name in ["a", "z"])
    assert first == last == [f"{n:0500}" for n in range(len(first))]
    assert len(first) >= 3000
