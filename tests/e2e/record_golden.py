"""Records what a release must stay able to read, in golden/VERSION/. `make golden` runs this; do
that once for each release, and keep the folders of the earlier ones. The folder's dialogue.txt is
written by hand, and only checked here."""

import contextlib
import json
import os
import re
import sys
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace

from dialogue import hold_dialogue
from harness import BUILD, Cluster, program, run, wait_until
from jms import Jvm, openwire_flags, url_of

GOLDEN = Path(__file__).parent / "golden"
# Longer than these files will be in use, so that nothing in them comes due.
FOREVER = "30000d"
PASSWORD = "pinned"
HALVES = ("snapshot", "log")
TINY = ["--segment-size", "64KiB", "--snapshot-size", "16KiB", "--trailing-size", "16KiB"]
MOVING = ("oldest_age_ms", "oldest_held_ms", "dedupe_covers_ms", "until_ms", "until")


def exported_symbols():
    listed = run("nm", "-D", "--defined-only", BUILD / "lib/libqclient.so").stdout
    return sorted(re.findall(r"\w+@@\S+", listed))


def lasting(rows):
    return [{key: value for key, value in row.items() if key not in MOVING} for row in rows]


def contents(cluster):
    """All that the qctl of 1.0.0 can show of the state, less what changes by itself."""
    queues = cluster.json("queue", "list")
    shown = {"queues": queues, "subscriptions": cluster.json("subscriptions"),
             "policies": cluster.json("policy", "list"), "users": cluster.json("user", "list"),
             **{row["name"]: cluster.json("peek", row["name"], "--all") for row in queues}}
    return {name: lasting(rows) for name, rows in shown.items()}


def contents_of_1_1(cluster):
    return {**contents(cluster), "prepared": cluster.json("xa", "list"),
            "retained": lasting(row for row in cluster.json("find", "--selector", "TRUE")
                                if row.get("retained"))}


def send_of_every_kind(cluster, queue):
    cluster.qctl("send", queue, "all headers", "-p", "text=é", "-p", "whole:=-7", "-p", "real:=2.5",
                 "-p", "truth:=true", "--correlation-id", "c", "--reply-to", "replies",
                 "--type", "t", "--content-type", "text/plain", "--priority", "9",
                 "--dedupe-id", "once", "--ttl", FOREVER, "--non-persistent")
    cluster.qctl("send", queue, "later", "--delay", FOREVER)
    cluster.qctl("send", queue, input=bytes(range(256)))
    cluster.qctl("send", queue, "compressible " * 100)
    cluster.qctl("send", queue, "--lines", "--atomic", "--group", "g", input="first\nsecond\n")


def fail_in_every_way(cluster, queue):
    cluster.qctl("policy", "set", queue, "max-deliveries=2", "retry-delay=0s")
    cluster.qctl("send", queue, "--lines", input="acked\nexhausted\nrejected\nretried\n")
    cluster.qctl("recv", queue)
    for reason in ("first try", "second try"):
        cluster.qctl("recv", queue, "--rollback", "--reason", reason)
    cluster.qctl("redrive", f"DLQ.{queue}", "--to", f"{queue}.redriven")
    cluster.qctl("recv", queue, "--reject", "--reason", "unreadable")
    cluster.qctl("recv", queue, "--rollback", "--reason", "busy", "--delay", FOREVER)
    cluster.qctl("send", queue, "--lines", "--ttl", "1ms", input="expired\n")
    wait_until(lambda: cluster.queue(f"DLQ.{queue}")["ready"] == 2, "the expiry")


def use_every_feature(cluster, half):
    """Returns the receipt of a message that it leaves held."""
    cluster.qctl("policy", "set", f"{half}.>", f"lease={FOREVER}", "retry-multiplier=2",
                 "retry-jitter=0.15", "dedupe-size=50", "max-length=1000", "max-bytes=1MiB")
    cluster.qctl("policy", "unset", f"{half}.>", "max-length")
    send_of_every_kind(cluster, f"{half}.kinds")
    fail_in_every_way(cluster, f"{half}.failing")
    for queue in ("all", "paid", "left", "purged", "deleted"):
        selector = ["--selector", "JMSType = 'paid'"] if queue == "paid" else []
        cluster.qctl("subscribe", f"{half}.events.*", f"{half}.{queue}", *selector)
    cluster.qctl("unsubscribe", f"{half}.events.*", f"{half}.left")
    for kind in ("paid", "packed"):
        cluster.qctl("publish", f"{half}.events.eu", kind, "--type", kind)
    cluster.qctl("queue", "purge", f"{half}.purged", "--force")
    cluster.qctl("queue", "delete", f"{half}.deleted", "--force")
    cluster.qctl("queue", "pause", f"{half}.paid")
    cluster.qctl("queue", "create", f"Consumer.audit.VirtualTopic.{half}")
    for user in (half, "removed"):
        cluster.qctl("user", "add", user, input="first")
    cluster.qctl("user", "remove", "removed")
    cluster.qctl("user", "passwd", half, input=PASSWORD)
    cluster.qctl("user", "grant", half, "send,receive,admin", f"{half}.>")
    cluster.qctl("user", "revoke", half, "admin", f"{half}.>")
    return cluster.json("recv", f"{half}.all", "--hold")[0]["receipt"]


