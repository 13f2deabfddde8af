"""The compose cluster, under a project name and ports of its own. The tests run in order."""

import contextlib
import json
import os
import re
import subprocess
import types

import pytest

from harness import PATIENCE_S, ROOT, Port, launch, program, run, wait_until
from jms import Jvm, cases_of, url_of
from pods import NAMES, Pods, manifest_object
from test_stomp import Client
from web import Web

BUILD_TIMEOUT_S = 900
IDS = (1, 2, 3)


class Gateways:
    """A container's STOMP, OpenWire and HTTP ports, offered as a Node offers them."""

    def __init__(self):
        self.reserve = {"stomp": Port(), "openwire": Port(), "http": Port()}.get


class Compose:
    def __init__(self, directory):
        self.directory = directory
        self.project = f"raftqtest{os.getpid()}"
        self.ports = {id: Port() for id in IDS}
        self.gateways = {id: Gateways() for id in IDS}
        base = run(ROOT / ".make/base-image.sh", timeout=BUILD_TIMEOUT_S).stdout.strip()
        # Names that Docker does not know go nowhere, and not to the machine's resolver.
        override = directory / "override.yml"
        override.write_text(json.dumps(
            {"services": {f"node{id}": {"dns": ["127.0.0.1"]} for id in IDS}}))
        self.env = {"RAFTQ_BASE": base, "COMPOSE_PROJECT_NAME": self.project,
                    "COMPOSE_FILE": f"docker-compose.yml:{override}",
                    **{f"RAFTQ_PORT{id}": port.number for id, port in self.ports.items()},
                    **{f"RAFTQ_{kind.upper()}_PORT{id}": self.gateways[id].reserve(kind).number
                       for kind in ("stomp", "openwire", "http") for id in IDS}}
        self.containers = {}

    def __call__(self, *arguments):
        return run(ROOT / ".make/compose.sh", *arguments, env=self.env, timeout=BUILD_TIMEOUT_S)

    @contextlib.contextmanager
    def running(self):
        try:
            # One image first, so that the other two come from the cache.
            self("build", "--force-rm", "node1")
            self.up(*IDS)
            yield self
        finally:
            print(self("logs", "--tail", "40").stdout)
            self("down", "--volumes", "--rmi", "local")

    def up(self, *ids):
        self("up", "-d", *[f"node{id}" for id in ids])
        self.find_containers(*ids)

    def find_containers(self, *ids):
        for id in ids:
            self.containers[id] = run(
                "docker", "ps", "-aq", "-f", f"label=com.docker.compose.project={self.project}",
                "-f", f"label=com.docker.compose.service=node{id}").stdout.strip()

    def inspect(self, id):
        return json.loads(run("docker", "inspect", self.containers[id]).stdout)[0]

    def network(self, id):
        """Its name, and the container's address in it."""
        (name, settings), = self.inspect(id)["NetworkSettings"]["Networks"].items()
        return name, settings["IPAddress"]

    def inside(self, id, *command, **options):
        return run("docker", "exec", "-i", self.containers[id], *command, **options)

    def qctl_command(self, *ids):
        """qctl on the host, through these nodes' published ports."""
        return [program("qctl", plain=True), "--timeout", f"{PATIENCE_S}s",
                "-s", ",".join(self.ports[id].address for id in ids)]

    def qctl(self, id, *arguments, **options):
        return run(*self.qctl_command(id), *arguments, **options)

    def status(self, id):
        return self.qctl(id, "--json", "status").rows[0]

    def wait_whole(self):
        """Returns the leader's id, then the followers'."""
        def whole():
            status = self.status(1)
            well = [row for row in status["nodes"] if row["voter"] and row["reachable"]]
            return len(well) == 3 and status["leader"]
        leader = wait_until(whole, "three voters")
        return leader, *[id for id in IDS if id != leader]


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    with Compose(tmp_path_factory.mktemp("compose")).running() as cluster:
        yield cluster


def test_unedited_file_publishes_the_usual_ports_on_loopback():
    text = run(ROOT / ".make/compose.sh", "config").stdout
    published = (ROOT / "docker/docker-compose.yml").read_text().count("PORT")
    assert text.count("127.0.0.1") == published and all(f"{7399 + id}" in text for id in IDS)


def test_containers_are_healthy_and_share_a_secret_without_being_root(compose):
    for id in IDS:
        wait_until(lambda: compose.inspect(id)["State"]["Health"]["Status"] == "healthy", "health")
        assert compose.inside(id, "id", "-u").stdout != "0\n"
    secrets = {compose.inside(id, "cat", "/secret/cluster").stdout for id in IDS}
    assert len(secrets) == 1 and len(secrets.pop()) == 64


