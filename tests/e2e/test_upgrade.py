"""Clusters that mix 1.0.0, built from this repository's history, with the present code."""

import pytest

from changed_rules import assert_follows
from frames import ADMIN, CONSUME, SEND, SETTLE, Session, sized, varint, verb
from harness import BUILD, ROOT, SMALL, program, run, wait_until
from jms import openwire_flags
from order_flows import Commands, Http, Orders, Stomp, Stream, Transactions
from record_golden import contents, use_every_feature
from test_disk import bodies, files_of, send
from test_jms import greeting, login, until_closed
from test_stomp import Client, stomp_flags
from usage import Transactor
from web import Web, with_http

RELEASE = BUILD / "release-1.0.0"
OLD_QNODE, OLD_QCTL = RELEASE / "build/bin/qnode", RELEASE / "build/bin/qctl"
OLD, NEW = "1.0.0", "1.1.0"


@pytest.fixture(scope="module", autouse=True)
def release():
    build = BUILD.relative_to(ROOT)
    run("make", f"BUILD={build}", build / RELEASE.name / "built", cwd=ROOT, timeout=600)
    assert run(OLD_QNODE, "--version").stdout.split()[1] == OLD


@pytest.fixture
def make_mixed(make_cluster):
    """make_mixed(OLD, NEW, ...) starts a node of each release named."""
    def make(*releases, sizes=SMALL):
        cluster = make_cluster(len(releases), start=False,
                               flags=lambda node: [*sizes, *stomp_flags(node), *with_http(node)])
        for node, release in zip(cluster.nodes, releases):
            install(node, release)
        return cluster.start()
    return make


def install(node, release):
    node.program = OLD_QNODE if release == OLD else None


def replace(node, release):
    node.stop()
    install(node, release)
    node.cluster.start()


def lead(node):
    node.cluster.qctl("cluster", "transfer", node.id)


def wait_raised(cluster):
    wait_until(lambda: (cluster.status() or {}).get("cluster_version") == NEW, "version 1.1.0")
    for node in cluster.nodes:
        node.wait_log(f"the cluster's version is now {NEW}")


def compile_as_in_1_0(source, directory, library=RELEASE / "build/lib"):
    executable = directory / source.rpartition("/")[2].removesuffix(".c")
    run("cc", f"-I{RELEASE}/client", RELEASE / source, "-o", executable, f"-L{RELEASE}/build/lib",
        "-lqclient", f"-Wl,-rpath,{library}")
    return executable


def test_orders_flow_through_a_rolling_upgrade(make_mixed, tmp_path):
    cluster = make_mixed(OLD, OLD, OLD)
    first, second, third = cluster.nodes
    cluster.qctl("policy", "set", ">", "retry-delay=0s")
    qctl = program("qctl", plain=True)
    orders = Orders([
        Stream(cluster, "old-to-new", OLD_QCTL, qctl),
        Stream(cluster, "new-to-old", qctl, OLD_QCTL),
        Transactions(cluster, "old-library", compile_as_in_1_0("tests/e2e/transact.c", tmp_path)),
        Transactions(cluster, "new-library", BUILD / "asan/e2e/transact"),
        Commands(cluster, "old-qctl", OLD_QCTL), Commands(cluster, "new-qctl", qctl),
        Stomp(cluster, "stomp"), Http(cluster, "http")], gateway=third)

    def go_on():
        orders.wait_round()
        cluster.qctl("cluster", "check")

    with orders.flowing():
        lead(first)
        go_on()
        # An old leader stops, an old follower, and then the last old node as the leader.
        for node, gateway in ((first, first), (second, third)):
            replace(node, NEW)
            orders.gateway = gateway
            for leader in (node, third):
                lead(leader)
                go_on()
        orders.gateway = second
        go_on()
        replace(third, NEW)
        wait_raised(cluster)
        go_on()
    assert cluster.json("queue", "list", "DLQ.>") == []


