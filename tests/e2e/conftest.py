"""Fixtures that make clusters and clean up after them. harness.py has the rest."""

import contextlib
import itertools
import signal
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Cluster, launch  # noqa: E402

TEST_TIMEOUT_S = 300
open_clusters = []
queue_numbers = itertools.count(1)

# A shell starts background jobs with SIGINT ignored, and the programs that tests interrupt would
# inherit that. A handler, in contrast, becomes the default action in them.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def cluster_maker(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        def make(size=3, start=True, **options):
            cluster = Cluster(tmp_path_factory.mktemp("cluster"), size, **options)
            open_clusters.append(cluster)
            cleanup.callback(open_clusters.remove, cluster)
            cleanup.callback(cluster.close)
            return cluster.start() if start else cluster
        yield make


@pytest.fixture
def make_cluster(tmp_path_factory):
    """make_cluster(size=3, start=True, flags=..., qctl_flags=..., plain=False)"""
    with cluster_maker(tmp_path_factory) as make:
        yield make


@pytest.fixture(scope="module")
def make_shared_cluster(tmp_path_factory):
    """As make_cluster, for fixtures that last as long as a file's tests."""
    with cluster_maker(tmp_path_factory) as make:
        yield make


@pytest.fixture
def cluster(make_cluster):
    """Three fresh nodes, for a test that breaks things."""
    return make_cluster()


@pytest.fixture
def single(make_cluster):
    """A fresh cluster of one node."""
    return make_cluster(1)


@pytest.fixture(scope="module")
def shared(make_shared_cluster):
    """Three nodes for all the tests of a file that keep to queues of their own."""
    return make_shared_cluster()


@pytest.fixture
def small_filesystem(tmp_path):
    """Makes filesystems that exist only in a mount namespace of their own, and end with it."""
    holders = []

    def make(size):
        script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && exec cat'
        holder = launch(["unshare", "--mount", "--map-root-user", "sh", "-c", script, tmp_path],
                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        holders.append(holder)
        answer = holder.stdout.readline().decode().strip()
        if answer != "mounted":
            pytest.skip(f"this machine allows no private mount: {answer}")
        return Path(f"/proc/{holder.pid}/root{tmp_path}")

    yield make
    for holder in holders:
        holder.communicate()


@pytest.fixture
def queue():
    """A queue name that no other test uses."""
    return f"queue{next(queue_numbers)}"


@pytest.fixture(autouse=True)
def time_limit():
    def expire(number, frame):
        pytest.fail(f"the test took over {TEST_TIMEOUT_S} s")
    signal.signal(signal.SIGALRM, expire)
    signal.alarm(TEST_TIMEOUT_S)
    yield
    signal.alarm(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        report.sections += [("logs", cluster.logs()) for cluster in open_clusters]