def test_the_image_has_the_systems_cas_and_librafts_notice(compose):
    compose.inside(1, "test", "-s", "/etc/ssl/certs/ca-certificates.crt")
    notices = compose.inside(1, "cat", "/usr/share/doc/raftq/copyright").stdout
    assert "contains libraft" in notices and "GNU LESSER GENERAL PUBLIC" in notices


def test_qctl_needs_no_flags_inside_any_container(compose):
    compose.wait_whole()
    for id in IDS:
        compose.inside(id, "qctl", "send", "inside", f"from {id}")
        assert compose.inside(id % 3 + 1, "qctl", "recv", "inside").stdout == f"from {id}\n"


def test_one_followers_port_is_enough_from_the_host(compose):
    _, one, other = compose.wait_whole()
    compose.qctl(one, "send", "outside", "hello")
    assert compose.qctl(other, "recv", "outside").stdout == "hello\n"


def test_probes_metrics_and_console_are_published(compose):
    for id in compose.wait_whole():
        web = Web(compose.gateways[id])
        wait_until(lambda: web.call("GET", "/readyz", status=(200, 503)).status == 200, "readiness")
        assert b"raftq_" in web.call("GET", "/metrics").raw
        assert b"RaftQ" in web.call("GET", "/").raw


def test_the_stories_run_as_java_programs_and_lose_the_leader(compose):
    def replace_leader():
        run("docker", "kill", compose.containers[leader])
        wait_until(lambda: compose.status(followers[0])["leader"] != leader, "another leader")
        run("docker", "start", compose.containers[leader])

    with contextlib.closing(Jvm()) as jvm:
        for story in cases_of("Stories"):
            leader, *followers = compose.wait_whole()
            jvm.run(story, *(url_of(compose.gateways[id]) for id in followers),
                    types.SimpleNamespace(replace_leader=replace_leader))


def test_stomp_and_http_ride_out_the_leaders_death(compose):
    leader, one, other = compose.wait_whole()
    web, client = Web(compose.gateways[one]), Client(compose.gateways[other])
    client.subscribe("/queue/from.http", ack="client-individual")
    web.send("from.http", "before")
    client.send("/queue/from.stomp", "before")
    held_by_stomp, held_by_http = client.receive(), web.receive("from.stomp")
    run("docker", "kill", compose.containers[leader])
    client.settle("ACK", held_by_stomp)
    web.settle(held_by_http, "ack")
    web.send("from.http", "after")
    client.send("/queue/from.stomp", "after")
    assert client.bodies(1) == ["after"]
    assert web.receive("from.stomp")["body"] == "after"
    client.drop()
    run("docker", "start", compose.containers[leader])


def stream_through(compose, follower, queue, fault):
    """Sends through one port, with `fault` in mid-stream. All must arrive once and in order."""
    confirmed, sent = compose.directory / queue, []

    def feed():
        sent.append("".join(f"{len(sent)}.{n}\n" for n in range(500)))
        sender.stdin.write(sent[-1].encode())
        sender.stdin.flush()

    with confirmed.open("wb") as out:
        sender = launch([*compose.qctl_command(follower), "--json", "send", queue, "--lines"],
                        stdin=subprocess.PIPE, stdout=out)
    try:
        wait_until(lambda: feed() or confirmed.stat().st_size, "a confirmation")
        breaking = launch(fault, stdout=subprocess.DEVNULL)
        wait_until(lambda: feed() or breaking.poll() is not None, "the fault")
        feed()
        sender.stdin.close()
        assert (breaking.returncode, sender.wait(2 * PATIENCE_S)) == (0, 0)
    finally:
        sender.kill()
    assert compose.qctl(follower, "recv", queue, "--all").stdout == "".join(sent)


def test_killing_the_leader_under_load_loses_and_repeats_nothing(compose):
    leader, follower, _ = compose.wait_whole()
    stream_through(compose, follower, "killed", ["docker", "kill", compose.containers[leader]])
    run("docker", "start", compose.containers[leader])
    compose.wait_whole()


def test_disconnecting_the_leader_under_load_loses_and_repeats_nothing(compose):
    leader, follower, _ = compose.wait_whole()
    where = [compose.network(leader)[0], compose.containers[leader]]
    stream_through(compose, follower, "cut", ["docker", "network", "disconnect", *where])
    run("docker", "network", "connect", "--alias", f"node{leader}", *where)
    compose.wait_whole()
    # The node counts as reachable before its old connections have timed out. A difference exits 1.
    wait_until(lambda: compose.qctl(follower, "cluster", "check", code=(0, 4)).returncode == 0,
               "all three to answer")