def check_with_refusals_kept(cluster):
    """A session keeps the text of its refusals, so both releases must word them alike."""
    cluster.qctl("policy", "set", "closed", "auto-create=false")
    cluster.qctl("policy", "set", "full", "max-length=0")
    requests = [
        (SEND, sized("closed") + b"\1\0"), (SEND, sized("full") + b"\1\0"),
        (SETTLE, b"\1" + varint(1) + varint(1) + b"\0"),
        (CONSUME, b"\1\0\1\0" + sized("closed") + sized("")),
        *((ADMIN, verb("policy.set", pattern="a", **{key: value})) for key, value in [
            ("max-delivery", "3"), ("max-hold", "1s"), ("lease", "5"), ("max-bytes", "1x"),
            ("retry-jitter", "2"), ("auto-create", "perhaps"), ("dead-letter", "a..b")]),
        (ADMIN, verb("policy.unset", pattern="unset")),
        (ADMIN, verb("policy.unset", pattern="full", key="max-hold")),
        (ADMIN, verb("queue.pause", queue="missing")),
        (ADMIN, verb("queue.delete", queue="missing")),
        (ADMIN, verb("unsubscribe", topic="a", queue="missing")),
        (ADMIN, verb("user.remove", user="nobody")), (ADMIN, verb("restore", finish="true"))]
    with Session(cluster.leader()) as session:
        for lacking, request in enumerate(requests):
            session.connection.sendall(session.request(*request, lacking=lacking))
            assert session.answer()[0] != 0, request
        cluster.qctl("cluster", "check")


def test_a_mixed_cluster_keeps_the_old_rules_under_either_leader_until_the_last_node(make_mixed):
    cluster = make_mixed(OLD, NEW, NEW)
    old, new, _ = cluster.nodes
    for leader in (old, new):
        lead(leader)
        assert_follows(cluster, OLD, f"led-by-{leader.id}")
        check_with_refusals_kept(cluster)

    status = cluster.status()
    assert status["cluster_version"] == OLD
    assert [row["version"] for row in status["nodes"]] == [OLD, NEW, NEW]
    assert all(version in cluster.qctl("status").stdout for version in (OLD, NEW))
    newer = {"max-hold": ["policy", "set", "jobs", "max-hold=1h"],
             "quote": ["subscribe", "events", "jobs", "--selector", "\"trace-id\" = 'a'"]}
    for feature, command in newer.items():
        refusal = cluster.qctl(*command, code=1).stderr
        assert feature in refusal and NEW in refusal
    with Transactor(cluster) as client:
        assert client.step("keep", "jobs") == "refused"
    assert f"keeping leases needs every node to run {NEW}" in client.process.stderr_path.read_text()

    replace(old, NEW)
    wait_raised(cluster)
    assert [row["version"] for row in cluster.status()["nodes"]] == [NEW] * 3
    for command in newer.values():
        cluster.qctl(*command)
    assert_follows(cluster, NEW, "raised")
    cluster.qctl("cluster", "check")


def test_snapshots_travel_both_ways_and_a_node_can_go_back_until_the_raise(make_mixed):
    cluster = make_mixed(OLD, NEW, OLD)
    first, second, third = cluster.nodes
    sent = []
    for sender, receiver in ((first, second), (second, first)):
        lead(sender)
        receiver.stop()
        use_every_feature(cluster, f"from{sender.id}")
        for _ in range(12):
            sent += bodies(100, seed=len(sent))
            send(cluster, "kept", sent[-100:])
        logged = len(receiver.log)
        cluster.start()
        assert "installed a snapshot" in receiver.log[logged:]
        cluster.qctl("cluster", "check")
    replace(second, OLD)
    lead(second)
    cluster.qctl("cluster", "check")
    assert [row["body"].encode() for row in cluster.json("peek", "kept", "--all")] == sent

    for node in cluster.nodes:
        replace(node, NEW)
    wait_raised(cluster)
    third.stop()
    before = files_of(third)
    install(third, OLD)
    third.start(wait=False)
    assert third.wait_exit() == 1
    assert "newer" in third.log.splitlines()[-1]
    assert files_of(third) == before

    kept = third.data.rename(cluster.directory / "kept")
    third.start()
    third.wait_log(f"node 3 runs RaftQ {OLD}, but the cluster has been upgraded")
    third.wipe()
    kept.rename(third.data)
    install(third, NEW)
    cluster.start()
    cluster.qctl("cluster", "check")


