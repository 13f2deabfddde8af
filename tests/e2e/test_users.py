"""Users and their rights, by every way in. tests/unit/fsm/rights.c has the indirect routes."""

import base64
import contextlib
import os
import pty
import socket
import time

import pytest

from frames import ERROR, HELLO, QUERY, RESULT, Session, frame, read_until, sized, wait_closed
from harness import PATIENCE_S, wait_until
from web import Web, with_http

SECRET = "the secret of this cluster"
ACCEPTED = 65
WAYS = ["direct", "relay", "stomp", "http"]
# Each user is named for its right on shop.>, and each action lists those who may take it.
USERS = ["send", "receive", "admin"]
TABLE = {"send": {"send", "admin"}, "publish": {"send", "admin"}, "receive": {"receive", "admin"},
         "subscribe": {"admin"}}


def password_of(user):
    return f"pass word of {user}"


def credentials(user, password=None):
    return {"QCTL_USER": user, "QCTL_PASSWORD": password or password_of(user)}


def as_user(where, user, *arguments, password=None, **options):
    return where.qctl(*arguments, env=credentials(user, password), **options)


def as_root(cluster, *arguments, **options):
    return cluster.qctl("--secret-file", cluster.secret, *arguments, **options)


def add_user(cluster, user, rights=None, pattern=None):
    as_root(cluster, "user", "add", user, input=password_of(user) + "\n")
    if rights:
        as_root(cluster, "user", "grant", user, rights, pattern)


def guarded(make, directory, size, anonymous=False):
    secret = directory / "secret"
    secret.write_text(SECRET)
    cluster = make(size, start=False, flags=lambda node: [
        "--secret-file", secret, f"--anonymous={str(anonymous).lower()}", *with_http(node),
        "--stomp", node.reserve("stomp").address])
    cluster.secret, plain_status = secret, cluster.status

    def status():
        cluster.qctl_flags = ["--secret-file", secret]
        try:
            return plain_status()
        finally:
            cluster.qctl_flags = []
    cluster.status = status
    return cluster.start()


@pytest.fixture(scope="module")
def shop(make_shared_cluster, tmp_path_factory):
    cluster = guarded(make_shared_cluster, tmp_path_factory.mktemp("shop"), 3)
    for user in USERS:
        add_user(cluster, user, user, "shop.>")
    return cluster


def web(node, user, password=None):
    pair = f"{user}:{password or password_of(user)}".encode()
    return Web(node, {"Authorization": "Basic " + base64.b64encode(pair).decode()})


def start_login(node, user, password=None, local=False):
    connection = node.connect()
    connection.sendall(HELLO + frame(2, bytes([1, local]), sized(user),
                                     sized(password or password_of(user))))
    return connection


def verdict(connection):
    return read_until(connection, ACCEPTED, ERROR)


class Stomp(contextlib.closing):
    def __init__(self, node, user, password=None):
        self.socket = socket.create_connection(("127.0.0.1", node.reserve("stomp").number),
                                               timeout=PATIENCE_S)
        super().__init__(self)
        self.unread = b""
        self.greeting = self.tell("CONNECT", "accept-version:1.2", "host:x", "client-id:c",
                                  f"login:{user}", f"passcode:{password or password_of(user)}")

    def close(self):
        self.socket.close()

    def read(self):
        while b"\0" not in self.unread:
            more = self.socket.recv(65536)
            assert more, "the gateway closed the connection"
            self.unread += more
        first, self.unread = self.unread.split(b"\0", 1)
        return first.decode().lstrip("\n")

    def tell(self, *lines):
        self.socket.sendall("\n".join([*lines, "", "\0"]).encode())
        return self.read()

    def ask(self, *lines):
        return self.tell(*lines, "receipt:1")


def allowed_by_qctl(node, user, action, name):
    words = {"send": ["send", name, "x"], "publish": ["publish", name, "x"],
             "receive": ["recv", name + ".empty", "--wait", "0s"],
             "subscribe": ["subscribe", name + ".topic", name]}[action]
    result = as_user(node, user, *words, code=(0, 1, 3))
    assert result.returncode != 1 or "lacks the right" in result.stderr
    return result.returncode != 1


def allowed_by_http(node, user, action, name):
    method, path, body = {
        "send": ("POST", f"/v1/queues/{name}/messages", "x"),
        "publish": ("POST", f"/v1/topics/{name}/messages", "x"),
        "receive": ("POST", f"/v1/queues/{name}.empty/receive", None),
        "subscribe": ("PUT", f"/v1/subscriptions/{name}.topic/{name}", None)}[action]
    return web(node, user).call(method, path, body, status=(200, 201, 204, 403)).status != 403


