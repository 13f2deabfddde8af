"""The HTTP gateway, through a follower."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE_S, run, wait_until
from web import OPENAPI, Web, segment, with_http


@pytest.fixture(scope="module")
def nodes(make_shared_cluster):
    return make_shared_cluster(flags=lambda node: [*with_http(node), "--http-hosts", "mq.test"])


@pytest.fixture(scope="module")
def web(nodes):
    return Web(nodes.followers()[0])


def raw_request(web, text):
    connection = socket.create_connection(("127.0.0.1", web.port), timeout=PATIENCE_S)
    connection.sendall(text.encode())
    return connection


def test_curl_sends_a_message(nodes, web, queue):
    sent = run("curl", "-sf", "--noproxy", "*", "-d", "hello",
               f"{web.url}/v1/queues/{queue}/messages").rows[0]
    [got] = nodes.json("recv", queue)
    assert (got["id"], got["body"], sent["duplicate"]) == (sent["id"], "hello", False)
    assert "content_type" not in got


def test_a_message_keeps_its_headers_and_typed_properties(nodes, web, queue):
    typed = {"amount": 12, "rate": 0.5, "paid": True}
    web.send(queue, b"\xff\x00", status=201, headers={"Content-Type": "image/png"}, priority=7,
             correlation_id="c & d", group="g", ttl="1h", properties=json.dumps(typed),
             **{"property.région": "12"})
    [peeked] = web.items(f"/v1/queues/{queue}/messages")
    assert peeked == nodes.json("peek", queue)[0]
    got = web.receive(queue)
    assert base64.b64decode(got["body_base64"]) == b"\xff\x00"
    assert got["properties"] == {**typed, "région": "12"}
    assert (got["priority"], got["correlation_id"], got["content_type"], got["ttl_ms"]) == (
        7, "c & d", "image/png", 3600_000)


def test_a_duplicate_is_a_success_with_the_first_id(web, queue):
    first = web.send(queue, "a", dedupe_id="k", status=201)
    assert web.send(queue, "b", dedupe_id="k", status=200) == {"id": first["id"], "duplicate": True}


def test_a_receipt_settles_once_on_any_node(nodes, web, queue):
    web.send(queue, "a")
    message = web.receive(queue)
    assert web.receive(queue, status=204) is None
    web.settle(message, "extend", lease="1h", status=204)
    Web(nodes.leader()).settle(message, "ack", status=204)
    assert web.settle(message, "ack", status=409)["code"] == "not-held"
    assert (web.queue(queue)["held"], web.queue(queue)["acked"]) == (0, 1)


def test_a_short_lease_lapses(web, queue):
    web.policy(queue, {"retry-delay": "0s"})
    web.send(queue, "a")
    web.receive(queue, lease="50ms")
    assert web.receive(queue, wait="30s")["history"][0]["outcome"] == "lease lapsed"


def test_a_long_poll_gets_what_its_selector_matches(web, queue):
    web.send(queue, "other", type="a")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(web.receive, queue, wait="1m", selector="JMSType = 'b'")
        wait_until(lambda: web.queue(queue)["consumers"] == 1)
        web.send(queue, "wanted", type="b")
        assert waiting.result()["body"] == "wanted"
    assert web.receive(queue, wait="20ms", selector="JMSType = 'b'", status=204) is None


@pytest.mark.parametrize("noticed", [True, False])
def test_a_caller_that_left_takes_no_message(web, queue, noticed):
    web.call("PUT", f"/v1/queues/{queue}", status=201)
    with raw_request(web, f"POST /v1/queues/{queue}/receive?wait=5m HTTP/1.0\r\n\r\n"):
        wait_until(lambda: web.queue(queue)["consumers"] == 1)
    if noticed:
        wait_until(lambda: web.queue(queue)["consumers"] == 0)
    web.send(queue, "a")
    assert web.receive(queue, wait="30s")["deliveries"] == 1


def test_a_failed_message_is_explained_and_sent_back(web, queue):
    web.policy(queue, {"max-deliveries": 2, "retry-delay": "1h"}, status=204)
    id = web.send(queue, "pay")["id"]
    web.send(queue, "junk")
    web.settle(web.receive(queue), "rollback", reason="timed out", delay="0s")
    web.settle(web.receive(queue), "rollback", reason="timed out")
    web.settle(web.receive(queue), "reject", reason="not JSON")
    [copy] = web.items(f"/v1/messages/{id}")
    assert copy["dead"] == {"origin": queue, "cause": "max-deliveries"}
    assert [attempt["reason"] for attempt in copy["history"]] == ["timed out"] * 2
    assert {row["reason"] for row in web.items(f"/v1/queues/DLQ.{queue}/reasons")} == {
        "timed out", "not JSON"}
    redrive = f"/v1/queues/DLQ.{queue}/redrive"
    assert web.post(redrive, dry_run="true") == {"redriven": 2, "stayed": 0}
    assert web.post(redrive, reason="timed out") == {"redriven": 1, "stayed": 0}
    web.settle(web.receive(queue), "ack")
    assert "settled" in web.get(f"/v1/messages/{id}", status=404)["error"]


def test_queues_are_administered_whatever_their_names(web):
    name = 'a/b c+d?e#f%20"é'
    path = f"/v1/queues/{segment(name)}"
    web.call("PUT", path, status=201)
    web.call("PUT", path, status=200)
    for number in range(5):
        web.send(name, "x", properties=json.dumps({"n": number}))
    web.post(f"{path}/pause")
    assert web.receive(name, status=204) is None
    web.post(f"{path}/resume")
    assert len(list(web.items(f"{path}/messages", limit=3))) == 3
    assert web.call("DELETE", f"{path}/messages", selector="n > 1").json == {"purged": 3}
    assert [row["ready"] for row in web.items("/v1/queues") if row["name"] == name] == [2]
    web.call("DELETE", path, status=204)
    assert web.get(path, status=404)["code"] == "not-found"


def test_subscriptions_and_policies(web, queue):
    path = f"/v1/subscriptions/{segment(queue + '.>')}/{queue}"
    web.call("PUT", path, selector="JMSType = 'paid'")
    assert web.post(f"/v1/topics/{queue}.eu/messages", "a", type="paid")["copies"] == 1
    assert web.post(f"/v1/topics/{queue}.eu/messages", "a")["copies"] == 0
    assert queue in [row["queue"] for row in web.items("/v1/subscriptions")]
    web.call("DELETE", path)
    assert web.post(f"/v1/topics/{queue}.eu/messages", "a", type="paid")["copies"] == 0

    web.call("PATCH", f"/v1/policies/{queue}", b'\xef\xbb\xbf{\r\n "Max-Length": 1\r\n}\r\n')
    assert {"pattern": queue, "key": "max-length", "value": "1"} in web.items("/v1/policies")
    assert web.send(queue, "b", status=429)["code"] == "queue-full"
    web.call("DELETE", f"/v1/policies/{queue}", key="max-length")
    assert {"key": "max-length", "value": "none"} in web.items(f"/v1/queues/{queue}/policy")


def test_a_long_list_comes_in_pages(web, queue):
    body = bytes(1 << 20).replace(b"\0", b"x")
    ids = [web.send(queue, body)["id"] for _ in range(6)]
    assert "cursor" in web.get(f"/v1/queues/{queue}/messages")
    assert [row["id"] for row in web.items(f"/v1/queues/{queue}/messages")] == ids


@pytest.mark.parametrize("method, path, body, status, words", [
    ("POST", "/v1/queues/a..b/messages", "x", 400, "queue name"),
    ("POST", "/v1/queues/a%00b/messages", "x", 400, "NUL"),
    ("POST", "/v1/queues/q/messages?priority=10", "x", 400, "0 to 9"),
    ("POST", "/v1/queues/q/messages?ttl=5", "x", 400, "unit"),
    ("POST", "/v1/queues/q/messages?tll=5s", "x", 400, "tll"),
    ("POST", "/v1/queues/q/messages?group=a&group=b", "x", 400, "twice"),
    ("POST", "/v1/queues/q/messages?group=%ff", "x", 400, "UTF-8"),
    ("POST", "/v1/queues/q/messages?properties=[1]", "x", 400, "object"),
    ("POST", "/v1/queues/q/messages?properties={", "x", 400, "not JSON"),
    ("POST", "/v1/queues/q/receive?wait=1h", None, 400, "5m"),
    ("POST", "/v1/queues/q/receive?selector=a+%3D", None, 400, "selector"),
    ("POST", "/v1/queues/q/redrive", "id=1", 400, "no body"),
    ("POST", "/v1/receipts/nonsense/ack", None, 400, "receipt"),
    ("PATCH", "/v1/policies/q", '{"max-delivery": 3}', 400, "max-deliveries"),
    ("PATCH", "/v1/policies/q", '{"replace": true}', 400, "not a policy key"),
    ("PATCH", "/v1/policies/q", '{"ttl": }', 400, "line 1"),
    ("PATCH", "/v1/policies/q", "", 400, "not JSON"),
    ("GET", "/v1/queues/q/receive", None, 405, "POST"),
    ("GET", "/v2/queues", None, 404, "openapi.json"),
    ("GET", "/console/..%2f..%2fMakefile", None, 404, "no such file"),
])
def test_a_bad_request_is_told_why(web, method, path, body, status, words):
    assert words in web.call(method, path, body, status=status).json["error"]


def test_the_limit_of_a_body_holds_however_it_is_sent(make_cluster, queue):
    # Three sanitized nodes on a busy machine can take longer than the gateway waits for 16 MiB.
    web = Web(make_cluster(1, flags=with_http).node(1))
    most = bytes(16 << 20)
    assert "16 MiB" in web.send(queue, most + b"x", status=413)["error"]
    assert "16 MiB" in web.send(queue, iter([most, b"x"]), status=413)["error"]
    with raw_request(web, f"POST /v1/queues/{queue}/messages HTTP/1.1\r\nHost: localhost\r\n"
                     "Content-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n") as early:
        assert early.recv(12) == b"HTTP/1.1 413"
    web.send(queue, iter([most]))
    assert web.queue(queue)["ready"] == 1


@pytest.mark.parametrize("headers, status", [
    ({"Host": "rebound.example.com"}, 403),
    ({"Host": "127.0.0.1.example.com:80"}, 403),
    ({"Origin": "http://elsewhere.example.com"}, 403),
    ({"Origin": "http://127.0.0.1:1"}, 403),
    ({"Origin": "null"}, 403),
    ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 201),
    ({"Host": "MQ.test", "Origin": "https://mq.test"}, 201),
    ({"Host": "[::1]:8080"}, 201),
])
def test_a_page_from_elsewhere_cannot_drive_a_node(web, queue, headers, status):
    web.send(queue, "x", headers=headers, status=status)
    web.get(f"/v1/queues/{queue}", status=200 if status == 201 else 404)


def test_status_and_the_served_description(nodes, web):
    assert web.get("/v1/status")["leader"] == nodes.leader().id
    assert web.get("/openapi.json") == OPENAPI
    assert web.call("HEAD", "/").raw == b""


def test_metrics_count_and_pass_promtool(nodes, web):
    name = 'odd"} 1 \\n'
    web.send(name, "a", dedupe_id="k")
    web.send(name, "a", dedupe_id="k")
    web.settle(web.receive(name), "reject")
    wanted = [f'raftq_queue_{metric}_total{{queue="odd\\"}} 1 \\\\n"}} 1'
              for metric in ("sent", "duplicates", "dead_lettered")]
    wait_until(lambda: set(wanted) <= set(web.call("GET", "/metrics").raw.decode().split("\n")))
    leader = Web(nodes.leader()).call("GET", "/metrics").raw
    assert b'raftq_node_role{role="leader"} 1\n' in leader
    assert b"raftq_member_lag_entries{" in leader
    assert b"raftq_node_commit_seconds_count 0\n" not in leader
    for text in leader, web.call("GET", "/metrics").raw:
        run("promtool", "check", "metrics", input=text)


def test_requests_ride_out_a_failover_and_probes_tell_of_an_outage(make_cluster):
    cluster = make_cluster(flags=with_http)
    stays, other = cluster.followers()
    web = Web(stays)
    web.call("PUT", "/v1/queues/late")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(web.receive, "late", wait="1m")
        sending = pool.submit(lambda: [web.send("q", str(n))["id"] for n in range(200)])
        wait_until(lambda: web.queue("late")["consumers"] == 1)
        cluster.kill_leader()
        web.send("late", "at last")
        assert waiting.result()["body"] == "at last"
        assert sending.result() == [row["id"] for row in web.items("/v1/queues/q/messages",
                                                                   limit=1000)]
    web.get("/readyz")
    other.kill()
    wait_until(lambda: web.call("GET", "/readyz", status=(200, 503)).status == 503)
    web.get("/healthz")
    assert b"raftq_node_has_leader 0\n" in web.call("GET", "/metrics").raw
