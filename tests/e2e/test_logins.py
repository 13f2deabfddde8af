"""The administrator's login cannot be replayed, and guessing passwords is limited by source.
Each loopback address stands for a host."""

import base64
import contextlib
import hmac
import http.client
import itertools
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from frames import ERROR, HELLO, WELCOME, frame, read_until, sized
from harness import PATIENCE_S, wait_until
from test_users import ACCEPTED, SECRET, add_user, as_root, guarded, password_of

FAILURES_MAX = 10
RIGHT = password_of("shop")
hosts = (f"127.0.0.{number}" for number in itertools.count(2))


@pytest.fixture(scope="module")
def nodes(make_shared_cluster, tmp_path_factory):
    cluster = guarded(make_shared_cluster, tmp_path_factory.mktemp("logins"), 3)
    add_user(cluster, "shop", "send", ">")
    wait_until(lambda: cluster.status()["cluster_version"] != "1.0.0", "the cluster's version")
    return cluster


def mac(key, text):
    return hmac.digest(key, text, "sha256")


def secret_login(mode, proof):
    return frame(2, bytes([mode, 0, 0, len(proof)]), proof)


@pytest.mark.parametrize("relayed", [False, True])
def test_the_administrators_login_holds_for_one_connection(nodes, relayed):
    node = nodes.followers()[0] if relayed else nodes.leader()
    hello = b"RQCL" + frame(1, bytes([1, 4]))
    with node.connect() as first:
        first.sendall(hello)
        challenge = read_until(first, WELCOME)[1][-16:]
        login = secret_login(3, mac(mac(SECRET.encode(), b"raftq challenge key"), challenge))
        first.sendall(login)
        assert read_until(first, ACCEPTED, ERROR)[0] == ACCEPTED
    for opening in hello, HELLO:
        with node.connect() as replay:
            replay.sendall(opening + login)
            assert b"not this cluster's" in read_until(replay, ACCEPTED, ERROR)[1]
    as_root(nodes, "user", "list", servers=node.address)


def test_the_administrators_old_login_is_refused_with_the_next_step(nodes):
    for node in nodes.nodes:
        with node.connect() as old:
            old.sendall(HELLO + secret_login(2, mac(SECRET.encode(), b"raftq administrator")))
            assert b"upgrade qctl or libqclient" in read_until(old, ACCEPTED, ERROR)[1]


def connect(port, host):
    return socket.create_connection(("127.0.0.1", port), PATIENCE_S, (host, 0))


def by_protocol(node, host, password, hello=HELLO):
    with connect(node.port, host) as connection:
        connection.sendall(hello + frame(2, bytes([1, 0]), sized("shop"), sized(password)))
        kind, text = read_until(connection, ACCEPTED, ERROR)
    return "accepted" if kind == ACCEPTED else text.decode()


def by_stomp(node, host, password):
    with connect(node.reserve("stomp").number, host) as connection:
        connection.sendall(f"CONNECT\nlogin:shop\npasscode:{password}\n\n\0".encode())
        reply = connection.recv(4096).decode()
    return "accepted" if reply.startswith("CONNECTED") else reply


def by_http(node, host, password):
    basic = base64.b64encode(f"shop:{password}".encode()).decode()
    with contextlib.closing(http.client.HTTPConnection(
            "127.0.0.1", node.reserve("http").number, PATIENCE_S, (host, 0))) as connection:
        connection.request("GET", "/v1/status", headers={"Authorization": f"Basic {basic}"})
        response = connection.getresponse()
        return "accepted" if response.status == 200 else response.read().decode()


def try_all(log_in, passwords):
    with ThreadPoolExecutor(len(passwords)) as pool:
        return list(pool.map(log_in, passwords))


def guesses(count):
    return [f"guess {number}" for number in range(count)]


@pytest.mark.parametrize("way, relayed", [(by_protocol, False), (by_protocol, True),
                                          (by_stomp, True), (by_http, True)])
def test_a_host_that_guesses_is_stopped_and_no_other_is(nodes, way, relayed):
    node = nodes.followers()[0] if relayed else nodes.leader()
    guesser, neighbour = next(hosts), next(hosts)
    assert way(node, neighbour, RIGHT) == "accepted"
    replies = try_all(lambda password: way(node, guesser, password), guesses(30))
    assert sum("the password is wrong" in reply for reply in replies) == FAILURES_MAX
    for each in node, nodes.leader():
        assert f"too many failed logins from {guesser}" in way(each, guesser, RIGHT)
    for host in neighbour, "127.0.0.1":
        assert way(node, host, RIGHT) == "accepted"


def test_an_outdated_password_does_not_shut_its_host_out(nodes):
    node, host = nodes.leader(), next(hosts)
    replies = try_all(lambda password: by_protocol(node, host, password), ["outdated"] * 30)
    assert all("the password is wrong" in reply for reply in replies)
    assert by_protocol(node, host, RIGHT) == "accepted"


def test_a_client_cannot_name_its_own_source(nodes):
    node, guesser, victim = nodes.leader(), next(hosts), next(hosts)
    hello = b"RQCL" + frame(1, bytes([1, 1 | 8]), sized("x" * 32), sized(victim))
    try_all(lambda password: by_protocol(node, guesser, password, hello), guesses(FAILURES_MAX))
    assert "too many failed logins" in by_protocol(node, guesser, RIGHT, hello)
    assert by_protocol(node, victim, RIGHT) == "accepted"


def test_qctl_on_a_limited_host_is_told_so_and_the_administrator_still_gets_in(
        make_cluster, tmp_path):
    cluster = guarded(make_cluster, tmp_path, 1)
    wait_until(lambda: cluster.status()["cluster_version"] != "1.0.0", "the cluster's version")
    try_all(lambda password: by_protocol(cluster.node(1), "127.0.0.1", password),
            guesses(FAILURES_MAX))
    refused = cluster.qctl("status", env={"QCTL_USER": "shop", "QCTL_PASSWORD": "x"}, code=1)
    assert "too many failed logins from 127.0.0.1" in refused.stderr
    as_root(cluster, "user", "list")