def allowed_by_stomp(node, user, action, name):
    words = {"send": ["SEND", f"destination:/queue/{name}"],
             "publish": ["SEND", f"destination:/topic/{name}"],
             "receive": ["SUBSCRIBE", f"destination:/queue/{name}.empty", "id:1"],
             "subscribe": ["SUBSCRIBE", f"destination:/topic/{name}.topic", "id:1",
                           "activemq.subscriptionName:kept"]}[action]
    with Stomp(node, user) as client:
        reply = client.ask(*words)
    assert reply.startswith("RECEIPT") or "lacks the right" in reply
    return reply.startswith("RECEIPT")


@pytest.mark.parametrize("way", WAYS)
def test_the_same_rights_hold_on_every_way_in(shop, way):
    node = shop.leader() if way == "direct" else shop.followers()[0]
    allowed = {"stomp": allowed_by_stomp, "http": allowed_by_http}.get(way, allowed_by_qctl)
    if way == "stomp":
        as_root(shop, "user", "grant", "admin", "admin", "durable.c.>")
    for action, wanted in TABLE.items():
        assert {user for user in USERS if allowed(node, user, action, "shop.q")} == wanted, action
        assert not allowed(node, "admin", action, "bank.q"), action


def test_an_unknown_user_and_a_wrong_password_fail_alike_and_slowly_but_let_others_in(shop):
    leader, follower = shop.leader(), shop.followers()[0]
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        wrong = [stack.enter_context(start_login(node, user, f"guess {number}", local))
                 for node, local in [(leader, False), (follower, False), (follower, True)]
                 for user in ("send", "nobody") for number in range(2)]
        with start_login(follower, "send") as good:
            assert verdict(good)[0] == ACCEPTED
        (kind, text), = set(map(verdict, wrong))
    assert kind == ERROR and b"the user or the password is wrong" in text
    assert time.monotonic() - began > 0.99
    assert "wrong password for user send" in leader.log and "nobody" not in leader.log
    assert "no anonymous" in follower.qctl("status", code=1).stderr


def test_gateways_and_metrics_want_a_login_and_show_only_the_users_queues(shop):
    node = shop.followers()[0]
    as_root(shop, "send", "bank.hidden", "x")
    as_root(shop, "send", "shop.seen", "x")
    for path in ("/metrics", "/v1/queues"):
        assert Web(node).call("GET", path, status=401).getheader("WWW-Authenticate")
        wait_until(lambda: b"shop.seen" in web(node, "send").call("GET", path).raw, "the queue")
        assert b"bank.hidden" not in web(node, "send").call("GET", path).raw
    web(node, "send", "wrong").call("GET", "/v1/status", status=401)
    with Stomp(node, "send", "wrong") as client:
        assert client.greeting.startswith("ERROR")


def test_callers_that_wait_to_be_challenged_do_not_use_up_the_http_logins(shop):
    stranger = Web(shop.leader())
    for _ in range(600):
        stranger.get("/v1/status", status=401)


def test_a_stomp_user_reads_topics_and_replies_with_no_right_on_its_own_queues(shop):
    with Stomp(shop.followers()[0], "receive") as client:
        for number, source in enumerate(["/topic/shop.news", "/temp-queue/replies"]):
            reply = client.ask("SUBSCRIBE", f"destination:{source}", f"id:{number}")
            assert reply.startswith("RECEIPT")
        as_user(shop, "send", "publish", "shop.news", "opening")
        assert client.read().endswith("opening")
        assert "lacks the right" in client.ask("SUBSCRIBE", "destination:/topic/>", "id:all")


def test_what_a_stomp_user_held_returns_when_its_follower_dies(shop):
    node = shop.followers()[0]
    as_root(shop, "send", "shop.orphan", "x")
    with Stomp(node, "receive") as client:
        assert client.tell("SUBSCRIBE", "destination:shop.orphan", "id:1", "ack:client")[-1] == "x"
        node.kill()
        assert as_root(shop, "recv", "shop.orphan", "--wait", "20s").stdout == "x\n"
    shop.start()


def test_a_receipt_is_no_use_without_the_right_to_receive(shop):
    node = shop.followers()[0]
    web(node, "send").send("shop.held", "x")
    message = web(node, "receive").receive("shop.held")
    web(node, "send").settle(message, "ack", status=403)
    web(node, "admin").settle(message, "ack")


def test_the_cluster_is_for_its_administrators_and_the_log_says_who_did_what(shop, tmp_path):
    for words in (["cluster", "check"], ["cluster", "transfer"], ["cluster", "remove", "3"],
                  ["backup", tmp_path / "backup"], ["user", "grant", "admin", "admin", ">"]):
        assert "admin on '>'" in as_user(shop, "admin", *words, code=1).stderr
    as_user(shop, "send", "status")
    as_user(shop, "admin", "queue", "create", "shop.made")
    as_root(shop, "cluster", "check")
    logs = "".join(node.log for node in shop.nodes)
    for line in ("user admin: queue.create queue=shop.made\n", "administrator: cluster.check\n",
                 "administrator: user.add user=send\n"):
        assert line in logs
    files = [path for path in shop.directory.rglob("*") if path.is_file()]
    for path in files:
        with contextlib.suppress(FileNotFoundError):
            content = path.read_bytes()
            assert b"pass word" not in content and SECRET.encode() not in content, path


