"""What each release promised still holds: its symbols, its protocol, its data and its backups."""

import contextlib
import json
import tarfile

import pytest

from dialogue import hold_dialogue
from jms import Jvm, openwire_flags
from record_golden import (GOLDEN, HALVES, PASSWORD, contents, contents_of_1_1, exported_symbols,
                           run_jms)

each_release = pytest.mark.parametrize(
    "release", sorted(path for path in GOLDEN.iterdir() if path.is_dir()),
    ids=lambda path: path.name)


@pytest.fixture(scope="module")
def jvm():
    with contextlib.closing(Jvm()) as started:
        yield started


@each_release
def test_node_answers_the_dialogue(single, release):
    hold_dialogue(single.node(1), release / "dialogue.txt")


@each_release
def test_library_exports_exactly_the_same_symbols_under_the_releases_versions(release):
    """A new symbol under an old version would let a program start with a library that lacks it."""
    recorded = (release / "symbols.txt").read_text().split()
    versions = tuple({symbol[symbol.index("@@"):] for symbol in recorded})
    assert [symbol for symbol in exported_symbols() if symbol.endswith(versions)] == recorded


def assert_holds(cluster, expected):
    """Later releases may show more fields."""
    shown = contents_of_1_1(cluster) if "prepared" in expected else contents(cluster)
    for name, rows in expected.items():
        assert len(shown[name]) == len(rows), name
        assert [{key: now.get(key) for key in then} for then, now in zip(rows, shown[name])] == rows
    ids = [int(row["id"], 16) for rows in expected.values() for row in rows if "id" in row]
    for half in HALVES:
        assert cluster.json("send", f"{half}.kinds", "x", "--dedupe-id", "once")[0]["duplicate"]
        assert int(cluster.json("publish", f"{half}.events.us", "x")[0]["id"], 16) > max(ids)
        cluster.qctl("redrive", f"DLQ.{half}.failing", "--selector", "dead_cause = 'rejected'")
        assert cluster.qctl("recv", f"{half}.failing").stdout == "rejected\n"
        own = cluster.json("--user", half, "user", "list", env={"QCTL_PASSWORD": PASSWORD})
        assert [user["name"] for user in own] == [half]


def assert_1_1_carries_on(cluster, jvm, facts, restored):
    for half in HALVES:
        assert run_jms(jvm, "check", cluster, half, restored) == facts[half]
        watcher = {"QCTL_USER": f"{half}-watcher", "QCTL_PASSWORD": PASSWORD}
        assert cluster.json("peek", f"{half}.jms", env=watcher)
        assert cluster.json("queue", "show", f"{half}.traced", env=watcher)
        for command, queue in ("recv", "jms"), ("peek", "traced"):
            cluster.qctl(command, f"{half}.{queue}", code=1, env=watcher)
        cluster.qctl("redrive", f"DLQ.{half}.mended")
        [mended] = cluster.json("recv", f"{half}.mended")
        assert [each["outcome"] for each in mended["history"]] == [
            "rolled back", "rolled back", "edited"]


@each_release
def test_data_directory_is_read_and_carried_on(make_cluster, jvm, release):
    expected = json.loads((release / "expected.json").read_text())
    cluster = make_cluster(1, start=False, flags=openwire_flags)
    with tarfile.open(release / "data.tar.xz") as archive:
        archive.extractall(cluster.directory)
    assert_holds(cluster.start(), expected["data"])
    for receipt in expected["receipts"]:
        cluster.qctl("ack", receipt)
    if release.name != "1.0.0":
        assert_1_1_carries_on(cluster, jvm, expected["jms"], restored=False)
        for half in HALVES:
            cluster.qctl("replay", f"{half}.traced", "--since", "1970-01-02 00:00")
            assert cluster.qctl("recv", f"{half}.traced", "--all").stdout == (
                "acked\ndiscarded\npurged\n")


@each_release
def test_backup_is_restored(make_cluster, jvm, release):
    expected = json.loads((release / "expected.json").read_text())
    cluster = make_cluster(1, flags=openwire_flags)
    cluster.qctl("restore", release / "backup")
    assert_holds(cluster, expected["backup"])
    if release.name != "1.0.0":
        assert_1_1_carries_on(cluster, jvm, expected["jms"], restored=True)
