"""Nodes under a limit on memory. These use the plain programs, since the sanitizers reserve more
than any limit."""

import os
import subprocess

from harness import BUILD, SMALL, run, wait_until
from test_stomp import stomp_flags
from test_stomp_safety import Wire

MIB = 1 << 20


def capped(make_cluster, resource, mebibytes, size=3):
    cluster = make_cluster(size, start=False, plain=True)
    for node in cluster.nodes:
        node.wrapper = ["prlimit", "--core=0", f"--{resource}={mebibytes * MIB}"]
    return cluster.start()


def fill(cluster, queue, *flags):
    """Sends until it is refused, and returns the refusal."""
    for _ in range(100):
        result = cluster.qctl("send", queue, "--lines", *flags, input=b"x\n" * 50_000, code=(0, 1))
        if result.returncode:
            return result.stderr
    raise AssertionError("five million messages were taken")


def wait_for_room(cluster, queue):
    wait_until(lambda: cluster.qctl("send", queue, "more", code=(0, 1)).returncode == 0,
               "sends to resume")


def test_a_full_cluster_refuses_outlives_expiry_restarts_and_is_drained(make_cluster, queue):
    cluster = capped(make_cluster, "data", 96)
    assert {row["memory_limit_bytes"] for row in cluster.status()["nodes"]} == {96 * MIB}
    assert "the memory of node" in fill(cluster, queue, "--ttl", "2s")
    assert "is nearly full, so sends are refused" in cluster.qctl("status").stdout
    stored = cluster.queue(queue)["sent"]
    wait_until(lambda: cluster.queue(queue)["dead_lettered"] == stored, "all to expire")

    cluster.restart()
    assert "the memory of node" in cluster.qctl("send", queue, "more", code=1).stderr
    assert cluster.qctl("recv", f"DLQ.{queue}", "--all").raw == b"x\n" * stored
    wait_for_room(cluster, queue)


def smallest_node(make_cluster):
    cluster = make_cluster(1, flags=lambda node: [*stomp_flags(node), "--memory-limit", "64MiB"],
                           plain=True)
    cluster.qctl("send", "orders", "waits")
    return cluster


def test_selectors_cannot_push_a_node_over(make_cluster):
    cluster = smallest_node(make_cluster)
    selector = ["--selector", " OR ".join(f"a{term} = 'text'" for term in range(400))]
    taken = next(number for number in range(100) if cluster.qctl(
        "subscribe", f"t{number}", "orders", *selector, code=(0, 1)).returncode)
    assert taken > 10
    assert "the selectors of" in cluster.qctl("recv", "orders", *selector, code=1).stderr
    cluster.qctl("subscribe", "t0", "orders", *selector)
    assert cluster.qctl("recv", "orders").raw == b"waits\n"
    cluster.qctl("queue", "delete", "orders", "--force")
    cluster.qctl("recv", "orders", *selector, code=3)


def test_new_queues_and_subscriptions_cannot_push_a_node_over(make_cluster):
    cluster = smallest_node(make_cluster)
    with Wire(cluster.leader()) as client:
        client.write("BEGIN", {"transaction": "t"})
        for number in range(5000):
            client.write("SEND", {"destination": f"q{number}", "transaction": "t"})
        client.call("COMMIT", {"transaction": "t"})
    for command in ["queue", "create", "new"], ["recv", "new"], ["subscribe", "news", "orders"]:
        assert "queues and subscriptions take" in cluster.qctl(*command, code=1).stderr
    assert cluster.qctl("recv", "orders", "--selector", "a IS NULL").raw == b"waits\n"


def kill_with_seven_reasons(cluster, count):
    """Each reason is 256 bytes, and starts with a number of its own."""
    cluster.qctl("policy", "set", "backlog", "max-deliveries=7")
    run(BUILD / "bench/backlog", cluster.servers, "dead", count, 0, timeout=240)


def assert_whole_histories(letters, count):
    assert [len(letter["history"]) for letter in letters] == [7] * count
    reasons = [attempt["reason"] for letter in letters for attempt in letter["history"]]
    assert {len(reason) for reason in reasons} == {256}
    assert sorted(map(int, reasons)) == list(range(7 * count))


