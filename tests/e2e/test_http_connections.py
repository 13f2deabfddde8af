"""The HTTP port at its edges: full, half closed, near its limits, and stopping."""

import contextlib
import http.client
import json
import resource
import socket
import ssl

import pytest

from harness import PATIENCE_S, ROOT, run, wait_until
from web import Web, with_http

CONNECTIONS_MAX = 4096


@pytest.fixture(scope="module")
def node(make_shared_cluster):
    return make_shared_cluster(1, flags=with_http).node(1)


def connect(node):
    return socket.create_connection(("127.0.0.1", node.reserve("http").number), PATIENCE_S)


def request(line, *headers, body=""):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}",
                        *headers, "", body]).encode()


def response_of(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def test_the_port_accepts_again_after_all_its_callers_left_at_once(make_cluster):
    node = make_cluster(1, flags=with_http, plain=True).node(1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as callers:
        for _ in range(CONNECTIONS_MAX):
            caller = callers.enter_context(connect(node))
            caller.sendall(request("GET /healthz"))
            assert response_of(caller)[0] == 200
        node.pause()
    node.resume()
    Web(node).get("/healthz")


@pytest.mark.parametrize("padding", [
    lambda size: ["X-Padding: " + "x" * size],
    lambda size: ["Cookie: a=" + "x" * (size // 2)],
    lambda size: ["a: b"] * (size // 70),
], ids=["one header", "a cookie", "many headers"])
def test_a_request_with_a_large_head_is_stored_only_if_it_is_told_so(node, queue, padding):
    statuses = []
    for size in [1000, *range(60_000, 84_000, 150)]:
        with connect(node) as caller, contextlib.suppress(ConnectionError):
            caller.sendall(request(f"POST /v1/queues/{queue}/messages", *padding(size), body="x"))
            statuses.append(response_of(caller)[0])
    assert set(statuses) == {201, 431}
    assert Web(node).queue(queue)["ready"] == statuses.count(201)


def test_a_half_closed_caller_is_not_told_that_an_interrupted_purge_is_done(node, queue):
    node.qctl("send", queue, "--lines", input="x\n" * 5000)
    with connect(node) as caller:
        node.pause()
        caller.sendall(request(f"DELETE /v1/queues/{queue}/messages?selector=JMSPriority%3D4"))
        caller.shutdown(socket.SHUT_WR)
        node.resume()
        status, body = response_of(caller)
    left, error = Web(node).queue(queue)["ready"], json.loads(body)
    assert left > 0 and (status, error["code"]) == (400, "interrupted")
    assert f'"purged":{5000 - left}' in error["error"]


def test_a_half_closed_caller_is_not_told_that_a_queue_is_empty(node, queue):
    Web(node).send(queue, "x")
    with connect(node) as caller:
        node.pause()
        caller.sendall(request(f"POST /v1/queues/{queue}/receive"))
        caller.shutdown(socket.SHUT_WR)
        node.resume()
        assert response_of(caller)[0] == 400
    assert Web(node).receive(queue, wait="30s")["deliveries"] == 1


@pytest.mark.parametrize("url, status", [
    ("http://localhost:8400/v1/queues?pattern=a", 200),
    ("HTTPS://127.0.0.1/healthz", 200),
    ("http://localhost", 200),
    ("http://localhost/v1/queues?patern=a", 400),
    ("http://rebound.example.com/v1/queues", 403),
])
def test_a_whole_url_is_a_target_and_its_host_is_checked(node, url, status):
    with connect(node) as caller:
        caller.sendall(request(f"GET {url}"))
        assert response_of(caller)[0] == status


@pytest.mark.parametrize("tls", [False, True])
def test_a_stopping_node_answers_its_long_polls(make_cluster, tmp_path, tls):
    trust, identity = [], []
    if tls:
        run(ROOT / "docker/make-certificates.sh", tmp_path)
        trust = ["--tls-ca", tmp_path / "ca.pem"]
        identity = ["--tls-cert", tmp_path / "node1.pem", "--tls-key", tmp_path / "node1.key"]
    cluster = make_cluster(1, qctl_flags=trust,
                           flags=lambda node: [*with_http(node), *trust, *identity])
    cluster.qctl("queue", "create", "q")
    caller = connect(cluster.node(1))
    if tls:
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        caller = context.wrap_socket(caller, server_hostname="localhost")
    with caller, connect(cluster.node(1)) as unfinished:
        caller.sendall(request("POST /v1/queues/q/receive?wait=5m"))
        unfinished.sendall(b"" if tls else request("POST /v1/queues/q/messages", body="123")[:-1])
        wait_until(lambda: cluster.queue("q")["consumers"] == 1)
        cluster.node(1).stop()
        status, body = response_of(caller)
    assert status == 503 and b"this node is stopping" in body


def test_a_node_that_stops_without_a_leader_answers_a_waiting_send(make_cluster):
    cluster = make_cluster(2, flags=with_http)
    [stays] = cluster.followers()
    cluster.kill_leader()
    with connect(stays) as caller:
        caller.sendall(request("POST /v1/queues/q/messages", body="x"))
        Web(stays).get("/healthz")
        stays.stop()
        assert response_of(caller)[0] in (503, 504)


def test_a_request_is_told_which_node_founding_waits_for(make_cluster):
    cluster = make_cluster(start=False, flags=with_http)
    for node in cluster.nodes[:2]:
        node.start()
        node.wait_log("serving HTTP")
    assert "node 3" in Web(cluster.node(1)).get("/v1/status", status=503)["error"]