def test_a_log_and_a_backup_of_1_0_open_whole(make_mixed, make_cluster, tmp_path):
    cluster = make_mixed(OLD, sizes=[])
    assert_follows(cluster, OLD, "before")
    use_every_feature(cluster, "all")
    run(OLD_QCTL, "backup", tmp_path / "backup", env=cluster.client_env())
    expected = lasting_contents(cluster)
    assert cluster.status()["snapshot_index"] <= 1
    cluster.kill()
    install(cluster.node(1), NEW)
    wait_raised(cluster.start())
    assert lasting_contents(cluster) == expected

    old, new = make_mixed(OLD), make_mixed(NEW)
    for target in (old, new):
        target.qctl("restore", tmp_path / "backup")
    assert lasting_contents(new) == lasting_contents(old)
    assert new.queue("all.kinds")["ready"] == 5


def lasting_contents(cluster):
    """Without the fields that 1.1.0 added."""
    added = ("retained", "retained_bytes", "retained_evicted")
    return {name: [{key: value for key, value in row.items() if key not in added}
                   for row in rows] for name, rows in contents(cluster).items()}


@pytest.mark.parametrize("library", [RELEASE / "build/lib", BUILD / "lib"], ids=["old", "new"])
def test_programs_built_for_1_0_work_with_either_library(make_mixed, tmp_path, library):
    cluster = make_mixed(NEW)
    wait_raised(cluster)
    for example in ("send", "receive", "poison_message", "nothing_is_lost", "virtual_topic",
                    "redelivery_policy", "duplicate_detection"):
        assert run(compile_as_in_1_0(f"client/examples/{example}.c", tmp_path, library),
                   cluster.servers).stdout

    # This message has all that 1.1.0 adds to one: untyped properties, and an uncounted delivery.
    Web(cluster.node(1)).send("input", "order", **{"property.amount": 5})
    cluster.qctl("policy", "set", "full", "max-length=0")
    transact = compile_as_in_1_0("tests/e2e/transact.c", tmp_path, library)
    with Transactor(cluster, transact) as client:
        for target, outcome in (("full", "refused"), ("output", True)):
            order = client.receive("input")
            assert (order["deliveries"], order["properties"]["amount"]) == (1, "5")
            client.send(target, order["body"])
            assert client.step("commit") == outcome
    assert cluster.queue("input")["acked"] == cluster.queue("output")["ready"] == 1


def test_logins_work_through_every_node_and_the_old_administrators_ends_with_the_raise(
        make_cluster, tmp_path):
    (tmp_path / "secret").write_text("the secret of this cluster")
    secret = ["--secret-file", tmp_path / "secret"]
    cluster = make_cluster(start=False, qctl_flags=secret, flags=lambda node: [
        *secret, "--anonymous=false", *with_http(node)])
    old = cluster.node(1)
    install(old, OLD)
    cluster.start().qctl("user", "add", "shop", input="sesame\n")
    user = {"QCTL_USER": "shop", "QCTL_PASSWORD": "sesame"}
    for leader in old, cluster.node(2):
        lead(leader)
        for node in cluster.nodes:
            for qctl in OLD_QCTL, program("qctl"):
                run(qctl, "-s", node.address, *secret, "user", "list")
                run(qctl, "-s", node.address, "status", env=user)
            Web(node, {"Authorization": "Basic c2hvcDpzZXNhbWU="}).call("GET", "/metrics")
    replace(old, NEW)
    wait_raised(cluster)
    for node in cluster.nodes:
        refused = run(OLD_QCTL, "-s", node.address, *secret, "user", "list", code=1)
        assert "upgrade qctl or libqclient" in refused.stderr
        run(OLD_QCTL, "-s", node.address, "status", env=user)


def test_openwire_is_refused_by_name_until_every_node_is_upgraded(make_mixed):
    node = make_mixed(OLD, NEW, NEW).node(2)
    node.flags += openwire_flags(node)
    replace(node, NEW)
    assert b"OpenWire needs every node to run 1.1.0" in until_closed(node, greeting() + login("a"))


def test_closing_a_group_over_stomp_is_refused_by_name_until_then(make_mixed):
    node = make_mixed(OLD, NEW, NEW).node(2)
    closing = {"destination": "/queue/a", "JMSXGroupID": "g", "JMSXGroupSeq": -1}
    assert "JMSXGroupSeq needs every node to run 1.1.0" in str(Client(node).ask("SEND", closing))