def test_histories_larger_than_the_limit_do_not_end_a_node(make_cluster):
    cluster = capped(make_cluster, "data", 64, size=1)
    kill_with_seven_reasons(cluster, 40_000)
    cluster.restart()
    assert cluster.queue("DLQ.backlog")["ready"] == 40_000
    assert len(cluster.json("peek", "DLQ.backlog", "-n", 1)[0]["history"]) == 7


def test_histories_on_disk_stay_whole_through_transfer_backup_and_salvage(make_cluster, tmp_path):
    count = 1500
    cluster = make_cluster(plain=True, flags=SMALL)
    kill_with_seven_reasons(cluster, count)
    assert cluster.status()["memory_need_bytes"] < 1.5 * MIB, "the reasons alone are 2.6 MiB"
    logged = cluster.status()["last_index"]

    def has_left_the_log():
        cluster.qctl("send", "other", input=os.urandom(MIB))
        cluster.qctl("queue", "purge", "other", "--force")
        return cluster.status()["snapshot_index"] > logged + 5
    wait_until(has_left_the_log, "snapshots")
    heir = cluster.followers()[0]
    heir.wipe()
    cluster.start().qctl("cluster", "transfer", heir.id)
    cluster.qctl("backup", tmp_path / "backup")
    assert_whole_histories(cluster.json("peek", "DLQ.backlog", "--all"), count)
    cluster.qctl("cluster", "check")
    cluster.kill()
    run(*heir.command(), "--salvage", tmp_path / "salvage")

    for file in ("backup", "salvage"):
        restored = make_cluster(1, plain=True, flags=SMALL)
        restored.qctl("restore", tmp_path / file)
        restored.qctl("redrive", "DLQ.backlog")
        assert_whole_histories(restored.json("recv", "backlog", "--all"), count)


def test_the_smallest_voter_sets_the_bounds_and_is_named(make_cluster, queue):
    cluster = make_cluster(plain=True,
                           flags=lambda node: ["--memory-limit", "64MiB"] * (node.id == 2))
    cluster.qctl("cluster", "transfer", 1)
    too_large = cluster.qctl("send", queue, input=bytes(5 * MIB), code=1).stderr
    assert "memory of node 2 allows a message or transaction of 4MiB" in too_large
    assert "the memory of node 2 is nearly full" in fill(cluster, queue)
    cluster.qctl("queue", "purge", queue, "--force")
    wait_for_room(cluster, queue)


def test_the_largest_allowed_messages_pass_through_a_full_node(make_cluster, queue):
    cluster = capped(make_cluster, "data", 128)
    body = os.urandom(8 * MIB)
    for _ in range(6):
        cluster.qctl("send", f"{queue}.large", input=body)
    fill(cluster, queue, "--delay", "1h")
    cluster.restart()
    assert cluster.qctl("recv", f"{queue}.large", "--all").raw.count(body) == 6
    assert all(node.running for node in cluster.nodes)


def test_a_limit_on_address_space_counts_and_may_be_changed(make_cluster):
    cluster = capped(make_cluster, "as", 256)
    leader = cluster.leader()
    assert 128 * MIB < cluster.status()["memory_limit_bytes"] < 256 * MIB
    subprocess.check_call(["prlimit", "--pid", str(leader.process.pid), f"--data={100 * MIB}"])
    wait_until(lambda: any(row["memory_limit_bytes"] == 100 * MIB
                           for row in cluster.status()["nodes"]), "the new limit to be noticed")


def test_freed_memory_goes_back_to_the_system(make_cluster, queue):
    cluster = make_cluster(1, plain=True)
    idle = cluster.status()["memory_used_bytes"]
    cluster.qctl("send", queue, "--lines", input=b"x\n" * 1_500_000)
    cluster.qctl("send", f"{queue}.stays", "at the top of the heap")
    wait_until(lambda: cluster.status()["memory_used_bytes"] > idle + 20 * MIB, "it to be measured")
    cluster.qctl("queue", "purge", queue, "--force")
    wait_until(lambda: cluster.status()["memory_used_bytes"] < idle + 10 * MIB, "memory to go back")
