"""Who is connected, kicking them, and the rights that only watch."""

import base64
import contextlib
import http.client
import json
import signal
from pathlib import Path

import pytest

from harness import PATIENCE_S, wait_until
from test_stomp_safety import Wire
from test_users import add_user, as_root, as_user, credentials, guarded, password_of
from web import Web

KICKED = "an administrator has kicked this client"


@pytest.fixture(scope="module")
def broker(make_shared_cluster, tmp_path_factory):
    cluster = guarded(make_shared_cluster, tmp_path_factory.mktemp("clients"), 3)
    for user, rights in {"app": "send,receive", "monitor": "monitor", "browse": "browse",
                         "admin": "admin"}.items():
        add_user(cluster, user, rights, ">")
    return cluster


def rows(cluster, *arguments, **options):
    return as_root(cluster, "--json", *arguments, **options).rows


def basic(user):
    token = base64.b64encode(f"{user}:{password_of(user)}".encode()).decode()
    return {"Authorization": f"Basic {token}"}


def stomp(node):
    return Wire(node, headers={"login": "app", "passcode": password_of("app")})


def address_of(socket):
    return "{}:{}".format(*socket.getsockname())


def local_ports(pid):
    sockets = {link.readlink().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    table = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(row[1].split(":")[1], 16) for row in table if f"socket:[{row[9]}]" in sockets}


def holder(cluster, queue, held):
    return wait_until(lambda: [row for row in rows(cluster, "consumers", queue)
                               if row["held"] == held], f"a consumer to hold {held}")[0]


def fill(cluster, queue, count):
    as_root(cluster, "send", queue, "--lines", input="x\n" * count)


def assert_returned_uncounted(cluster, queue, count):
    messages = rows(cluster, "recv", queue, "-n", count, "--wait", f"{PATIENCE_S}s")
    assert [(each["deliveries"], each.get("history", [])) for each in messages] == [(1, [])] * count


def stuck_worker(cluster, queue, node, *arguments):
    fill(cluster, queue, 1)
    worker = cluster.spawn(*arguments, "work", queue, "--selector", "JMSPriority = 4", "--", "sh",
                           "-c", "while kill -0 $PPID && [ ! -e \"$0\" ]; do sleep 0.1; done",
                           cluster.directory / f"{queue}.go", servers=node.address,
                           env=credentials("app"))
    return worker, holder(cluster, queue, 1)


def finish(cluster, queue, worker):
    (cluster.directory / f"{queue}.go").touch()
    assert worker.wait(PATIENCE_S) == 1 and KICKED in worker.stderr_path.read_text()


@pytest.mark.parametrize("relayed", [False, True], ids=["direct", "relayed"])
def test_a_stuck_consumer_is_found_and_kicked(broker, queue, relayed):
    node = broker.followers()[0] if relayed else broker.leader()
    worker, row = stuck_worker(broker, queue, node)
    assert row["name"].startswith(f"qctl:{worker.pid}@")
    assert row["address"] in {f"127.0.0.1:{port}" for port in local_ports(worker.pid)}
    assert row.items() >= {"user": "app", "protocol": "native", "node": node.id, "queue": queue,
                           "selector": "JMSPriority = 4", "state": "active"}.items()
    assert row["prefetch"] >= 1
    wait_until(lambda: holder(broker, queue, 1)["oldest_held_ms"] > row["oldest_held_ms"], "age")
    listed, = [each for each in rows(broker, "clients") if each["client"] == row["client"]]
    assert (listed["address"], listed["consumers"], listed["held"]) == (row["address"], 1, 1)
    assert row["address"] in as_root(broker, "consumers").stdout

    assert rows(broker, "kick", row["client"]) == [
        {"client": row["client"], "name": row["name"], "returned": 1}]
    assert row["client"] not in [each["client"] for each in rows(broker, "clients")]
    broker.leader().wait_log(f"administrator: kick client={row['client']}")
    assert_returned_uncounted(broker, queue, 1)
    finish(broker, queue, worker)


def test_a_client_that_was_away_hears_of_its_kick(make_cluster, tmp_path, queue):
    cluster = guarded(make_cluster, tmp_path, 3)
    add_user(cluster, "app", "receive", ">")
    survivor = cluster.followers()[0]
    worker, row = stuck_worker(cluster, queue, survivor)
    with stomp(survivor) as idle:
        worker.send_signal(signal.SIGSTOP)
        cluster.kill_leader()
        away = holder(cluster, queue, 1)
        assert (away["state"], away["address"]) == ("away", row["address"])
        wait_until(lambda: address_of(idle.socket) in as_root(cluster, "clients").stdout,
                   "the idle STOMP client to be listed by the new leader")
    as_root(cluster, "kick", row["client"])
    cluster.restart()
    assert_returned_uncounted(cluster, queue, 1)
    worker.send_signal(signal.SIGCONT)
    finish(cluster, queue, worker)