def run_jms(jvm, step, cluster, half, restored=False):
    """Runs a step of jms/Golden.java, and returns what it saw of the JMS messages."""
    facts, url = [], url_of(cluster.node(1))
    jvm.run(f"Golden {step}", url, url, SimpleNamespace(
        half=lambda: half, facts=facts.append, restored=lambda: restored,
        qctl=lambda *words: cluster.qctl("--json", *words).stdout))
    return facts[0]


def retain_and_mend(cluster, half):
    traced, mended = f"{half}.traced", f"{half}.mended"
    cluster.qctl("policy", "set", traced, f"retain={FOREVER}", "dead-letter=discard",
                 f"max-hold={FOREVER}", "retry-in-cluster=true")
    cluster.qctl("send", traced, "--lines", input="acked\ndiscarded\npurged\n")
    cluster.qctl("recv", traced)
    cluster.qctl("recv", traced, "--reject", "--reason", "unwanted")
    cluster.qctl("queue", "purge", traced, "--force")

    cluster.qctl("policy", "set", mended, "max-deliveries=2", "retry-delay=0s")
    cluster.qctl("send", f"{half}.misplaced", "--jsonl",
                 input='{"body": "Londn", "properties": {"amount": "12"}, "untyped": ["amount"]}')
    cluster.qctl("move", f"{half}.misplaced", mended)
    for order in (17, 18):
        [row] = cluster.json("recv", mended, "--rollback", "--reason", f"no city in order {order}")
    cluster.qctl("edit", f"DLQ.{mended}", "--id", row["id"], "London")


def use_features_of_1_1(cluster, jvm, half):
    """Returns what a JMS program sees of its messages."""
    retain_and_mend(cluster, half)
    # These acks arrive together, and so are logged as one record.
    cluster.qctl("send", f"{half}.run", "--lines", "--atomic", input="x\n" * 12)
    cluster.qctl("recv", f"{half}.run", "-n", 10)
    cluster.qctl("user", "add", f"{half}-watcher", input=PASSWORD)
    cluster.qctl("user", "grant", f"{half}-watcher", "monitor", ">")
    cluster.qctl("user", "grant", f"{half}-watcher", "browse", f"{half}.jms")
    return run_jms(jvm, "record", cluster, half)


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def single_node():
    return contextlib.closing(Cluster(tempfile.mkdtemp(), 1, qctl_flags=["--name", "pin"],
                                      plain=True))


def record(folder, source, restored, jvm):
    node = source.node(1)
    node.flags = [*TINY, *openwire_flags(node)]
    receipts = [use_every_feature(source.start(), HALVES[0])]
    jms = {HALVES[0]: use_features_of_1_1(source, jvm, HALVES[0])}
    index = source.status()["applied_index"]
    wait_until(lambda: source.qctl("send", "filler", os.urandom(2000).hex())
               and source.qctl("recv", "filler") and source.status()["snapshot_index"] > index
               and list(node.data.glob("pack-*")), "a snapshot and a pack")
    # With the default sizes there is no further snapshot, so the second half stays in the log.
    node.stop()
    node.flags = openwire_flags(node)
    receipts.append(use_every_feature(source.start(), HALVES[1]))
    jms[HALVES[1]] = use_features_of_1_1(source, jvm, HALVES[1])
    source.qctl("backup", folder / "backup")
    restored.start().qctl("restore", folder / "backup")
    expected = {"receipts": receipts, "jms": jms, "data": contents_of_1_1(source),
                "backup": contents_of_1_1(restored)}
    node.stop()
    with tarfile.open(folder / "data.tar.xz", "w:xz") as archive:
        archive.add(node.data, node.data.name, filter=anonymous)
    (folder / "expected.json").write_text(json.dumps(expected, sort_keys=True) + "\n")
    (folder / "symbols.txt").write_text("\n".join(exported_symbols()) + "\n")


def main():
    release = GOLDEN / run(program("qnode", plain=True), "--version").stdout.split()[1]
    if not (release / "dialogue.txt").exists():
        sys.exit(f"First write {release}/dialogue.txt, with what this release adds to the protocol")
    with single_node() as cluster:
        hold_dialogue(cluster.start().node(1), release / "dialogue.txt")
    with single_node() as source, single_node() as restored, contextlib.closing(Jvm()) as jvm:
        record(release, source, restored, jvm)


if __name__ == "__main__":
    main()