def test_recreated_containers_with_swapped_addresses_keep_their_messages(compose):
    compose.qctl(1, "send", "kept", "still here")
    before = {id: compose.network(id)[1] for id in IDS}
    lowest, *others = sorted(IDS, key=before.get)
    compose("stop")
    assert [compose.inspect(id)["State"]["ExitCode"] for id in IDS] == [0, 0, 0]
    compose("rm", "-f")
    for id in (*others, lowest):
        compose.up(id)
    assert all(compose.network(id)[1] != before[id] for id in IDS)
    compose.wait_whole()
    assert compose.qctl(2, "recv", "kept").stdout == "still here\n"


def test_two_nodes_serve_while_the_thirds_name_does_not_resolve(compose):
    compose("down")
    compose.up(1, 2)
    compose.inside(1, "getent", "hosts", "node3", code=2)
    compose.qctl(1, "send", "without", "two are enough")
    compose.up(3)
    compose.wait_whole()
    assert compose.qctl(3, "recv", "without").stdout == "two are enough\n"


def test_the_manuals_own_container_reaches_the_nodes(compose):
    guide = (ROOT / "docs/guides/containers.md").read_text()
    shop = compose.directory / "shop.yml"
    shop.write_text(re.search("```yaml\n(.*?)```", guide, re.S)[1] + "    dns: [127.0.0.1]\n")
    files = compose.env["COMPOSE_FILE"]
    compose.env["COMPOSE_FILE"] += f":{shop}"
    compose.wait_whole()
    compose("run", "--rm", "--no-deps", "-T", "shop")
    run("docker", "rmi", "--no-prune", f"{compose.project}_shop", f"{compose.project}-shop",
        code=None)
    compose.env["COMPOSE_FILE"] = files
    assert compose.qctl(1, "recv", "greetings").stdout == "hello\n"


def test_a_backup_leaves_a_container_through_stdout(compose):
    compose.qctl(1, "send", "saved", "hello")
    backup = compose.inside(2, "qctl", "backup", "-").raw
    assert b"hello" in backup
    checked = compose.inside(3, "qctl", "backup", "--check", "-", input=backup)
    assert "whole backup" in checked.stdout


def test_one_command_adds_tls_and_another_logins_too(compose):
    def make(target):
        printed = run("make", "-s", "-C", ROOT, target, f"BUILD={compose.directory}",
                      env=compose.env, timeout=BUILD_TIMEOUT_S).stdout
        compose.find_containers(*IDS)
        return printed

    tls = ["--tls-ca", compose.directory / "tls/ca.pem"]
    admin = [*tls, "--user", "admin", "--password-file", compose.directory / "tls/admin.password"]
    assert "is an administrator" in make("up-tls")
    compose.inside(1, "qctl", "send", "secure", "hello")
    assert "only TLS" in compose.qctl(2, "recv", "secure", code=1).stderr
    assert compose.qctl(2, *tls, "recv", "secure").stdout == "hello\n"

    assert "--user admin" in make("up-secure")
    compose.inside(1, "qctl", "send", "secure", "again")
    for id in IDS:
        assert "only TLS" in compose.qctl(id, "recv", "secure", code=1).stderr
        assert "no anonymous" in compose.qctl(id, *tls, "recv", "secure", code=1).stderr
    assert "as it was" in make("up-secure")
    assert compose.qctl(2, *admin, "recv", "secure").stdout == "again\n"
    compose.qctl(3, *admin, "cluster", "check")


def test_the_kubernetes_manifest_founds_a_cluster_and_is_updated_under_load(compose, tmp_path):
    """Plays the StatefulSet's controller too. test_kubernetes.py has the real one."""
    def start(name):
        pods.start({"metadata": {"name": name, "namespace": "default"},
                    "spec": {**spec["template"]["spec"], "subdomain": spec["serviceName"]}})
        pods.wait_for("startupProbe", name)

    spec = manifest_object("StatefulSet", "raftq")["spec"]
    assert (spec["replicas"], spec["podManagementPolicy"]) == (len(NAMES), "Parallel")
    everyone = {id: f"{name}.raftq:7400" for id, name in enumerate(NAMES, 1)}
    with Pods(tmp_path, compose.inspect(1)["Image"]).running() as pods:
        for name in NAMES:
            assert all(pods.passes(each, "livenessProbe") and
                       not pods.passes(each, "readinessProbe") for each in pods.started)
            start(name)
        pods.wait_for("readinessProbe", *NAMES)
        assert pods.voters() == everyone
        with pods.under_load("updated") as wait_flowing:
            for name in reversed(NAMES):
                pods.stop(name)
                if name == "raftq-1":
                    pods.wipe(name)
                wait_flowing()
                start(name)
                pods.wait_for("readinessProbe", name)
                assert pods.voters() == everyone
        pods.clients.qctl("cluster", "check")