@pytest.mark.parametrize("held", [0, 3], ids=["idle", "holding"])
def test_a_stomp_client_is_told_and_disconnected(broker, queue, held):
    node = broker.followers()[0]
    with stomp(node) as client:
        if held:
            fill(broker, queue, held)
            client.subscribe(f"/queue/{queue}")
            for _ in range(held):
                client.receive()
        row, = wait_until(lambda: [each for each in rows(broker, "clients")
                                   if each.get("address") == address_of(client.socket)], "its row")
        assert row.items() >= {"user": "app", "protocol": "stomp", "node": node.id,
                               "held": held}.items()
        assert rows(broker, "kick", row["client"])[0]["returned"] == held
        command, headers, _ = client.read()
        assert command == "ERROR" and KICKED in headers["message"]
        assert client.read() is None
    if held:
        assert_returned_uncounted(broker, queue, held)


def test_each_http_receiver_is_a_client_of_its_own(broker, queue):
    node = broker.followers()[0]
    admin = Web(node, basic("admin"))
    as_root(broker, "queue", "create", queue)
    with contextlib.ExitStack() as cleanup:
        polls = {}
        for _ in range(2):
            poll = http.client.HTTPConnection("127.0.0.1", admin.port, timeout=PATIENCE_S)
            cleanup.callback(poll.close)
            poll.request("POST", f"/v1/queues/{queue}/receive?wait=5m&lease=1h", None, basic("app"))
            polls[address_of(poll.sock)] = poll
        kicked, spared = wait_until(
            lambda: len(found := list(admin.items("/v1/consumers", queue=queue))) == 2 and found)
        assert {kicked["address"], spared["address"]} == set(polls)
        assert (kicked["protocol"], kicked["node"], kicked["user"]) == ("http", node.id, "app")
        admin.call("DELETE", f"/v1/clients/{kicked['client']}")
        response = polls[kicked["address"]].getresponse()
        assert response.status == 403 and KICKED in json.load(response)["error"]
        fill(broker, queue, 1)
        message = json.load(polls[spared["address"]].getresponse())

    # The holder of a receipt can be kicked after its session has gone.
    row, = wait_until(lambda: [each for each in admin.items("/v1/consumers", queue=queue)
                               if not each["connected"]], "the session to end")
    assert (row["state"], row["client"]) == ("receipt", spared["client"])
    for field in "name", "user", "address", "protocol", "node":
        assert row[field] == spared[field]
    assert admin.call("DELETE", f"/v1/clients/{row['client']}").json["returned"] == 1
    admin.settle(message, "ack", status=409)
    assert_returned_uncounted(broker, queue, 1)


def test_bad_input_is_refused_with_the_next_step(broker):
    for client in "999999", "0", "worker-1", "", "\x1b[2J":
        refusal = as_root(broker, "kick", client, code=1).stderr
        assert "qctl clients" in refusal and "\x1b" not in refusal
    assert "qctl queue list" in as_root(broker, "consumers", "nowhere", code=1).stderr
    web = Web(broker.node(1), basic("admin"))
    web.call("DELETE", "/v1/clients/999999", status=404)
    own, = [row for row in web.items("/v1/clients")
            if row.get("user") == "admin" and row["node"] == 1]
    assert "qctl" in web.call("DELETE", f"/v1/clients/{own['client']}", status=409).json["error"]


def test_watchers_have_no_power(broker, queue):
    id = rows(broker, "send", queue, "a secret body")[0]["id"]
    everyone = {"app", "monitor", "browse"}
    table = [(["queue", "show", queue], everyone), (["status"], everyone),
             (["clients"], {"monitor", "browse"}), (["consumers", queue], {"monitor", "browse"}),
             (["peek", queue], {"app", "browse"}), (["kick", "1"], set()),
             (["why", id], {"app", "browse"}), (["find", "--id", id], {"app", "browse"}),
             (["queue", "pause", queue], set())]
    for arguments, allowed in table:
        for user in sorted(everyone):
            result = as_user(broker, user, *arguments, code=0 if user in allowed else 1)
            assert user in allowed or "lacks the right" in result.stderr
    for user in "monitor", "browse":
        as_user(broker, user, "recv", queue, code=1)
        as_user(broker, user, "send", queue, "x", code=1)
        metrics = Web(broker.node(2), basic(user)).call("GET", "/metrics").raw.decode()
        assert f'raftq_queue_ready_messages{{queue="{queue}"}} 1' in metrics


def test_a_monitor_of_some_queues_sees_only_their_clients(broker):
    add_user(broker, "team", "monitor", "ours.>")
    with stomp(broker.node(1)) as ours, stomp(broker.node(1)) as theirs:
        ours.subscribe("/queue/ours.a").subscribe("/queue/theirs.a")
        theirs.subscribe("/queue/theirs.a")
        client, = as_user(broker, "team", "--json", "clients").rows
        assert (client["address"], client["consumers"]) == (address_of(ours.socket), 1)
        consumer, = as_user(broker, "team", "--json", "consumers").rows
        assert consumer["queue"] == "ours.a"
        as_user(broker, "team", "consumers", "theirs.a", code=1)
