"""Real nodes on disks that fill up, are damaged or wiped, or were written by a newer version."""

import base64
import ctypes
import fcntl
import os
import random
import re
import shutil
import struct
from pathlib import Path

import pytest

from harness import SMALL, run, wait_until

MIB = 1 << 20


def bodies(count, size=1000, seed=1):
    """Lines that do not compress, so that each can be found in the files."""
    chance = random.Random(seed)
    return [base64.b64encode(chance.randbytes(size * 3 // 4)) for _ in range(count)]


def send(cluster, queue, lines, **options):
    return cluster.qctl("--json", "send", queue, "--lines", input=b"\n".join(lines) + b"\n",
                        **options)


def drain(cluster, queue):
    return cluster.qctl("recv", queue, "--all").raw.splitlines()


def files_of(node):
    return {path.name: path.read_bytes() for path in node.data.iterdir() if path.is_file()}


def disk_bytes(node):
    return int(run("du", "--summarize", "--bytes", node.data, code=None).stdout.split()[0])


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def corrupt_body(node, body):
    holders = {name: data.find(body) for name, data in files_of(node).items() if body in data}
    assert holders
    for name, offset in holders.items():
        flip(node.data / name, offset)


def fill_past_a_snapshot(cluster, queue, count=600):
    lines = bodies(count)
    for start in range(0, count, 200):
        send(cluster, queue, lines[start:start + 200])
    send(cluster, "filler", bodies(300, seed=2))
    for node in cluster.nodes:
        wait_until((node.data / "snapshot").exists, f"a snapshot on {node}")
    cluster.wait_settled()
    return lines


def consume_part_of_the_log(cluster):
    """A node whose log is whole from its first entry would not miss its snapshot."""
    def has_gap():
        send(cluster, "filler", bodies(300, seed=2))
        drain(cluster, "filler")
        numbers = [int(path.name[4:]) for path in cluster.node(1).data.glob("log-*")]
        return len(numbers) < max(numbers)
    wait_until(has_gap, "a segment to be reused")


def start_on_small_disks(make_cluster, small_filesystem, size):
    cluster = make_cluster(size, start=False)
    for node in cluster.nodes:
        node.data = small_filesystem(32 * MIB) / "data"
    return cluster.start()


def fill(disk, leaving):
    (disk / "other").write_bytes(bytes(max(shutil.disk_usage(disk).free - leaving, 0)))


def wait_until_sends_work(cluster):
    wait_until(lambda: cluster.qctl("send", "after", "x", code=(0, 1)).returncode == 0,
               "sends to resume")


def test_full_disks_refuse_sends_restart_drain_and_recover(small_filesystem, make_cluster, queue):
    cluster = start_on_small_disks(make_cluster, small_filesystem, 3)
    lines = bodies(4000, size=10000)
    refused = send(cluster, queue, lines, code=1)
    assert "nearly full" in refused.stderr
    stored = cluster.queue(queue)["ready"]
    assert 1500 < sum("id" in row for row in refused.rows) <= stored < len(lines)

    # A node that has only just run short may find a little to reclaim, and take sends again.
    for node in cluster.nodes:
        fill(node.data.parent, leaving=4 * MIB)
    cluster.restart()
    assert "nearly full" in cluster.qctl("send", queue, "more", code=1).stderr
    drained = drain(cluster, queue)
    assert len(drained) == stored
    assert drained == list(filter(set(drained).__contains__, lines))
    wait_until_sends_work(cluster)


def test_disk_filled_by_something_else_refuses_sends_until_it_is_freed(
        small_filesystem, make_cluster, queue):
    cluster = start_on_small_disks(make_cluster, small_filesystem, 1)
    cluster.qctl("send", queue, "kept")
    disk = cluster.node(1).data.parent
    fill(disk, leaving=0)
    cluster.node(1).wait_log("disk is nearly full")

    cluster.restart()
    assert "nearly full" in cluster.qctl("send", queue, "more", code=1).stderr
    assert drain(cluster, queue) == [b"kept"]
    (disk / "other").unlink()
    wait_until_sends_work(cluster)


def test_node_that_meets_a_full_disk_stays_up_says_so_and_goes_on(
        small_filesystem, make_cluster, queue):
    cluster = make_cluster(1, start=False, flags=["--segment-size", "64KiB"])
    node = cluster.node(1)
    node.data = small_filesystem(32 * MIB) / "data"
    cluster.start()
    node.wait_log("is in memory")
    cluster.qctl("send", queue, "kept")
    fill(node.data.parent, leaving=0)

    def write_failed():
        cluster.qctl("--timeout", "1s", "queue", "create", "other", code=None)
        return "so this node stores nothing" in node.log
    wait_until(write_failed, "the writes to pass the room that the segment has")
    wait_until(lambda: "disk of node 1 is full" in cluster.qctl("status", code=None).stdout,
               "status to say that the disk is full")
    (node.data.parent / "other").unlink()
    node.wait_log("takes writes again")
    wait_until_sends_work(cluster)
    assert drain(cluster, queue) == [b"kept"]


@pytest.mark.parametrize("name", ["lock", "."])
def test_lock_on_the_file_or_on_the_directory_keeps_a_node_out(single, name):
    """Other hosts see only the lock on the file, and 1.0.0 takes only that on the directory."""
    node = single.node(1)
    descriptor = os.open(node.data / name, os.O_RDONLY)
    with pytest.raises(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    node.stop()
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    assert "in use by another qnode" in run(*node.command(), code=1).stderr
    os.close(descriptor)


def test_start_drops_the_cached_pages_of_a_file_before_it_reads_it(make_cluster, tmp_path):
    """Some filesystems accept O_DIRECT and ignore it, and their cache may show a failed write."""
    cluster = make_cluster(1, plain=True)  # LeakSanitizer cannot run under a tracer.
    node, trace = cluster.node(1), tmp_path / "trace"
    node.stop()
    node.wrapper = ["strace", "-D", "-y", "-e", "trace=fadvise64,pread64", "-o", trace]
    cluster.start()
    node.stop()
    wait_until(lambda: trace.read_text().endswith("+++\n"), "the tracer to finish")
    for name in "/meta>", "/log-0000000001>":
        first = next(line for line in trace.read_text().splitlines() if name in line)
        assert "POSIX_FADV_DONTNEED" in first


def test_each_disk_wiped_in_turn_leaves_the_backlog_whole(make_cluster, queue):
    cluster = make_cluster(flags=SMALL)
    lines = fill_past_a_snapshot(cluster, queue)
    for node in cluster.nodes:
        node.wipe()
        cluster.start()
    cluster.qctl("cluster", "check")
    assert drain(cluster, queue) == lines


def test_each_disk_damaged_in_turn_leaves_the_backlog_whole(make_cluster, queue):
    cluster = make_cluster(flags=SMALL)
    lines = fill_past_a_snapshot(cluster, queue)
    harms = [lambda data: max(data.glob("log-*")).unlink(),
             lambda data: (data / "meta").write_bytes(b""),
             lambda data: [path.unlink() for path in data.glob("log-*")]]
    for node, harm in zip(cluster.nodes, harms):
        node.stop()
        harm(node.data)
        old = files_of(node)
        cluster.start()
        wait_until((node.data / "damaged-1" / "snapshot").exists, "the files to be quarantined")
        assert (node.data / "damaged-1" / "snapshot").read_bytes() == old["snapshot"]
    cluster.qctl("cluster", "check")
    assert drain(cluster, queue) == lines


def test_scrub_replaces_a_corrupt_body_from_a_peer(make_cluster, queue):
    cluster = make_cluster(flags=SMALL)
    lines = fill_past_a_snapshot(cluster, queue)
    for node in cluster.nodes:
        node.stop()
        corrupt_body(node, lines[0])
        cluster.start()
        node.wait_log(r"entry \d+ is repaired")
        assert not (node.data / "damaged-1").exists()
    assert drain(cluster, queue) == lines


def test_all_nodes_start_damaged_and_repair_one_another(make_cluster, queue):
    cluster = make_cluster()
    lines = bodies(9)
    for line in lines:
        send(cluster, queue, [line])
    cluster.wait_settled()
    for node in cluster.nodes:
        node.stop()
    for node, own in zip(cluster.nodes, [lines[0:2], lines[1:3], lines[2:4]]):
        for line in own:
            corrupt_body(node, line)
    cluster.start()
    assert drain(cluster, queue) == lines
    assert not [node for node in cluster.nodes if (node.data / "damaged-1").exists()]


def test_two_damaged_snapshots_are_replaced_by_the_third(make_cluster, queue):
    cluster = make_cluster(flags=SMALL)
    lines = fill_past_a_snapshot(cluster, queue)
    consume_part_of_the_log(cluster)
    for node in cluster.nodes:
        node.stop()
    flip(cluster.node(2).data / "snapshot", 100)
    (cluster.node(3).data / "snapshot").unlink()
    cluster.start()
    cluster.qctl("cluster", "check")
    assert drain(cluster, queue) == lines


@pytest.mark.parametrize("harm, complaint", [
    (lambda path, at: flip(path, at), "has a bad entry"),
    (lambda path, at: os.truncate(path, at), "has a bad entry"),
    (lambda path, at: os.truncate(path, at - 5 * 4096), "has a bad write|is cut short"),
    (lambda path, at: path.unlink(), "is missing")])
def test_cluster_of_one_refuses_a_log_that_has_lost_its_end(single, queue, harm, complaint):
    node, lines = single.node(1), bodies(5)
    for line in lines:
        send(single, queue, [line])
    node.stop()
    path = max(node.data.glob("log-*"))
    harm(path, path.read_bytes().index(lines[-1]))
    before = files_of(node)
    said = run(*node.command(), code=1).stderr
    assert re.search(complaint, said) and "--salvage" in said
    assert files_of(node) == before


@pytest.mark.parametrize("size", [1, 3])
def test_body_with_no_good_copy_is_named_and_blocks_nothing(make_cluster, queue, tmp_path, size):
    cluster = make_cluster(size, flags=SMALL)
    lost = bodies(1, seed=3)[0]
    lost_id = send(cluster, queue, [lost]).rows[0]["id"]
    lines = fill_past_a_snapshot(cluster, queue)
    for node in cluster.nodes:
        node.stop()
        corrupt_body(node, lost)
    cluster.start()

    peeked = cluster.qctl("--json", "peek", queue, "--all", code=1)
    assert len(peeked.rows) == len(lines) and f"message {lost_id} is damaged" in peeked.stderr
    assert lost_id in cluster.qctl("backup", tmp_path / "backup", code=1).stderr
    assert "damaged" in cluster.qctl("why", lost_id).stdout
    if size > 1:
        cluster.followers()[0].wipe()
        cluster.start()
    assert cluster.qctl("recv", queue).raw.strip() == lines[0]
    assert drain(cluster, queue) == lines[1:]
    cluster.leader().wait_log(f"message {lost_id} in '{queue}' is damaged")
    wait_until(lambda: cluster.qctl("recv", queue, code=3) and cluster.queue(queue)["parked"] == 1,
               "the message to be parked")
    cluster.qctl("queue", "purge", queue, "--id", lost_id, "--force")
    cluster.qctl("backup", tmp_path / "whole")

    fresh = make_cluster(1)
    fresh.qctl("restore", tmp_path / "backup")
    assert drain(fresh, queue) == lines


def test_damaged_node_without_peers_refuses_to_start_and_changes_nothing(make_cluster, queue):
    cluster = make_cluster(1, flags=SMALL)
    fill_past_a_snapshot(cluster, queue)
    consume_part_of_the_log(cluster)
    node = cluster.node(1)
    node.stop()
    flip(node.data / "snapshot", 100)
    before = files_of(node)
    assert "snapshot has a bad chunk" in run(*node.command(), code=1).stderr
    assert files_of(node) == before


def salvage(make_cluster, node, backup):
    """Returns what --salvage said, and a new cluster that is restored from its backup."""
    before = files_of(node)
    said = run(node.command()[0], "--data", node.data, "--salvage", backup).stdout
    assert files_of(node) == before
    fresh = make_cluster(1)
    fresh.qctl("restore", backup)
    return said, fresh


def test_salvage_keeps_every_readable_message_and_names_the_others(make_cluster, tmp_path):
    cluster = make_cluster(1, flags=SMALL)
    node, (old, consumed, new, last) = cluster.node(1), bodies(4, seed=3)
    old_id = send(cluster, "jobs", [old]).rows[0]["id"]
    lines = fill_past_a_snapshot(cluster, "jobs")
    node.stop()
    node.flags = []  # No snapshot covers what follows.
    cluster.start()
    send(cluster, "early", [consumed])
    assert drain(cluster, "early") == [consumed]
    new_id = send(cluster, "late", [new]).rows[0]["id"]
    send(cluster, "late", [last])
    # Replayed without the damaged entry, this acknowledgement would remove `last`.
    assert cluster.qctl("recv", "late").raw.strip() == new
    cluster.qctl("subscribe", "news", "reader")
    cluster.qctl("publish", "news", "extra")
    node.stop()
    corrupt_body(node, old)
    corrupt_body(node, new)

    said, fresh = salvage(make_cluster, node, tmp_path / "saved")
    assert f"message {old_id} in 'jobs'" in said and f"ids from {new_id} to" in said
    assert drain(fresh, "jobs") == lines
    assert drain(fresh, "late") == [last]
    assert drain(fresh, "reader") == [b"extra"]
    assert fresh.queue("early")["ready"] == 0


@pytest.mark.parametrize("names", [["meta", "synced"], ["meta", "snapshot"]])
def test_salvage_does_without_snapshot_or_metadata(make_cluster, tmp_path, names):
    cluster = make_cluster(1, flags=SMALL)
    cluster.qctl("subscribe", "news", "reader")
    cluster.qctl("publish", "news", "extra")
    lines = fill_past_a_snapshot(cluster, "jobs")
    consume_part_of_the_log(cluster)
    node = cluster.node(1)
    node.stop()
    for name in names:
        (node.data / name).write_bytes(b"garbage")

    _, fresh = salvage(make_cluster, node, tmp_path / "saved")
    assert drain(fresh, "jobs") == lines
    assert drain(fresh, "salvaged" if "snapshot" in names else "reader") == [b"extra"]


def test_salvage_of_a_log_that_is_cut_short_says_so(make_cluster, tmp_path):
    cluster, lines = make_cluster(1), bodies(6)
    for line in lines:
        send(cluster, "jobs", [line])
    node = cluster.node(1)
    node.stop()
    path = max(node.data.glob("log-*"))
    os.truncate(path, path.read_bytes().index(lines[3]))
    said, fresh = salvage(make_cluster, node, tmp_path / "saved")
    assert "lost: " in said and drain(fresh, "jobs") == lines[:3]
    assert "nothing to salvage" in run(node.command()[0], "--data", tmp_path, "--salvage",
                                       tmp_path / "empty", code=1).stderr


def test_newer_format_is_refused_untouched(single, queue):
    single.qctl("send", queue, "kept")
    node = single.node(1)
    node.stop()
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    version, meta = struct.pack("<Q", 99), (node.data / "meta").read_bytes()
    (node.data / "meta").write_bytes(
        meta[:8] + struct.pack("<Q", xxh3(version, len(version))) + version + meta[24:])
    before = files_of(node)
    assert "newer format" in run(*node.command(), code=1).stderr
    assert files_of(node) == before

    (node.data / "meta").write_bytes(meta)
    single.start()
    assert drain(single, queue) == [b"kept"]


def test_disk_shrinks_after_a_drain_around_scattered_survivors(make_cluster, queue):
    cluster = make_cluster(flags=["--segment-size", "1MiB", "--snapshot-size", "1MiB",
                                  "--trailing-size", "64KiB"])
    survivors = bodies(10, seed=2)
    for survivor in survivors:
        send(cluster, queue, bodies(300, size=10000))
        send(cluster, "survivors", [survivor])
    assert disk_bytes(cluster.leader()) > 28 * MIB
    assert len(drain(cluster, queue)) == 3000
    for node in cluster.nodes:
        wait_until(lambda: disk_bytes(node) < 10 * MIB, f"the disk of {node} to shrink")
    cluster.restart()
    assert drain(cluster, "survivors") == survivors


def test_a_node_waits_for_a_write_that_its_killed_predecessor_left_under_way(single):
    node = single.node(1)
    lines = bodies(3)
    send(single, "jobs", lines)
    node.kill()
    with max(node.data.glob("log-*")).open("rb") as segment:
        # The kernel holds this lock for a write through io_uring that the disk has not finished.
        fcntl.flock(segment, fcntl.LOCK_SH)
        node.start(wait=False)
        waiting = f"-> FLOCK +ADVISORY +WRITE +{node.process.pid} "
        wait_until(lambda: re.search(waiting, Path("/proc/locks").read_text()), "it to wait")
    node.wait_listening()
    assert drain(single, "jobs") == lines
