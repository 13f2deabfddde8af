"""What heals by itself, on real processes: a slow disk and a rolled-back directory."""

import shutil

from harness import wait_until


def send(cluster, count):
    return cluster.json("send", "jobs", "--lines", input="x\n" * count)


def copy_of(node, directory):
    """Like the snapshot of a virtual machine's disk."""
    node.pause()
    shutil.copytree(node.data, directory / "copy")
    node.resume()
    return directory / "copy"


def roll_back(node, copy):
    node.wipe()
    shutil.copytree(copy, node.data)
    node.start()


def lost_writes(cluster):
    return [row["id"] for row in wait_until(cluster.status)["nodes"] if row.get("lost_writes")]


def test_status_says_which_node_a_new_cluster_waits_for(make_cluster):
    cluster = make_cluster(start=False)
    for node in cluster.nodes[:2]:
        node.start()
    status = ("--timeout", "500ms", "status")
    wait_until(lambda: "waiting for node 3" in cluster.qctl(*status, code=4).stdout,
               "status to name the missing node")


def test_a_leader_with_a_slow_disk_makes_way(make_cluster, tmp_path):
    # LeakSanitizer cannot run under a tracer.
    cluster = make_cluster(start=False, plain=True)
    slow = cluster.node(3)
    # The first syncs are quick, since a node that is slow to store its vote may never be elected.
    slow.wrapper = ["strace", "-D", "-f", "-e", "trace=fdatasync,io_uring_setup",
                    "-o", tmp_path / "trace", "-e", "inject=io_uring_setup:error=ENOSYS",
                    "-e", "inject=fdatasync:delay_enter=500ms:when=40+"]
    cluster.start()

    def gave_way():
        if cluster.leader() is not slow:
            cluster.qctl("cluster", "transfer", slow.id, code=(0, 5))
        send(cluster, 1)
        return "disk is much slower" in slow.log
    wait_until(gave_way, "the slow leader to notice")
    # The last transfer above may have put it back, and it judges its disk only while it writes.
    wait_until(lambda: send(cluster, 1) and cluster.leader() is not slow, "another leader")


def test_a_node_on_an_older_copy_of_its_directory_rejoins_as_new(cluster, tmp_path):
    stale = cluster.followers()[0]
    copy = copy_of(stale, tmp_path)
    send(cluster, 100)
    cluster.qctl("cluster", "check")
    roll_back(stale, copy)
    stale.wait_log("older copy")
    wait_until(lambda: any("becomes a voter" in node.log for node in cluster.nodes),
               "its new incarnation to vote")
    cluster.wait_settled()
    cluster.qctl("send", "other", "x")
    cluster.kill_leader()
    assert cluster.queue("jobs")["ready"] == 100


def test_the_last_copy_of_lost_writes_is_kept_and_reported(cluster, tmp_path):
    holder, (stale, lagging) = cluster.leader(), cluster.followers()
    wait_until(lambda: send(cluster, 1) and (holder.data / "committed").exists())
    before = cluster.queue("jobs")["ready"]
    copy = copy_of(stale, tmp_path)
    lagging.kill()
    send(cluster, 100)
    noted = (holder.data / "committed").read_bytes()
    wait_until(lambda: send(cluster, 1) and (holder.data / "committed").read_bytes() != noted)
    cluster.kill()
    roll_back(stale, copy)
    lagging.start()
    assert cluster.queue("jobs")["ready"] <= before
    holder.start(wait=False)
    assert holder.wait_exit() == 1
    holder.start()

    wait_until(lambda: lost_writes(cluster) == [holder.id], "status to report it")
    cluster.wait_settled()
    assert list(holder.data.glob("damaged-*/meta"))
    report = f"node {holder.id} keeps confirmed writes"
    assert report in cluster.qctl("status").stdout
    assert report in cluster.qctl("cluster", "check", code=1).stdout
    (holder.data / "lost-writes").unlink()
    wait_until(lambda: not lost_writes(cluster), "the report to end")
    cluster.qctl("cluster", "check")
