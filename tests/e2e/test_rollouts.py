"""Changing the secret and turning TLS on, node by node, while clients work, and the readiness
that paces such restarts."""

import contextlib
import signal
import socket
import subprocess
import threading
import urllib.request

import pytest

from harness import PATIENCE_S, ROOT, program, run, wait_until
from test_logins import by_protocol
from test_tls import CONNECT, context_for, identity, read_until, trust
from web import Web, with_http

BATCH = 20
TLS_HANDSHAKE = 22


def roll(cluster, flags_of, after_each=lambda node: None):
    """Restarts the nodes one at a time, each with the flags that `flags_of(node)` gives."""
    for node in cluster.nodes:
        node.flags = flags_of(node)
        node.stop()
        node.start()
        cluster.wait_settled()
        after_each(node)


@contextlib.contextmanager
def load(cluster, queue, *flags):
    """One sender and one receiver, which must last without an error and miss nothing."""
    command = [program("qctl", cluster.plain), *flags]
    sender = cluster.spawn("send", queue, "--lines", command=command, stdin=subprocess.PIPE)
    receiver = cluster.spawn("recv", queue, "--follow", command=command)
    sent, done = [], threading.Event()

    def feed():
        while not done.wait(0.02):
            sent.append("".join(f"{len(sent)}.{n}\n" for n in range(BATCH)))
            sender.stdin.write(sent[-1].encode())
            sender.stdin.flush()

    def wait_flowing():
        size = receiver.stdout_path.stat().st_size
        wait_until(lambda: receiver.stdout_path.stat().st_size > size, "more messages")

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        wait_flowing()
        yield wait_flowing
    finally:
        done.set()
        feeder.join()
    sender.stdin.close()
    assert sender.wait(PATIENCE_S) == 0
    wait_until(lambda: receiver.stdout_path.stat().st_size >= len("".join(sent)), "all messages")
    assert receiver.stdout_path.read_text() == "".join(sent)
    assert receiver.poll() is None and receiver.stderr_path.read_text() == ""
    receiver.terminate()
    receiver.wait(PATIENCE_S)


def through(node, *arguments, **options):
    """qctl with only these flags. By this name a follower relays it to the leader."""
    return run(program("qctl", node.cluster.plain), "-s", f"localhost:{node.port}",
               "--timeout", f"{PATIENCE_S}s", *arguments, **options)


def reported(cluster, field):
    return [row.get(field) for row in cluster.json("status")[0]["nodes"]]


@pytest.fixture
def secrets(tmp_path):
    for name in ("old", "new", "other"):
        (tmp_path / name).write_text(f"the {name} secret of this cluster\n")
    return tmp_path / "old", tmp_path / "new", tmp_path / "other"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certificates")
    run(ROOT / "docker/make-certificates.sh", directory)
    return directory


def test_the_secret_changes_under_load(make_cluster, secrets, tmp_path):
    old, new, other = secrets

    def having(first, *second):
        return lambda node: ["--anonymous=false", "--secret-file", first,
                             *(["--second-secret-file", *second] if second else [])]

    def admitting(*good):
        def check(_):
            wait_flowing()
            for node in cluster.nodes:
                for secret in good:
                    through(node, "--secret-file", secret, "queue", "list")
        return check

    def assert_refused(*flags):
        for node in cluster.nodes:
            assert "secret" in through(node, *flags, "queue", "list", code=1).stderr

    cluster = make_cluster(flags=having(old), qctl_flags=["--secret-file", old])
    (tmp_path / "password").write_text("the shop's password\n")
    cluster.qctl("user", "add", "shop", input=(tmp_path / "password").read_text())
    cluster.qctl("user", "grant", "shop", "admin", ">")
    with load(cluster, "orders", "--user", "shop", "--password-file",
              tmp_path / "password") as wait_flowing:
        roll(cluster, having(old, new), admitting(old))
        cluster.qctl_flags = ["--secret-file", new]
        assert reported(cluster, "second_secret") == [True] * 3
        assert "node 2 accepts a second secret" in cluster.qctl("status").stdout
        assert all("a second secret also admits" in node.log for node in cluster.nodes)
        assert_refused("--secret-file", other)
        assert_refused()
        with load(cluster, "audits", "--secret-file", new):
            roll(cluster, having(new, old), admitting(old, new))
            roll(cluster, having(new), admitting(new))
    assert reported(cluster, "second_secret") == [None] * 3
    assert_refused("--secret-file", old)
    assert not any("different secrets" in node.log for node in cluster.nodes)
    cluster.qctl("cluster", "check")

    late = cluster.followers()[0]
    late.stop()
    late.flags = having(old)(late)
    late.start()
    late.wait_log("different secrets")
    assert reported(cluster, "reachable").count(True) == 2


def test_between_two_rounds_a_failed_login_still_counts_against_its_own_host(make_cluster, secrets):
    old, new, _ = secrets
    cluster = make_cluster(2, qctl_flags=["--secret-file", new], flags=lambda node: [
        "--anonymous=false", "--secret-file", (old, new)[node.id - 1],
        "--second-secret-file", (new, old)[node.id - 1]])
    wait_until(lambda: cluster.status()["cluster_version"] != "1.0.0", "the cluster's version")
    assert "password is wrong" in by_protocol(cluster.followers()[0], "127.0.0.2", "a guess")
    cluster.leader().wait_log("a login failed: .*from 127.0.0.2")


