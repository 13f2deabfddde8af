"""The C client on real nodes: its examples, built as users build them, and its behaviour when the
cluster is full, frozen or failing."""

import json
import os
import re
import resource
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE_S, ROOT, Port, run, wait_until

EXAMPLES = ROOT / "client/examples"
PROGRAMS = ROOT / "tests/e2e/programs"
STRICT = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
MIB = 1 << 20
# How late a deadline may be seen on a loaded machine. The default timeout is twice this.
SLACK_S = 5


def make(*arguments):
    run("make", "--no-print-directory", f"BUILD={BUILD.relative_to(ROOT)}", *arguments, cwd=ROOT,
        timeout=280)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """build(SOURCE..., needs=...) compiles a program against the installed library."""
    prefix = tmp_path_factory.mktemp("prefix")
    make("install-client", f"PREFIX={prefix}")

    def compile(*sources, needs=()):
        flags = run("pkg-config", "--cflags", "--libs", "qclient", *needs,
                    env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}).stdout
        program = prefix / sources[0].stem
        run("cc", *STRICT, "-O1", *sources, "-o", program, *shlex.split(flags))
        return program
    return compile


@pytest.fixture
def example(build, shared):
    """Runs one, and returns the lines that it printed."""
    return lambda name: run(build(EXAMPLES / f"{name}.c"), shared.servers).stdout.splitlines()


def test_send_and_receive(example, shared):
    [sent] = example("send")
    assert sent == f"sent {shared.json('peek', 'greetings')[0]['id']}"
    assert example("receive") == ["hello"]
    assert shared.queue("greetings")["acked"] == 1


def test_listener_acks_successes_and_gives_the_reason_for_a_failure(build, single):
    single.qctl("policy", "set", "greetings", "max-deliveries=2", "retry-delay=0s")
    listener = single.spawn(single.servers, command=[build(EXAMPLES / "listener.c")])
    for body in ("hi", "", "there"):
        single.qctl("send", "greetings", input=body)
    [dead] = single.json("recv", "DLQ.greetings", "--wait", f"{PATIENCE_S}s")
    assert [each["reason"] for each in dead["history"]] == ["the greeting is empty"] * 2
    assert dead["history"][0]["consumer"].startswith(f"listener:{listener.pid}@")
    wait_until(lambda: single.queue("greetings")["acked"] == 2)
    listener.send_signal(signal.SIGINT)
    assert listener.wait(PATIENCE_S) == 0
    assert listener.stdout_path.read_text() == "hi\nthere\n"


def test_worker_pool_leaves_no_job_behind_a_slow_one(build, single):
    pool = single.spawn(single.servers, command=[build(EXAMPLES / "worker_pool.c")])
    wait_until(lambda: any(row["consumers"] == 4 for row in single.json("queue", "list")))
    single.qctl("send", "jobs", "--lines", input="3600000\n" + "1\n" * 40)
    wait_until(lambda: single.queue("jobs")["acked"] == 40)
    assert single.queue("jobs")["held"] == 1
    assert len(set(pool.stdout_path.read_text().splitlines())) == 3