def test_a_cursor_does_not_keep_a_change_of_members_out_of_the_log(single):
    arguments = [sized("id"), b"\1", sized("9"), sized("cursor"), b"\1", sized("pending")]
    with Session(single.node(1)) as session:
        for _ in range(2):
            session.connection.sendall(frame(QUERY, b"\1", sized("cluster.remove"), *arguments))
            read_until(session.connection, RESULT)
    assert single.node(1).log.count("anonymous: cluster.remove id=9") == 1


def test_revoking_ends_consumers_and_a_new_password_or_removal_ends_connections(shop):
    node = shop.followers()[0]
    add_user(shop, "temp", "receive", "shop.work")
    worker = shop.spawn("recv", "shop.work", "--follow", env=credentials("temp"))
    with Stomp(node, "temp") as client:
        assert client.ask("SUBSCRIBE", "destination:shop.work", "id:1").startswith("RECEIPT")
        wait_until(lambda: web(node, "admin").queue("shop.work")["consumers"] == 2, "consumers")
        as_root(shop, "user", "revoke", "temp", "receive", "shop.work")
        assert "revoked" in client.read()
    assert worker.wait(PATIENCE_S) == 1 and "revoked" in worker.stderr_path.read_text()

    for words, password in ((["passwd", "temp"], None), (["remove", "temp"], "another")):
        with start_login(node, "temp", password) as relayed, \
                start_login(shop.leader(), "temp", password, local=True) as local:
            assert verdict(relayed)[0] == verdict(local)[0] == ACCEPTED
            as_root(shop, "user", *words, input="another\n")
            wait_closed(relayed)
            wait_closed(local)
        as_user(shop, "temp", "status", password=password, code=1)


def test_a_password_comes_from_a_file_or_a_prompt(shop, tmp_path):
    (tmp_path / "password").write_bytes(f"\ufeff\r\n{password_of('send')}\r\n".encode())
    listed = shop.json("--user", "send", "--password-file", tmp_path / "password", "user", "list")
    assert listed == [{"name": "send", "grants": [{"pattern": "shop.>", "rights": "send"}]}]
    assert "QCTL_PASSWORD" in shop.qctl("--user", "send", "status", code=2).stderr
    assert "no password" in as_root(shop, "user", "add", "empty", code=2).stderr
    terminal, its_end = pty.openpty()
    asking = shop.spawn("--user", "send", "user", "list", stdin=its_end, start_new_session=True)
    wait_until(lambda: "Password:" in asking.stderr_path.read_text(), "the prompt")
    os.write(terminal, password_of("send").encode() + b"\n")
    assert asking.wait(PATIENCE_S) == 0
    os.close(terminal)
    os.close(its_end)


def test_a_crowd_logs_in_after_a_failover_and_a_backup_brings_users(shop, make_cluster, tmp_path):
    as_root(shop, "backup", tmp_path / "backup")
    fallen = shop.kill_leader()
    with contextlib.ExitStack() as stack:
        leader = shop.leader()
        crowd = [stack.enter_context(start_login(leader, "send")) for _ in range(200)]
        assert {verdict(connection)[0] for connection in crowd} == {ACCEPTED}
    fallen.start()

    fresh = guarded(make_cluster, tmp_path, 1, anonymous=True)
    add_user(fresh, "keeper", "admin", ">")
    as_user(fresh, "keeper", "restore", tmp_path / "backup")
    as_user(fresh, "send", "send", "shop.q", "x")
    as_user(fresh, "send", "send", "bank.q", "x", code=1)
    # Where anonymous clients are allowed, only a name that is somebody's needs its password.
    as_user(fresh, "guest", "send", "bank.q", "x")
    as_user(fresh, "send", "status", password="wrong", code=1)


def test_a_node_that_demands_logins_relays_no_stranger_to_an_open_leader(make_cluster, tmp_path):
    cluster = guarded(make_cluster, tmp_path, 3, anonymous=True)
    strict = cluster.followers()[0]
    strict.flags.append("--anonymous=false")
    strict.restart()
    assert "is wrong" in as_user(strict, "guest", "status", code=1).stderr
    for stranger in Web(strict), web(strict, "guest"):
        stranger.get("/v1/status", status=401)
    for login in "", "guest":
        with Stomp(strict, login) as client:
            assert client.greeting.startswith("ERROR")
