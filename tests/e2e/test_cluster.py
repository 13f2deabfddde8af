"""The procedures of docs/operations.md, on real processes."""

import shutil
import subprocess
import threading

from harness import PATIENCE_S, SMALL, run, wait_until


def bodies(count, start=0):
    """Distinct, and incompressible enough to fill segments."""
    return [f"{n}-{pow(7, n + 1000, 10 ** 200 + 357)}" for n in range(start, start + count)]


def send(cluster, lines, queue="jobs"):
    return [row["id"] for row in cluster.json("send", queue, "--lines", input="\n".join(lines))]


def drain(cluster, queue="jobs"):
    return cluster.json("recv", queue, "--all")


def assert_holds(cluster, lines):
    assert [row["body"] for row in drain(cluster)] == lines


def voters(cluster):
    return [row["id"] for row in wait_until(cluster.status)["nodes"] if row["voter"]]


def assert_replicas_agree(cluster):
    check = cluster.json("cluster", "check")[0]
    assert check["agree"] and check["complete"]
    assert len({row["digest"] for row in check["nodes"]}) == 1


def join(cluster, node):
    node.start()
    cluster.qctl("cluster", "add", node.id, node.address)


def fill_past_a_snapshot(cluster):
    """Returns the bodies, once no log that is awake reaches back to where it stood."""
    lines, before = [], wait_until(cluster.status)["commit_index"]

    def past():
        more = bodies(500, len(lines))
        send(cluster, more)
        lines.extend(more)
        return len(lines) >= 4000 and wait_until(cluster.status)["snapshot_index"] > before
    wait_until(past, "a snapshot")
    return lines


class Load:
    """A producer and a consumer that run throughout, and must see no error."""

    def __init__(self, cluster, servers=None):
        self.producer = cluster.spawn("send", "load", "--lines", stdin=subprocess.PIPE,
                                      servers=servers)
        self.consumer = cluster.spawn("recv", "load", "--follow", servers=servers)
        self.sent, self.done = 0, threading.Event()
        self.feeder = threading.Thread(target=self.feed, daemon=True)
        self.feeder.start()

    def feed(self):
        with self.producer.stdin as pipe:
            while not self.done.wait(0.005):
                pipe.write(b"%d\n" % self.sent)
                pipe.flush()
                self.sent += 1

    def received(self):
        assert self.consumer.poll() is None, self.consumer.stderr_path.read_text()
        return self.consumer.stdout_path.read_text().split()

    def wait_flowing(self):
        sent = self.sent
        wait_until(lambda: len(self.received()) > sent, "messages to flow")

    def finish(self):
        self.done.set()
        self.feeder.join()
        assert self.producer.wait(PATIENCE_S) == 0
        wait_until(lambda: len(self.received()) >= self.sent, "the last message")
        assert self.received() == [str(n) for n in range(self.sent)]
        assert self.producer.stderr_path.read_text() == self.consumer.stderr_path.read_text() == ""


def test_cluster_grows_from_one_to_five_and_back_under_load(make_cluster):
    cluster = make_cluster(1, flags=SMALL)
    lines = fill_past_a_snapshot(cluster)
    first, newcomers = cluster.node(1), [cluster.add_node() for _ in range(4)]
    load = Load(cluster)
    for node in newcomers:
        join(cluster, node)
        load.wait_flowing()
    assert voters(cluster) == [1, 2, 3, 4, 5]
    assert_replicas_agree(cluster)

    for node in [first, *newcomers[:-1]]:
        cluster.qctl("cluster", "remove", node.id)
        node.stop()
        load.wait_flowing()
    load.finish()
    assert voters(cluster) == [5]
    assert_holds(cluster, lines)


def test_leadership_moves_where_it_is_told(cluster):
    for node in cluster.nodes:
        assert cluster.json("cluster", "transfer", node.id) == [{"leader": node.id}]
    before = cluster.leader()
    assert cluster.json("cluster", "transfer")[0]["leader"] != before.id
    assert "not a member" in cluster.qctl("cluster", "transfer", 7, code=1).stderr


