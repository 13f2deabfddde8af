"""Wall clocks that are wrong for a while, by libfaketime."""

import datetime
import glob
import time

from harness import wait_until

DAY_S = 86400


class Clock:
    """The wall clock of a cluster's nodes."""

    def __init__(self, cluster):
        self.cluster, self.path = cluster, cluster.directory / "clock"
        (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        self.set(0)
        for node in cluster.nodes:
            node.env = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(self.path),
                        "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}

    def set(self, days):
        self.path.with_suffix(".next").write_text(f"{days:+}d")
        self.path.with_suffix(".next").rename(self.path)

    def await_stamps(self, days):
        def stamped():
            self.cluster.qctl("send", "probe", "x")
            return days_ahead(self.cluster.json("recv", "probe")[0]["timestamp"]) == days
        wait_until(stamped, f"timestamps {days} days ahead")


def days_ahead(text):
    return round((datetime.datetime.fromisoformat(text).timestamp() - time.time()) / DAY_S)


def assert_waits_are_whole(cluster):
    (later,), (fresh,) = cluster.json("peek", "later"), cluster.json("peek", "fresh")
    assert round((later["until_ms"] / 1000 - time.time()) / DAY_S) == 30
    assert days_ahead(fresh["expires"]) == 20
    assert days_ahead(fresh["timestamp"]) == 0
    assert cluster.queue("later")["delayed"] == 1


def test_clocks_that_were_a_year_wrong_leave_waits_and_timestamps_right(make_cluster):
    # libfaketime must be loaded first, and so must AddressSanitizer.
    cluster = make_cluster(size=1, start=False, plain=True)
    clock = Clock(cluster)
    cluster.start()
    wait_until(lambda: "version is now" in cluster.node(1).log)
    cluster.qctl("send", "later", "x", "--delay", "30d")
    cluster.qctl("send", "fresh", "x", "--ttl", "20d")
    for days in (365, -365, 0):
        clock.set(days)
        clock.await_stamps(days)
    assert_waits_are_whole(cluster)

    cluster.kill()
    clock.set(365)
    cluster.start()
    clock.await_stamps(365)
    clock.set(0)
    clock.await_stamps(0)
    cluster.restart()
    assert_waits_are_whole(cluster)
    assert "clocks of most nodes have jumped" in cluster.node(1).log


def test_a_backup_holds_wall_times_whatever_the_cluster_time_is(make_cluster, tmp_path):
    """A cluster that was founded with a wrong clock keeps that clock's time for its waits."""
    cluster = make_cluster(size=1, start=False, plain=True)
    clock = Clock(cluster)
    clock.set(365)
    cluster.start()
    clock.await_stamps(365)
    clock.set(0)
    clock.await_stamps(0)
    cluster.qctl("send", "later", "x", "--delay", "30d")
    cluster.qctl("send", "fresh", "x", "--ttl", "20d")
    cluster.qctl("backup", tmp_path / "backup")
    cluster.node(1).stop()
    assert "version is now" in cluster.node(1).log

    for days in (0, -365):
        target = make_cluster(size=1, start=False, plain=True)
        clock = Clock(target)
        clock.set(days)
        target.start()
        clock.await_stamps(days)
        clock.set(0)
        clock.await_stamps(0)
        target.qctl("queue", "delete", "probe", "--force")
        target.qctl("restore", tmp_path / "backup")
        assert_waits_are_whole(target)
