"""The console, in headless Chromium. Screenshots are left in build/screenshots/."""

import re
import shutil
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from harness import BUILD, ROOT, wait_until
from usage import bodies, stored
from web import OPENAPI, Web, resolve, segment, with_http


class Console:
    def __init__(self, driver, web):
        self.driver, self.web = driver, web

    def open(self, page=""):
        self.driver.get(f"{self.web.url}/#/{page}")

    def attempt(self, xpath, action):
        """Retries while the element is missing, or is being redrawn."""
        def done():
            try:
                action(self.driver.find_element(By.XPATH, xpath))
            except WebDriverException:
                return False
            return True
        wait_until(done, xpath)

    def press(self, label, within=""):
        """With the keyboard, as everything here."""
        self.attempt(f"{within}//*[self::a or self::button][.='{label}']",
                     lambda element: element.send_keys(Keys.ENTER))

    def confirm(self, label):
        self.press(label, "//dialog")
        wait_until(lambda: not self.driver.find_elements(By.TAG_NAME, "dialog"), "a closed dialog")

    def type(self, name, *keys):
        self.attempt(f"//*[@name='{name}']", lambda element: element.send_keys(*keys))

    def replace(self, name, text):
        self.type(name, Keys.CONTROL, "a", Keys.NULL, text)

    def log_in(self, node, user, password):
        self.web = Web(node)
        # This answers the browser's prompt, which a test cannot reach.
        self.driver.get(self.web.url.replace("//", f"//{user}:{password}@") + "/v1/status")

    def download(self, path):
        self.driver.execute_cdp_cmd("Browser.setDownloadBehavior",
                                    {"behavior": "allow", "downloadPath": str(path.parent)})
        self.press("Download")
        wait_until(lambda: path.exists() and path.stat().st_size, f"{path} to arrive")
        return path.read_bytes()

    @property
    def text(self):
        return self.driver.execute_script("return document.body.innerText")

    def expect(self, *texts, without=()):
        wait_until(lambda: all(text in self.text for text in texts) and
                   not any(text in self.text for text in without), f"{texts} without {without}")

    def screenshot(self, name):
        (BUILD / "screenshots").mkdir(exist_ok=True)
        self.driver.save_screenshot(str(BUILD / "screenshots" / f"{name}.png"))


