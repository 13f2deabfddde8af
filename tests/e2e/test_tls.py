"""TLS on every port: what is verified, what a mismatch says, and reloading."""

import base64
import contextlib
import http.client
import random
import shutil
import signal
import socket
import ssl

import pytest

from harness import PATIENCE_S, ROOT, program, run, wait_until

MAKE_CERTIFICATES = ROOT / "docker/make-certificates.sh"
CONNECT = b"CONNECT\naccept-version:1.2\nhost:x\n\n\0"


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ours")
    run(MAKE_CERTIFICATES, directory)
    return directory


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """Certificates of another CA."""
    directory = tmp_path_factory.mktemp("theirs")
    run(MAKE_CERTIFICATES, directory)
    return directory


def identity(directory, name):
    return ["--tls-cert", directory / f"{name}.pem", "--tls-key", directory / f"{name}.key"]


def trust(directory):
    return ["--tls-ca", directory / "ca.pem"]


def node_flags(directory, *more):
    return lambda node: [*identity(directory, f"node{node.id}"), *trust(directory), *more,
                         "--http", node.reserve("http").address,
                         "--stomp", node.reserve("stomp").address]


def qctl(servers, *arguments, **options):
    """With no TLS flags but those given."""
    return run(program("qctl"), "-s", servers, "--timeout", f"{PATIENCE_S}s", *arguments, **options)


def context_for(directory):
    return ssl.create_default_context(cafile=directory / "ca.pem")


def connect(node, purpose):
    return socket.create_connection(("127.0.0.1", node.reserve(purpose).number), PATIENCE_S)


def https(node, context):
    return http.client.HTTPSConnection("localhost", node.reserve("http").number,
                                       timeout=PATIENCE_S, context=context)


def read_until(connection, end):
    data = b""
    while end not in data:
        data += (more := connection.recv(65536))
        assert more, data
    return data


@pytest.fixture(scope="module")
def secure(make_shared_cluster, ours):
    return make_shared_cluster(flags=node_flags(ours), qctl_flags=trust(ours))


def test_large_message_passes_through_a_relay_and_all_peers(secure, queue):
    body = random.Random(1).randbytes(16 << 20)
    relay = f"localhost:{secure.followers()[0].port}"
    secure.qctl("send", queue, input=body, servers=relay)
    assert secure.qctl("recv", queue, "--raw", servers=relay).raw == body
    secure.qctl("cluster", "check")


def test_stream_survives_the_leader_and_a_node_catches_up(make_cluster, ours):
    cluster = make_cluster(flags=node_flags(ours), qctl_flags=trust(ours))
    lines = "".join(f"{n}\n" for n in range(5000))
    cluster.qctl("send", "q", "--lines", input=lines)
    cluster.kill_leader()
    assert cluster.qctl("recv", "q", "--all").stdout == lines
    cluster.start()


def test_https_carries_large_bodies_both_ways_on_one_connection(secure, ours, queue):
    connection = https(secure.followers()[0], context_for(ours))
    body = b"0123456789abcdef" * 300_000
    connection.request("POST", f"/v1/queues/{queue}/messages", body)
    response = connection.getresponse()
    assert response.status < 300, response.read()
    response.read()
    connection.request("GET", f"/v1/queues/{queue}/messages")
    assert body in connection.getresponse().read()
    connection.request("GET", "/metrics")
    assert queue.encode() in connection.getresponse().read()
    connection.close()


def test_stomp_sends_over_tls(secure, ours, queue):
    plain = connect(secure.followers()[0], "stomp")
    with context_for(ours).wrap_socket(plain, server_hostname="localhost") as connection:
        send = f"SEND\ndestination:/queue/{queue}\nreceipt:1\n\nhi\0"
        connection.sendall(CONNECT + send.encode())
        read_until(connection, b"RECEIPT")
    assert secure.qctl("recv", queue).stdout == "hi\n"


def test_plain_callers_are_told_in_their_own_protocol(secure):
    assert "only TLS" in qctl(secure.servers, "send", "q", "x", code=1).stderr
    for purpose, hello, answer in [("stomp", CONNECT, b"ERROR\n"),
                                   ("http", b"GET / HTTP/1.1\r\n\r\n", b"HTTP/1.1 400")]:
        with connect(secure.node(1), purpose) as connection:
            connection.sendall(hello)
            assert read_until(connection, b"only TLS").startswith(answer)


def test_tls_client_is_told_that_a_node_is_plain(single, ours):
    assert "does not speak TLS" in qctl(single.servers, *trust(ours), "peek", "q", code=1).stderr


def test_client_refuses_a_certificate_of_an_unknown_ca(secure, theirs):
    for flags in (trust(theirs), ["--tls"]):
        assert "not trusted" in qctl(secure.servers, *flags, "send", "q", "x", code=1).stderr


def test_name_is_verified_but_gateways_reach_their_own_node_by_any(make_cluster, ours):
    cluster = make_cluster(1, start=False, flags=node_flags(ours))
    node = cluster.node(1)
    # The resolver takes this for 127.0.0.1, and no certificate names it.
    node.address = f"127.1:{node.port}"
    node.start()
    assert "another name" in qctl(node.address, *trust(ours), "peek", "q", code=1).stderr
    connection = https(node, context_for(ours))
    connection.request("POST", "/v1/queues/q/messages", b"hi")
    assert connection.getresponse().status < 300
    connection.close()


