"""The console, in headless Chromium. Screenshots are left in build/screenshots/."""

import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from harness import BUILD, wait_until
from web import Web, segment, with_http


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
    console.expect("Sent back 1 message.", "Ready in orders")
    assert web.receive("orders")["id"] == ids[1]
    assert web.queue("DLQ.orders")["ready"] == 1
    console.open()
    console.expect("unreachable")


def test_one_group_of_dead_letters_is_sent_back(console, queue):
    web = console.web
    web.policy(queue, {"max-deliveries": 1})
    for reason in "it's down", "it's down", "bad data":
        web.send(queue, "x")
        fail(web, queue, 1, reason)
    console.open(f"queue/DLQ.{queue}")
    console.press("Send back", '//tr[td="it\'s down"]')
    console.confirm("Send back")
    console.expect("Sent back 2 messages.", "bad data", without=["it's down"])
    assert (web.queue(queue)["ready"], web.queue(f"DLQ.{queue}")["ready"]) == (2, 1)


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
    console.confirm("Purge")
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


def test_a_user_logs_in_and_sets_the_policy_of_its_own_queues(make_cluster, console, tmp_path):
    (tmp_path / "secret").write_text("the secret of this cluster")
    secret = ["--secret-file", tmp_path / "secret"]
    cluster = make_cluster(1, qctl_flags=secret,
                           flags=lambda node: [*with_http(node), *secret, "--anonymous=false"])
    cluster.qctl("user", "add", "shop", input="sesame\n")
    cluster.qctl("user", "grant", "shop", "admin", "shop.>")
    cluster.qctl("send", "shop.q", "hello there")
    console.web = Web(cluster.node(1))
    # This answers the browser's prompt, which a test cannot reach.
    console.driver.get(console.web.url.replace("//", "//shop:sesame@") + "/v1/status")
    console.open("queue/shop.q")
    console.expect("hello there")
    console.press("Change")
    console.expect("Set a policy")
    keys = [each.text for each in console.driver.find_elements(By.CSS_SELECTOR, "dialog option")]
    console.type("value", "3")
    console.confirm("Set")
    settings = cluster.json("policy", "show", "shop.q")
    assert keys == [setting["key"] for setting in settings] and settings[0]["value"] == "3"


def test_what_users_wrote_stays_text(console):
    web, markup = console.web, "<img src=x onerror=alert(1) '\"/#%"
    web.policy(markup, {"max-deliveries": 1})
    web.call("PUT", f"/v1/subscriptions/{segment(markup)}/{segment(markup)}")
    id = web.send(markup, markup, correlation_id=markup, **{f"property.{markup}": markup})["id"]
    fail(web, markup, 1, markup)
    for page in "", f"queue/DLQ.{segment(markup)}", f"message/{id}", "policies", "subscriptions":
        console.driver.get("about:blank")
        console.open(page)
        console.expect(markup, *([id] if "/" in page else []))
        assert console.driver.find_elements(By.CSS_SELECTOR, "main img") == []


def test_many_queues_make_a_short_page(console):
    for number in range(130):
        console.web.call("PUT", f"/v1/queues/many.{number}")
    console.open()
    console.expect("The first 100 of")
    console.attempt("//input[@aria-label='Filter queues']", lambda box: box.send_keys("MANY.99"))
    console.expect("many.99", without=["many.1"])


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