@pytest.fixture(scope="module")
def nodes(make_shared_cluster):
    return make_shared_cluster(flags=with_http)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for flag in ("headless=new", "no-sandbox", "disable-gpu", "disable-dev-shm-usage",
                 "no-proxy-server", "disable-background-networking", "window-size=1280,1100",
                 "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


@pytest.fixture
def console(nodes, browser):
    nodes.start()
    yield Console(browser, Web(nodes.followers()[0]))
    browser.get("about:blank")
    assert [line for line in browser.get_log("browser") if line["source"] != "network"] == []


def fail(web, queue, times, reason):
    for _ in range(times):
        web.settle(web.receive(queue, wait="30s"), "rollback", reason=reason)


def test_a_dead_letter_is_found_by_correlation_id_and_sent_back_across_a_failover(nodes, console):
    web = console.web
    web.policy("orders", {"max-deliveries": 3, "retry-delay": "0s"})
    ids = []
    for number in 1041, 1042:
        ids.append(web.send("orders", f'{{"order": {number}}}', correlation_id=f"order-{number}",
                            properties='{"region": "eu", "amount": 129.5}')["id"])
        fail(web, "orders", 3, "card service timed out")
    console.open()
    console.expect(f"Node {nodes.leader().id} leads", "dead letters")
    console.screenshot("overview")
    console.press("DLQ.orders")
    console.expect("card service timed out", *ids)
    console.screenshot("queue")
    console.type("text", "order-1042", Keys.ENTER)
    console.expect(ids[1], without=[ids[0]])
    console.press(ids[1])
    console.expect("Attempt 3 rolled back: card service timed out", "3 (set on orders)")
    console.screenshot("message")
    nodes.kill_leader()
    console.press("Send back to orders")
    console.confirm("Send back 1 message")
    console.expect("Sent back 1 message.", "Ready in orders")
    assert web.receive("orders")["id"] == ids[1]
    assert web.queue("DLQ.orders")["ready"] == 1
    console.open()
    console.expect("unreachable")


def test_groups_of_dead_letters_are_tried_sent_back_moved_and_purged(console, queue):
    web = console.web
    web.policy(queue, {"max-deliveries": 1})
    for reason in "order 1 isn't there", "order 22 isn't there", "order 333 isn't there", "a", "b":
        web.send(queue, "x")
        fail(web, queue, 1, reason)
    console.open(f"queue/DLQ.{queue}")
    console.expect("order * isn't there", "such as: order 1 isn't there")
    console.press("Send back", '//tr[td="3"]')
    console.expect("Send back 3 messages")
    console.type("count", "1")
    console.expect("Send back 1 message")
    console.screenshot("send-back")
    console.confirm("Send back 1 message")
    console.press("Send back", '//tr[td="2"]')
    console.confirm("Send back 2 messages")
    console.expect("Sent back 2 messages.", without=["isn't there"])
    console.press("Move", '//tr[td="a"]')
    console.type("to", f"DLQ.{queue}")
    console.expect("Could not count")
    console.replace("to", f"{queue}.review")
    console.confirm("Move 1 message")
    console.press("Purge", '//tr[td="b"]')
    console.confirm("Purge 1 message")
    assert [web.queue(name)["ready"] for name in (queue, f"{queue}.review", f"DLQ.{queue}")] == [
        3, 1, 0]
    console.open(f"queue/{queue}.review")
    console.expect(f"{queue}.review", "Dead letters by reason")
    console.press("Send back", '//tr[td="a"]')
    console.confirm("Send back 1 message")


def test_a_purge_hits_no_more_than_its_button_said(nodes, console, queue):
    for body in "held", "a", "b":
        console.web.send(queue, body)
    console.web.receive(queue, lease="1h")
    console.open(f"queue/{queue}")
    console.press("Purge")
    console.expect("Purge 2 messages")
    console.web.send(queue, "late")
    console.confirm("Purge 2 messages")
    assert sorted(bodies(stored(nodes, queue))) == ["held", "late"]
    console.press("Delete")
    console.confirm("Delete it with 2 messages")
    console.web.get(f"/v1/queues/{queue}", status=404)


def test_a_message_is_formatted_saved_edited_moved_and_deleted(nodes, console, queue, tmp_path):
    body = '{"order":9007199254740993, "n":1.10,"n":[],"to":{"street":"a, \\"b\\": {é}"}}'
    id = console.web.send(queue, body.encode(), properties='{"old": 1, "kept": 2}')["id"]
    console.web.send(queue, "bystander")
    console.open(f"message/{id}")
    console.expect('{\n  "order": 9007199254740993,\n  "n": 1.10,\n  "n": [],\n  "to": {\n'
                   '    "street": "a, \\"b\\": {é}"\n  }\n}')
    console.press("As sent")
    console.expect(body)
    assert console.download(tmp_path / f"{id}.json") == body.encode()
    console.press("Edit")
    console.replace("body", '{"order":1}')
    console.type("properties", '{"new": 9007199254740993}')
    console.type("unset", "old")
    console.screenshot("edit")
    console.confirm("Replace 1 message")
    mended, _ = stored(nodes, queue)
    assert (mended["body"], mended["properties"]) == (
        '{"order":1}', {"kept": 2, "new": 9007199254740993})
    console.expect(f"Edited: replaces {id}", '"order": 1', without=["Attempt"])
    console.press("Move")
    console.type("to", f"{queue}.other")
    console.confirm("Move 1 message")
    console.expect(f"Ready in {queue}.other")
    console.press("Delete")
    console.confirm("Delete 1 message")
    console.expect("Not stored", without=['"order"'])
    assert bodies(stored(nodes, queue) + stored(nodes, f"{queue}.other")) == ["bystander"]


@pytest.mark.parametrize("body, suffix", [(b"\0\xff\x80", "bin"), (b"a\r\nb", "txt")])
def test_a_body_that_no_text_box_can_hold_stays_whole(console, queue, tmp_path, body, suffix):
    console.open(f"message/{console.web.send(queue, body)['id']}")
    console.press("Edit")
    console.expect("change it with qctl edit")
    console.type("properties", '{"n": 1}')
    console.confirm("Replace 1 message")
    console.expect("Edited")
    [mended] = console.web.items(f"/v1/queues/{queue}/messages")
    assert console.download(tmp_path / f"{mended['id']}.{suffix}") == body


def test_an_order_is_found_in_all_queues_and_replayed(console, queue):
    web, order = console.web, f"{queue}'s order"
    web.policy(f"{queue}.>", {"retain": "1h"})
    paid, waiting = (web.send(f"{queue}.{name}", name, correlation_id=order)["id"]
                     for name in ("billing", "shipping"))
    other = web.send(f"{queue}.billing", "other", correlation_id="another")["id"]
    for _ in paid, other:
        web.settle(web.receive(f"{queue}.billing"), "ack")
    console.open()
    console.type("id", order, Keys.ENTER)
    console.expect(paid, waiting, f"{queue}.shipping", "acked", without=[other])
    console.screenshot("search")
    console.replace("id", paid + Keys.ENTER)
    console.expect("The message with this id", without=[waiting])
    console.press(paid)
    console.expect(f"Acked in {queue}.billing", "retained until")
    console.screenshot("retained")
    console.press("Replay")
    console.confirm("Replay 1 message")
    console.expect(f"Ready in {queue}.billing")
    console.press(f"{queue}.billing")
    console.press("Replay")
    console.type("since", "1h")
    console.confirm("Replay 1 message")
    assert bodies(web.items(f"/v1/queues/{queue}.billing/messages")) == ["billing", "other"]


def test_a_stuck_consumer_is_found_and_kicked(nodes, console, queue):
    name = "<img src=x> billing"
    console.web.send(queue, "x")
    worker = nodes.spawn("--name", name, "work", queue, "--selector", "JMSPriority = 4", "--",
                         "sh", "-c", "while kill -0 $PPID; do sleep 0.2; done")
    wait_until(lambda: console.web.queue(queue)["held"], "the worker to hold it")
    for page in "clients", f"queue/{queue}", "consumers":
        console.driver.get("about:blank")
        console.open(page)
        console.expect(name, "native")
        console.screenshot(f"stuck-{page.split('/')[0]}")
    console.expect("JMSPriority = 4")
    console.press("Kick", f"//tr[td='{queue}']")
    console.confirm("Kick and return 1 message")
    console.expect("1 message went back", without=["JMSPriority = 4"])
    assert console.web.receive(queue)["deliveries"] == 1
    worker.kill()


def test_the_queue_list_shows_rates_while_messages_flow(console, queue):
    def rates():
        row = re.search(rf"^{queue}\t.*", console.text, re.MULTILINE)
        return re.findall(r"[\d.]+/s", row[0]) if row else []

    def flowing():
        console.web.send(queue, "x")
        console.web.settle(console.web.receive(queue), "ack")
        return len(rates()) == 2

    console.open()
    console.attempt("//input[@aria-label='Filter queues']", lambda box: box.send_keys(queue))
    wait_until(flowing, "rates of sends and acks")
    console.screenshot("rates")
    wait_until(lambda: not rates(), "the rates to fall to nothing")


def test_send_search_pause_purge_and_policy(console, queue):
    web = console.web
    console.open()
    console.press("Create a queue")
    console.type("name", queue, Keys.ENTER)
    console.press("Send a message")
    console.type("body", "hello there")
    console.type("properties", '{"n": 2}')
    console.confirm("Send")
    console.expect("hello there")
    console.type("by", "Selector")
    console.type("text", "n =", Keys.ENTER)
    console.expect("position", without=["hello there"])
    console.type("text", " 2", Keys.ENTER)
    console.expect("hello there")
    console.press("Pause")
    console.expect("Resume")
    assert web.queue(queue)["paused"]
    console.press("Purge")
    console.confirm("Purge 1 message")
    assert web.queue(queue)["ready"] == 0
    console.press("Change")
    console.type("key", "ttl")
    console.type("value", "90", Keys.ENTER)
    console.expect("unit")
    console.type("value", "s")
    console.confirm("Set")
    console.press("Policies")
    console.press("Unset", f"//tr[td='{queue}']")
    console.screenshot("policies")
    console.confirm("Unset")
    assert queue not in [row["pattern"] for row in web.items("/v1/policies")]


@pytest.fixture
def guarded(make_cluster, tmp_path):
    (tmp_path / "secret").write_text("the secret of this cluster")
    secret = ["--secret-file", tmp_path / "secret"]
    cluster = make_cluster(1, qctl_flags=secret,
                           flags=lambda node: [*with_http(node), *secret, "--anonymous=false"])
    cluster.qctl("user", "add", "shop", input="sesame\n")
    cluster.qctl("send", "shop.q", "hello there")
    return cluster


def test_an_administrator_grants_revokes_and_removes(guarded, console):
    def grants():
        return {user["name"]: user["grants"] for user in guarded.json("user", "list")}

    guarded.qctl("user", "add", "ann", input="sesame\n")
    guarded.qctl("user", "grant", "ann", "admin", ">")
    console.log_in(guarded.node(1), "ann", "sesame")
    console.open("users")
    console.press("Grant", "//tr[td='shop']")
    console.type("rights", "send,fly")
    console.type("pattern", "shop.>", Keys.ENTER)
    console.expect("not 'send,fly'")
    console.replace("rights", "send, receive")
    console.confirm("Grant")
    console.expect("send, receive on shop.>")
    console.screenshot("users")
    console.press("Revoke", "//tr[td='shop']")
    console.replace("rights", "receive")
    console.confirm("Revoke")
    assert grants()["shop"] == [{"pattern": "shop.>", "rights": "send"}]
    console.press("Remove", "//tr[td='shop']")
    console.confirm("Remove")
    assert list(grants()) == ["ann"]
    guarded.node(1).wait_log("user ann: user.remove user=shop")


def logged_in(node, user, password):
    token = b64encode(f"{user}:{password}".encode()).decode()
    return Web(node, {"Authorization": f"Basic {token}"})


def test_an_administrator_adds_a_user_and_changes_its_password(guarded, console):
    node = guarded.node(1)
    guarded.qctl("user", "grant", "shop", "admin", ">")
    console.log_in(node, "shop", "sesame")
    console.open("users")
    console.press("Add a user")
    console.type("user", "bob")
    console.type("password", 'fïrst "one"')
    console.type("again", "fïrst", Keys.ENTER)
    console.expect("The two passwords differ", without=["fïrst"])
    console.screenshot("add-user")
    console.type("again", ' "one"')
    console.confirm("Add")
    logged_in(node, "bob", 'fïrst "one"').get("/v1/status")
    console.press("Password", "//tr[td='bob']")
    console.type("password", "second")
    console.type("again", "second")
    console.confirm("Change")
    logged_in(node, "bob", "second").get("/v1/status")
    node.wait_log("user shop: user.passwd user=bob")
    assert "rst" not in node.log and "=second" not in node.log


def test_a_user_changes_only_its_own_password_and_the_old_one_ends(guarded):
    node, new = guarded.node(1), '{"password": "new"}'
    shop = logged_in(node, "shop", "sesame")
    Web(node).post("/v1/users/bob", new, status=401)
    shop.post("/v1/users/bob", new, status=403)
    shop.call("PUT", "/v1/users/bob/password", new, status=403)
    for body in "", "hunter2", '{"password": ""}', '{"password": 1}', '{"password": "a", "b": 1}', \
            f'{{"password": "{"x" * 1025}"}}':
        error = shop.call("PUT", "/v1/users/shop/password", body, status=400).json["error"]
        assert "1 to 1024 bytes" in error and "hunter2" not in error
    shop.call("PUT", "/v1/users/shop/password", new)
    shop.get("/v1/status", status=401)
    logged_in(node, "shop", "new").get("/v1/status")


def test_a_monitor_sees_figures_but_no_bodies_and_changes_nothing(guarded, console):
    guarded.qctl("user", "grant", "shop", "monitor", ">")
    console.log_in(guarded.node(1), "shop", "sesame")
    console.open("queue/shop.q")
    console.expect("max-deliveries", "browse", without=["hello there"])
    console.press("Purge")
    console.expect("Could not count", "admin")
    console.screenshot("monitor")
    console.open("clients")
    console.expect("shop", "http · node 1")
    web = logged_in(guarded.node(1), "shop", "sesame")
    assert list(web.items("/v1/users")) == [
        {"name": "shop", "grants": [{"pattern": ">", "rights": "monitor"}]}]
    web.call("PUT", "/v1/users/shop/grants/%3E", rights="admin", status=403)
    web.call("DELETE", "/v1/users/shop/grants/%3E", rights="monitor", status=403)
    web.call("DELETE", "/v1/users/other", status=403)
    console.web.get("/v1/users", status=401)


def test_a_user_logs_in_and_sets_the_policy_of_its_own_queues(guarded, console):
    guarded.qctl("user", "grant", "shop", "admin", "shop.>")
    console.log_in(guarded.node(1), "shop", "sesame")
    console.open("queue/shop.q")
    console.expect("hello there")
    console.press("Change")
    console.expect("Set a policy")
    keys = [each.text for each in console.driver.find_elements(By.CSS_SELECTOR, "dialog option")]
    console.type("value", "3")
    console.confirm("Set")
    settings = guarded.json("policy", "show", "shop.q")
    assert keys == [setting["key"] for setting in settings] and settings[0]["value"] == "3"


def test_what_users_wrote_stays_text(console):
    web, markup = console.web, "<img src=x onerror=alert(1) '\"/#%"
    web.policy(markup, {"max-deliveries": 1})
    web.call("PUT", f"/v1/subscriptions/{segment(markup)}/{segment(markup)}")
    id = web.send(markup, markup, correlation_id=markup, **{f"property.{markup}": markup})["id"]
    fail(web, markup, 1, markup)
    for page in "", f"queue/DLQ.{segment(markup)}", f"message/{id}", "policies", "subscriptions", \
            f"search/{segment(markup)}":
        console.driver.get("about:blank")
        console.open(page)
        console.expect(markup, *([id] if "/" in page else []))
        assert console.driver.find_elements(By.CSS_SELECTOR, "main img") == []


def test_many_queues_are_loaded_in_parts_and_make_a_short_page(make_cluster, console):
    cluster = make_cluster(1, flags=with_http)
    console.web = Web(cluster.node(1))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: console.web.call("PUT", f"/v1/queues/many.{n:04}"), range(1050)))
    console.open()
    console.expect("Only the first 1,000", "1 to 100 of 1,000", "many.0000", without=["many.0100"])
    console.screenshot("many")
    console.press("Next")
    console.expect("101 to ", "many.0100", without=["many.0000"])
    console.press("Load more")
    console.expect("101 to 200 of 1,050", without=["Only the first"])
    console.driver.refresh()
    console.attempt("//input[@aria-label='Filter queues']", lambda box: box.send_keys("MANY.1049"))
    console.expect("many.1049", without=["many.0"])