def test_peer_of_another_ca_is_kept_out(make_cluster, ours, theirs):
    cluster = make_cluster(2, start=False, flags=node_flags(ours, "--tls-client-certs"))
    cluster.node(2).flags = [*identity(theirs, "node2"), *trust(ours)]
    for node in cluster.nodes:
        node.start()
    cluster.node(1).wait_log("no TLS connection with .*: its certificate is not trusted")
    assert "connected to node" not in cluster.node(1).log


def test_client_certificates_can_be_demanded(make_cluster, ours, theirs):
    cluster = make_cluster(flags=node_flags(ours, "--tls-client-certs"),
                           qctl_flags=[*trust(ours), *identity(ours, "client")])
    send = [cluster.servers, *trust(ours), "send", "q", "x"]
    assert "demands a client certificate" in qctl(*send, code=1).stderr
    assert "refused the TLS" in qctl(*send, *identity(theirs, "client"), code=1).stderr
    with pytest.raises(OSError):
        connection = https(cluster.node(1), context_for(ours))
        connection.request("GET", "/healthz")
        connection.getresponse()
    cluster.followers()[0].qctl("send", "q", "x")
    assert cluster.queue("q")["ready"] == 1


def test_logins_and_rights_hold_beneath_tls_through_a_failover(make_cluster, ours, tmp_path):
    (tmp_path / "secret").write_text("the secret of this cluster")
    secret = ["--secret-file", tmp_path / "secret"]
    tls = [*trust(ours), *identity(ours, "client")]
    cluster = make_cluster(qctl_flags=[*tls, *secret], flags=node_flags(
        ours, *secret, "--anonymous=false", "--tls-client-certs"))
    cluster.qctl("user", "add", "shop", input="p:ä ss\n")
    cluster.qctl("user", "grant", "shop", "send,receive", "shop.>")
    node, context = cluster.followers()[0], context_for(ours)
    context.load_cert_chain(ours / "client.pem", ours / "client.key")

    def status_of(method, path, login="shop:p:ä ss"):
        with contextlib.closing(https(node, context)) as connection:
            basic = base64.b64encode(login.encode()).decode()
            connection.request(method, path, headers={"Authorization": f"Basic {basic}"})
            return connection.getresponse().status

    assert "no anonymous" in qctl(node.address, *tls, "status", code=1).stderr
    assert status_of("GET", "/metrics", "shop:wrong") == 401
    assert status_of("GET", "/metrics") == 200
    assert status_of("POST", "/v1/queues/bank.q/messages") == 403
    with context.wrap_socket(connect(node, "stomp"), server_hostname="localhost") as stomp:
        stomp.sendall("CONNECT\nlogin:shop\npasscode:p:ä ss\n\n\0"
                      "SUBSCRIBE\ndestination:shop.q\nreceipt:1\n\n\0".encode())
        read_until(stomp, b"RECEIPT")
        cluster.kill_leader()
        assert status_of("POST", "/v1/queues/shop.q/messages") == 201
        read_until(stomp, b"MESSAGE")
        cluster.qctl("user", "passwd", "shop", input="another\n")
        read_until(stomp, b"the password is wrong")
    wait_until(lambda: status_of("GET", "/v1/status") == 401, "the old password to fail")
    assert status_of("GET", "/v1/status", "shop:another") == 200


def test_sighup_changes_the_certificate_and_keeps_connections(make_cluster, ours, theirs, tmp_path):
    shutil.copytree(ours, tmp_path, dirs_exist_ok=True)
    cluster = make_cluster(1, flags=node_flags(tmp_path), qctl_flags=trust(ours))
    node = cluster.node(1)
    old = https(node, context_for(ours))
    old.connect()

    shutil.copy(theirs / "node1.pem", tmp_path)
    node.process.send_signal(signal.SIGHUP)
    node.wait_log("kept the old TLS files: cannot use the key")
    cluster.qctl("send", "q", "x")

    shutil.copy(theirs / "node1.key", tmp_path)
    node.process.send_signal(signal.SIGHUP)
    node.wait_log("reloaded the TLS files")
    cluster.qctl("send", "q", "x", code=1)
    qctl(node.address, *trust(theirs), "send", "q", "x")
    old.request("POST", "/v1/queues/q/messages", b"hi")
    assert old.getresponse().status < 300
    old.close()


def test_bad_settings_stop_with_the_cause(make_cluster, ours):
    node = make_cluster(1, start=False).node(1)
    for flags, code, cause in [
            (trust(ours), 2, "give --tls-cert"),
            ([*identity(ours, "node1"), "--tls-client-certs"], 2, "give --tls-ca"),
            (identity(ours, "missing"), 1, "missing.pem: No such file"),
            (["--tls-cert", ours / "node1.pem"], 1, "cannot use the key")]:
        assert cause in run(*node.command(), *flags, code=code).stderr
    for flags, cause in [(["--tls-ca", ours / "ca.key"], "cannot read CA certificates"),
                         (["--tls-key", ours / "client.key"], "give --tls-cert")]:
        assert cause in qctl(node.address, *flags, "status", code=2).stderr