def test_change_that_would_lose_the_majority_is_refused(cluster):
    dead, living = cluster.followers()
    dead.kill()
    wait_until(lambda: not wait_until(cluster.status)["nodes"][dead.id - 1]["reachable"])
    assert "majority" in cluster.qctl("cluster", "remove", living.id, code=1).stderr
    assert "does not answer" in cluster.qctl("cluster", "transfer", dead.id, code=1).stderr
    assert "already a member" in cluster.qctl("cluster", "add", 4, living.address, code=1).stderr
    assert voters(cluster) == [1, 2, 3]

    cluster.qctl("cluster", "remove", dead.id)
    assert dead.id not in voters(cluster)


def test_rolling_restart_shows_clients_no_error(cluster):
    load = Load(cluster)
    for node in [*cluster.followers(), cluster.leader(), *cluster.nodes]:
        load.wait_flowing()
        node.stop()
        load.wait_flowing()
        cluster.start()
    load.finish()
    assert_replicas_agree(cluster)


def test_node_far_behind_catches_up_by_snapshot(make_cluster):
    cluster = make_cluster(flags=SMALL)
    node = cluster.followers()[0]
    node.stop()
    lines = fill_past_a_snapshot(cluster)
    cluster.start()
    node.wait_log("installed a snapshot")
    assert_replicas_agree(cluster)
    cluster.qctl("cluster", "transfer", node.id)
    assert_holds(cluster, lines)


def damage(node):
    node.kill()
    for path in node.data.iterdir():
        content = bytearray(path.read_bytes()) if path.is_file() else b""
        if content:
            content[32::97] = bytes(byte ^ 1 for byte in content[32::97])
            path.write_bytes(content)


def test_each_disk_is_lost_or_damaged_in_turn(make_cluster):
    cluster = make_cluster(flags=SMALL)
    lines = fill_past_a_snapshot(cluster)
    for node in cluster.nodes:
        damage(node) if node.id == 2 else node.wipe()
        node.start()
        node.wait_log("installed a snapshot")
        cluster.wait_settled()
        assert_replicas_agree(cluster)
    assert list(cluster.node(2).data.glob("damaged-*/*"))
    assert_holds(cluster, lines)


def test_node_moves_to_another_address_with_its_directory(cluster):
    lines = bodies(10)
    send(cluster, lines)
    node = cluster.node(3)
    cluster.qctl("cluster", "remove", node.id)
    node.stop()
    node.port, node.address = node.reserve("moved").number, node.reserve("moved").address
    join(cluster, node)
    assert wait_until(cluster.status)["nodes"][2]["address"] == node.address
    cluster.qctl("cluster", "transfer", node.id)
    assert_holds(cluster, lines)


def test_recovery_from_one_survivor_issues_no_id_twice(cluster):
    kept = bodies(20)
    kept_ids = send(cluster, kept)
    assert_replicas_agree(cluster)
    survivor, others = cluster.node(2), [cluster.node(1), cluster.node(3)]
    assert "in use" in run(*survivor.command(), "--recover", code=1).stderr
    survivor.stop()
    lost_ids = [id for n in range(5) for id in send(cluster, bodies(20, 100 * n))]
    for node in others:
        node.wipe()

    survivor.start()
    alone = survivor.qctl("--json", "--timeout", "1s", "status", code=4).rows[0]["nodes"][1]
    survivor.stop()
    summary = run(*survivor.command(), "--recover").stdout
    assert f"up to entry {alone['last_index']}" in summary and "is missing" in summary
    survivor.start()
    new = bodies(200, 1000)
    new_ids = [id for n in range(0, 200, 20) for id in send(cluster, new[n:n + 20])]
    assert not set(new_ids) & {*kept_ids, *lost_ids}
    for node in others:
        join(cluster, node)
    assert_replicas_agree(cluster)
    survivor.kill()
    assert [(row["id"], row["body"]) for row in drain(cluster)] == list(
        zip(kept_ids + new_ids, kept + new))


def test_directory_of_another_cluster_stops_the_node(make_cluster):
    ours, theirs = make_cluster(), make_cluster(1)
    node = ours.node(1)
    theirs.node(1).stop()
    node.wipe()
    shutil.copytree(theirs.node(1).data, node.data)
    node.start(wait=False)
    assert node.wait_exit() == 1
    assert "another cluster" in node.log.splitlines()[-1]

    node.wipe()
    ours.start()