def test_a_search_that_gets_no_answer_is_made_again(make_cluster, console):
    cluster = make_cluster(1, flags=with_http)
    console.web = Web(cluster.node(1))
    id = console.web.send("q", "x", correlation_id="order-1")["id"]
    console.open()
    console.expect("Node 1 leads")
    cluster.kill()
    console.type("id", "order-1", Keys.ENTER)
    console.expect("Search all queues", "This node does not answer")
    cluster.start()
    console.expect(id)


def test_nodes_that_are_stopped_or_unknown_are_not_shown_as_up_to_date(make_cluster, console):
    cluster = make_cluster(flags=with_http)
    console.web = Web(cluster.node(1))
    console.open()
    wait_until(lambda: console.text.count("up to date") == 3, "three good nodes")
    console.expect(f"free · {cluster.status()['nodes'][0]['version']}")
    cluster.kill()
    console.expect("This node does not answer", without=["up to date", "leads"])
    console.screenshot("all-nodes-down")
    cluster.start()
    cluster.node(2).stop()
    console.expect("unreachable", "not heard from")
    wait_until(lambda: console.text.count("up to date") == 2, "two good nodes")
    console.screenshot("one-node-down")
    cluster.node(3).kill()
    console.expect("No leader answers", without=["up to date"])
    console.open("clients")
    console.expect("Waiting for the cluster")
    console.screenshot("no-leader")
    cluster.start()
    console.web.send("q", "an HTTP client is listed once it has changed something")
    console.expect("connected", without=["Waiting for the cluster", "Loading"])


def test_the_description_has_every_route_and_argument():
    def arguments(operation):
        return {parameter["name"].removesuffix("NAME")
                for parameter in map(resolve, operation.get("parameters", []))
                if parameter["in"] == "query"}

    described = {(method.upper(), path): arguments(operation)
                 for path, operations in OPENAPI["paths"].items()
                 for method, operation in operations.items()}
    source = (ROOT / "node/gateway/http/routes.c").read_text()
    source = source.replace("MESSAGE_PARAMETERS,", re.search(r'{[^}]*"dedupe_id"[^}]*}', source)[0])
    rows = re.findall(r'{"([A-Z]+)", +"([^"]+)",[^{]*{([^}]*)}', source)
    assert described == {(method, path): set(re.findall(r'"([^"]+)"', names))
                         for method, path, names in rows}