def start_requester(build, cluster, *arguments):
    return subprocess.Popen([build(EXAMPLES / "request.c"), cluster.servers, *arguments], text=True,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def ask(requester, line):
    print(line, file=requester.stdin, flush=True)
    return requester.stdout.readline().strip()


def test_request_gets_its_reply_also_after_an_idle_client_has_lost_its_queue(build, cluster):
    def reply_queues():
        return [row["name"] for row in cluster.json("queue", "list") if row["temporary"]]

    cluster.spawn(cluster.servers, command=[build(EXAMPLES / "reply.c")])
    with start_requester(build, cluster) as requester:
        assert [ask(requester, word) for word in ("one", "two")] == ["ONE", "TWO"]
        [first] = reply_queues()
        cluster.qctl("queue", "delete", first, "--force")
        assert ask(requester, "three") == "THREE"
        cluster.leader().kill()
        assert ask(requester, "four") == "FOUR"
    assert requester.returncode == 0
    assert reply_queues() == []


def test_request_drops_the_late_reply_to_an_earlier_one(build, single):
    with start_requester(build, single, "3s") as requester:
        assert "no reply came in time" in ask(requester, "early")
        single.spawn(single.servers, command=[build(EXAMPLES / "reply.c")])
        wait_until(lambda: single.queue("shout")["acked"] == 1)
        assert ask(requester, "late") == "LATE"


def test_reply_goes_to_a_topic_and_fails_a_request_that_names_no_place(build, single):
    single.qctl("policy", "set", "shout", "max-deliveries=1")
    single.qctl("subscribe", "news", "readers")
    single.spawn(single.servers, command=[build(EXAMPLES / "reply.c")])
    [sent] = single.json("send", "shout", "hi", "--reply-to", "/topic/news")
    [reply] = single.json("recv", "readers", "--wait", f"{PATIENCE_S}s")
    assert (reply["body"], reply["correlation_id"]) == ("HI", sent["id"])
    single.qctl("send", "shout", "hi")
    [dead] = single.json("recv", "DLQ.shout", "--wait", f"{PATIENCE_S}s")
    assert "no reply-to" in dead["history"][0]["reason"]


def test_story_poison_message(example, shared):
    assert example("poison_message") == [
        *(f"delivery {n}: This is a text message" for n in (1, 2, 3)),
        "no further delivery",
        "dead letter from poison, order 42: This is a text message"]
    assert shared.queue("DLQ.poison")["acked"] == 1


def test_story_nothing_is_lost(example, shared):
    assert example("nothing_is_lost") == ["found in DLQ.payments: the bank is down",
                                          "paid: 100 EUR to Ada"]
    assert shared.queue("payments")["acked"] == 1


def test_story_virtual_topic(example):
    assert example("virtual_topic") == [
        "published placed to 2", "published cancelled to 1", "shipping failed placed",
        "billing handled placed", "billing handled cancelled", "dead letters of shipping: 1",
        "shipping handled placed"]


def test_story_redelivery_policy(example):
    lines = example("redelivery_policy")
    assert {line for line in lines if not line.startswith(" ")} == {
        "reminder: expired in jobs.mail", "report: max-deliveries in jobs.print"}
    waits = [int(wait) for wait in re.findall(r"after (\d+) ms", "".join(lines))]
    for wait, due in zip(waits, (50, 100, 200, 200), strict=True):
        assert wait >= int(0.85 * due)


def test_story_duplicate_detection(example):
    stored, duplicate, waiting = example("duplicate_detection")
    assert duplicate == stored.replace("stored as", "duplicate of") != stored
    assert waiting == "messages waiting: 1"


def test_story_redelivery_policy_with_ten_thousand_connections(build, make_cluster):
    clients = 10_000
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < clients + 1000:
        pytest.skip("the hard limit on open files is too low")
    cluster = make_cluster(plain=True)
    cluster.qctl("policy", "set", "crowd.>", "max-deliveries=3", "retry-delay=50ms",
                 "retry-multiplier=2", "retry-max-delay=80ms", "retry-jitter=0.15",
                 "dead-letter=DLQ.crowd")
    servers = ",".join(node.address for node in [cluster.leader(), *cluster.followers()])
    crowd = cluster.spawn(servers, clients, command=[build(PROGRAMS / "crowd.c")],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert json.loads(crowd.stdout.readline() or "null") == {
        "confirmed": 100_000, "acked": 80_000, "exhausted": 10_000, "expired": 10_000}
    wait_until(lambda: cluster.queue("crowd.work")["consumers"] == clients)
    for queue in cluster.json("queue", "list"):
        assert (queue["ready"], queue["delayed"], queue["held"]) == (0, 0, 0)
    for node in cluster.nodes:
        status = Path(f"/proc/{node.process.pid}/status").read_text()
        peak = re.search(r"VmHWM:\s+(\d+) kB", status)
        assert (int(peak[1]) * 1024 if peak else node.resident_bytes()) < 256 * MIB
    crowd.stdin.close()
    assert crowd.wait(PATIENCE_S) == 0


def order_service(build, style):
    if style == "shell":
        return EXAMPLES / "orders/orders.sh"
    return build(EXAMPLES / f"orders/{style}.c", EXAMPLES / "orders/order.c",
                 needs=["libuv"] if style == "libuv" else [])


@pytest.mark.parametrize("style", ["blocking", "libuv", "shell"])
def test_order_service_bills_each_order_once_across_a_failover(build, cluster, style):
    def place(numbers):
        orders = [{"body": f"item {n}", "properties": {"quantity": n, "cents": 2}} for n in numbers]
        cluster.qctl("send", "orders.new", "--jsonl", input="\n".join(map(json.dumps, orders)))

    program = order_service(build, style)
    cluster.qctl("subscribe", "orders.billed", "invoices")
    place(range(0, 150))
    service = cluster.spawn(cluster.servers, command=[program],
                            env={"PATH": f"{BUILD}/bin:{os.environ['PATH']}"})
    wait_until(lambda: cluster.queue("invoices")["ready"] > 0)
    cluster.kill_leader()
    place(range(150, 301))
    wait_until(lambda: cluster.queue("orders.new")["acked"] == 300)
    service.send_signal(signal.SIGINT)
    assert service.wait(PATIENCE_S) == 0
    invoices = cluster.json("recv", "invoices", "--all")
    assert [each["properties"]["total_cents"] for each in invoices] == list(range(2, 602, 2))
    [dead] = cluster.json("peek", "DLQ.orders.new")
    assert (dead["body"], dead["dead"]["cause"]) == ("item 0", "rejected")


@pytest.fixture(scope="module")
def puppet_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("puppet") / "puppet"
    library = BUILD / "asan/lib/libqclient.a"
    run("cc", *STRICT, "-g", "-fsanitize=address,undefined", f"-I{ROOT}/client",
        PROGRAMS / "puppet.c", library, "-lssl", "-lcrypto", "-o", program)
    return program


class Puppet:
    """A client under sanitizers, which makes the calls that it is told to."""

    def __init__(self, program, cluster, queue, servers=None):
        self.process = cluster.spawn(servers or cluster.servers, queue, command=[program],
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.call(f"timeout {PATIENCE_S * 1000}")

    def begin(self, line):
        self.began = time.monotonic()
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()

    def end(self, expected="done"):
        status, _, detail = self.process.stdout.readline().decode().strip().partition("|")
        self.took = time.monotonic() - self.began
        assert status == expected, detail
        return detail

    def call(self, line, expected="done"):
        self.begin(line)
        return self.end(expected)

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_S) == 0


@pytest.fixture
def puppet(puppet_program, queue):
    return lambda cluster, servers=None: Puppet(puppet_program, cluster, queue, servers)


def test_full_queue_is_refused_and_frozen_cluster_is_of_unknown_outcome(puppet, single, queue):
    single.qctl("policy", "set", queue, "max-length=1")
    client = puppet(single)
    client.call("send 1")
    assert queue in client.call("send 1", "refused")
    single.node(1).pause()
    client.call("timeout 1000")
    client.call("send 1", "outcome unknown")
    assert 1 <= client.took < 1 + SLACK_S
    client.exit()


def test_wait_sleeps_and_ends_whether_or_not_the_socket_is_non_blocking(puppet, shared, queue):
    client = puppet(shared)

    def cpu_s():
        ticks = Path(f"/proc/{client.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(ticks[11]) + int(ticks[12])) / os.sysconf("SC_CLK_TCK")

    for preparation in "flush", "nonblock":
        client.call(preparation)
        client.call("send 3")
        assert client.call(f"receive {PATIENCE_S * 1000}") == "3"
        before_s = cpu_s()
        client.call("receive 500", "empty")
        assert 0.5 <= client.took < SLACK_S and cpu_s() - before_s < 0.1
    client.exit()


def test_unreachable_cluster_is_not_done_and_says_why(puppet, shared):
    port = Port()
    client = puppet(shared, port.address)
    client.call("timeout 200")
    assert f"{port.address}: Connection refused" in client.call("send 1", "not done")
    client.call("receive 60000", "not done")
    assert client.took < SLACK_S
    client.call("close")
    client.exit()


def test_idle_client_whose_connection_has_died_stores_one_copy(puppet, single, queue):
    client = puppet(single)
    client.call("send 1")
    single.restart()
    client.call("send 1")
    assert single.queue(queue)["ready"] == 2
    client.exit()


def test_caller_survives_a_node_that_dies_in_mid_send(puppet, cluster, queue):
    client = puppet(cluster)
    client.call("send 1")
    leader = cluster.leader()
    leader.pause()
    client.call("start 4000")
    client.begin("flush")
    leader.kill()
    client.end()
    assert cluster.queue(queue)["ready"] == 4001
    assert client.call("close") == "4000"
    client.exit()


def test_silent_leader_is_left_and_held_messages_stay_held(puppet, cluster, queue):
    client = puppet(cluster)
    client.call("send 3")
    client.call("receive 60000")
    leader = cluster.leader()
    leader.pause()
    client.call("ack 0")
    leader.resume()
    shown = cluster.queue(queue)
    assert (shown["acked"], shown["redelivered"]) == (1, 0)
    client.exit()


def test_leaving_a_stalled_leader_does_not_lose_the_consumer(puppet, single, queue):
    client = puppet(single)
    client.call("send 3")
    client.call("receive 60000")
    single.node(1).pause()
    client.call("timeout 3000")
    client.call("receive 0", "not done")
    single.node(1).resume()
    # This outlasts the second within which a consumer whose socket has closed must resume.
    single.qctl("recv", "other", "--wait", "1500ms", code=3)
    assert single.queue(queue)["held"] == 1
    client.call(f"timeout {PATIENCE_S * 1000}")
    client.call("ack 0")
    client.exit()


def test_close_is_bounded_with_messages_held_and_sends_in_flight(puppet, single):
    client = puppet(single)
    for size in (1, 2):
        client.call(f"send {size}")
        client.call("receive 60000")
    single.node(1).pause()
    client.call("start 3000")
    client.call("timeout 500")
    assert client.call("close", "outcome unknown") == "3000 x xx"
    assert client.took < SLACK_S
    client.exit()


def test_clean_close_counts_only_what_the_application_saw(puppet, shared, queue):
    shared.qctl("policy", "set", queue, "retry-delay=0s")
    shared.qctl("send", queue, "--lines", input="seen\nunseen\n")
    client = puppet(shared)
    client.call("receive 60000")
    assert client.call("close") == "0 seen"
    assert [row["deliveries"] for row in shared.json("recv", queue, "--all")] == [2, 1]
    client.exit()


def test_largest_message_passes_through_a_follower_named_by_host(puppet, shared):
    client = puppet(shared, f"localhost:{shared.followers()[0].port}")
    assert "16 MiB" in client.call(f"send {16 * MIB + 1}", "refused")
    client.call(f"send {16 * MIB}")
    assert client.call("receive 0") == str(16 * MIB)
    client.call("ack 0")
    client.call("ack 0", "refused")
    client.call("receive 0", "empty")
    client.exit()


def test_temporary_queue_ends_with_its_client_even_after_a_restart(puppet, single, queue):
    client = puppet(single)
    client.call("temp")
    single.restart()
    assert single.queue(queue)["temporary"]
    client.call("close")
    single.qctl("queue", "show", queue, code=1)
    client.exit()