def test_sighup_says_that_a_changed_secret_is_not_read(make_cluster, secrets):
    old, new, _ = secrets
    node = make_cluster(1, flags=["--secret-file", old]).node(1)
    old.write_text(new.read_text())
    node.process.send_signal(signal.SIGHUP)
    node.wait_log("takes effect only at a start")


def stomp_answer(node, context=None):
    connection = socket.create_connection(("127.0.0.1", node.reserve("stomp").number), PATIENCE_S)
    if context:
        connection = context.wrap_socket(connection, server_hostname="localhost")
    with connection:
        connection.sendall(CONNECT)
        return read_until(connection, b"\0").split()[0]


def metrics(node, context=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}),
                                         urllib.request.HTTPSHandler(context=context))
    url = f"{'https' if context else 'http'}://{node.reserve('http').address}/metrics"
    with opener.open(url, timeout=PATIENCE_S) as response:
        return response.read().decode()


def test_tls_is_turned_on_under_load(make_cluster, certificates):
    context = context_for(certificates)

    def gateways(node):
        return ["--http", node.reserve("http").address, "--stomp", node.reserve("stomp").address]

    def in_mode(mode):
        return lambda node: [*gateways(node), *identity(certificates, f"node{node.id}"),
                             *trust(certificates), "--tls-mode", mode]

    def admits_both(node):
        wait_flowing()
        for each, flags in [(None, []), (context, trust(certificates))]:
            through(node, *flags, "queue", "list")
            assert stomp_answer(node, each) == b"CONNECTED"
            assert f'raftq_member_checks_relaxed{{member="{node.id}"}} 1' in metrics(node, each)

    def admits_only_tls(node):
        wait_flowing()
        through(node, *trust(certificates), "queue", "list")
        assert "only TLS" in through(node, "queue", "list", code=1).stderr
        assert (stomp_answer(node), stomp_answer(node, context)) == (b"ERROR", b"CONNECTED")
        assert f'raftq_member_checks_relaxed{{member="{node.id}"}} 0' in metrics(node, context)
        with pytest.raises(urllib.error.HTTPError):
            metrics(node)

    cluster = make_cluster(flags=gateways)
    with contextlib.ExitStack() as later:
        with load(cluster, "plain") as wait_flowing:
            roll(cluster, in_mode("accept"), admits_both)
            assert reported(cluster, "tls_mode") == ["accept"] * 3
            roll(cluster, in_mode("dial"), admits_both)
            assert "node 3 admits callers without TLS" in cluster.qctl("status").stdout
            for node in cluster.nodes:
                assert "go on to --tls-mode require" in node.log
                assert "a caller from 127.0.0.1 has no TLS" in node.log
            cluster.qctl_flags = trust(certificates)
            wait_flowing = later.enter_context(load(cluster, "secure", *trust(certificates)))
        roll(cluster, in_mode("require"), admits_only_tls)
    assert reported(cluster, "tls_mode") == [None] * 3
    cluster.qctl("cluster", "check")


def test_a_node_that_dials_with_tls_never_falls_back(make_cluster, certificates):
    cluster = make_cluster(2, start=False)
    node = cluster.node(1)
    node.flags = [*identity(certificates, "node1"), *trust(certificates), "--tls-mode", "dial"]
    with socket.create_server(("127.0.0.1", cluster.node(2).port)) as plain_peer:
        plain_peer.settimeout(PATIENCE_S)
        node.start()
        for _ in range(3):
            with plain_peer.accept()[0] as connection:
                assert connection.recv(4096)[0] == TLS_HANDSHAKE
                connection.sendall(b"no TLS here")


@pytest.mark.parametrize("wiped", [False, True], ids=["behind", "empty"])
def test_a_node_is_ready_only_once_it_votes_and_has_caught_up(make_cluster, wiped):
    cluster = make_cluster(flags=with_http)
    node = cluster.followers()[0]
    node.wipe() if wiped else node.kill()
    cluster.qctl("send", "backlog", "--lines", input=("x" * 100000 + "\n") * 300)
    cluster.qctl("send", "backlog", "the last")
    node.start()
    node.wait_log("(?s)(serving HTTP.*){2}")
    web = Web(node)
    wait_until(lambda: web.call("GET", "/readyz", status=(200, 503)).status == 200, "readiness")
    own = metrics(node)
    assert 'raftq_queue_sent_total{queue="backlog"} 301' in own
    assert reported(cluster, "voter") == reported(cluster, "reachable") == [True] * 3


@pytest.mark.parametrize("flags, complaint", [
    ("--second-secret-file new", "give --secret-file too"),
    ("--secret-file old --second-secret-file old", "the same secret"),
    ("--secret-file old --second-secret-file missing", "missing"),
    ("--tls-mode require", "give --tls-cert"),
    ("--tls-cert a --tls-mode prefer", "accept, dial and require"),
    ("--tls-cert a --tls-ca b --tls-client-certs --tls-mode dial", "only with --tls-mode require"),
])
def test_settings_that_would_check_less_than_they_say_are_refused(secrets, flags, complaint):
    refused = run(program("qnode"), *flags.split(), cwd=secrets[0].parent, code=2)
    assert complaint in refused.stderr
