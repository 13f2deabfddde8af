"""Prepared transactions and exclusive consumers, through the C client and qctl."""

import subprocess

from usage import Transactor, bodies, stored, wait_counts


def prepare(cluster, xid, body):
    cluster.qctl("send", "orders", body)
    with Transactor(cluster) as client:
        client.step("requeue", "orders", "billed")
        assert client.step("prepare", xid) is True


def test_branches_outlast_a_restart_and_a_backup(cluster, make_cluster, tmp_path):
    prepare(cluster, "1:aa:01", "paid")
    prepare(cluster, "1:bb:01", "declined")
    cluster.kill()
    cluster.start()
    cluster.qctl("backup", tmp_path / "backup")
    restored = make_cluster(1)
    restored.qctl("restore", tmp_path / "backup")
    for each in cluster, restored:
        assert [(row["xid"], row["sends"], row["acks"]) for row in each.json("xa", "list")] == [
            ("1:aa:01", 1, 1), ("1:bb:01", 1, 1)]
        assert (each.queue("orders")["held"], stored(each, "billed")) == (2, [])
        assert "1:aa:01" in each.qctl("queue", "delete", "billed", "--force", code=1).stderr
        each.qctl("policy", "set", "billed", "max-length=0")
        each.qctl("xa", "commit", "1:aa:01", code=2)
        each.qctl("xa", "commit", "1:aa:01", "--force")
        each.qctl("xa", "rollback", "1:bb:01", "--force", "--reason", "the database lost it")
        assert bodies(stored(each, "billed")) == ["paid"]
        [order] = stored(each, "orders")
        assert order["history"][0]["reason"] == "the database lost it"
        assert "committed" in each.qctl("xa", "rollback", "1:aa:01", "--force", code=1).stderr
        assert each.json("xa", "list") == []


def test_a_standby_takes_over_from_an_exclusive_consumer(single):
    def follow():
        return single.spawn("recv", "jobs", "--follow", "--exclusive", stdout=subprocess.PIPE)
    single.qctl("queue", "create", "jobs")
    first = follow()
    wait_counts(single, "jobs", consumers=1)
    standby = follow()
    wait_counts(single, "jobs", consumers=2)
    for active in first, standby:
        single.qctl("send", "jobs", "--lines", input=b"a\nb\n")
        assert [active.stdout.readline() for _ in "ab"] == [b"a\n", b"b\n"]
        active.terminate()
        active.communicate()
