"""Clients that keep orders flowing by every way in, and that fail at the first error, loss or
repeat. Each works in rounds on a queue of its own."""

import contextlib
import itertools
import secrets
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import PATIENCE_S, run, wait_until
from test_stomp import Client
from usage import WAIT, Transactor, bodies, lines, printed, stored, wait_counts
from web import Web

PASSWORD = "open sesame"


class Flow:
    def __init__(self, cluster, queue, program=None):
        self.cluster, self.queue, self.program = cluster, queue, program
        self.rounds = 0

    def finish(self):
        wait_counts(self.cluster, self.queue, sent=self.rounds, acked=self.rounds)


class Stream(Flow):
    """One producer and one consumer, with requests in flight at all times."""

    def __init__(self, cluster, queue, producer, consumer):
        super().__init__(cluster, queue)
        self.sent = []
        self.producer = cluster.spawn("send", queue, "--lines", command=[producer],
                                      stdin=subprocess.PIPE, text=True)
        self.consumer = cluster.spawn("recv", queue, "--follow", command=[consumer])

    def step(self, gateway):
        wait_until(lambda: len(printed(self.consumer)) >= len(self.sent) - 20, "the stream")
        batch = [secrets.token_hex(200) for _ in range(10)]
        self.sent += batch
        print(lines(batch), end="", file=self.producer.stdin, flush=True)

    def finish(self):
        self.producer.stdin.close()
        assert self.producer.wait(PATIENCE_S) == 0
        wait_counts(self.cluster, self.queue, sent=len(self.sent), acked=len(self.sent))
        self.consumer.terminate()
        assert self.consumer.wait(PATIENCE_S) == 0
        assert printed(self.consumer) == self.sent


class Transactions(Flow):
    def __init__(self, cluster, queue, program):
        super().__init__(cluster, queue)
        self.client = Transactor(cluster, program)

    def step(self, gateway):
        self.client.send(self.queue, self.rounds)
        self.client.commit()
        for deliveries, end in enumerate([self.client.rollback, self.client.commit], 1):
            order = self.client.receive(self.queue)
            assert (order["body"], order["deliveries"]) == (str(self.rounds), deliveries)
            self.client.send(f"{self.queue}.billed", order["body"])
            end()

    def finish(self):
        with self.client:
            billed = bodies(stored(self.cluster, f"{self.queue}.billed"))
        assert billed == [str(number) for number in range(self.rounds)]


class Commands(Flow):
    """A user with rights on its own names alone, who runs qctl for each step."""

    def __init__(self, cluster, queue, program):
        super().__init__(cluster, queue, program)
        cluster.qctl("user", "add", queue, input=PASSWORD)
        cluster.qctl("user", "grant", queue, "send,receive,admin", f"{queue}.>")
        self.qctl("subscribe", f"{queue}.events", queue, "--selector", "amount > 10")

    def qctl(self, *arguments, code=0):
        return run(self.program, "--json", "--user", self.queue, *arguments, code=code,
                   env=self.cluster.client_env({"QCTL_PASSWORD": PASSWORD}))

    def step(self, gateway):
        self.qctl("policy", "set", self.queue, f"max-length={self.rounds + 1}")
        for duplicate in (False, True):
            [sent] = self.qctl("publish", f"{self.queue}.events", self.rounds, "-p", "amount:=11",
                               "--dedupe-id", self.rounds).rows
            assert sent["duplicate"] is duplicate
        [order] = self.qctl("recv", self.queue, "--selector", "amount = 11", *WAIT).rows
        assert order["id"] == sent["id"]
        assert "elsewhere" in self.qctl("send", "elsewhere", "x", code=1).stderr


class Stomp(Flow):
    """Keeps its connection until its node is about to stop."""
    node = client = None

    def step(self, gateway):
        if self.node is not gateway:
            self.leave()
            self.node = gateway
            self.client = Client(gateway).subscribe(self.queue, "client-individual")
        for duplicate in (None, "true"):
            receipt = self.client.send(self.queue, str(self.rounds), {"dedupe-id": self.rounds})
            assert receipt.headers.get("duplicate") == duplicate
        for command in ("NACK", "ACK"):
            order = self.client.receive()
            assert order.body.decode() == str(self.rounds)
            self.client.settle(command, order)

    def leave(self):
        if self.client:
            self.client.call("UNSUBSCRIBE", {"id": self.queue})
            self.client.drop()

    def finish(self):
        self.leave()
        super().finish()


class Http(Flow):
    def step(self, gateway):
        web = Web(gateway)
        for status in (201, 200):
            web.send(self.queue, str(self.rounds), status=status, dedupe_id=self.rounds,
                     **{"property.amount": "11"})
        for how in ("rollback", "ack"):
            order = web.receive(self.queue, wait=f"{PATIENCE_S // 2}s")
            assert order["body"] == str(self.rounds)
            web.settle(order, how)


class Orders:
    """Runs each flow on a thread. STOMP and HTTP use the node `gateway`."""

    def __init__(self, flows, gateway):
        self.flows, self.gateway = flows, gateway
        self.ending = threading.Event()

    def repeat(self, flow):
        for flow.rounds in itertools.count():
            if self.ending.wait(0.03):
                return
            flow.step(self.gateway)

    @contextlib.contextmanager
    def flowing(self):
        with ThreadPoolExecutor(len(self.flows)) as threads:
            self.jobs = [threads.submit(self.repeat, flow) for flow in self.flows]
            try:
                yield self
            finally:
                self.ending.set()
        for job, flow in zip(self.jobs, self.flows):
            job.result()
            flow.finish()

    def wait_round(self):
        """Waits until every flow has begun a round after this call, and ended it."""
        goals = [flow.rounds + 2 for flow in self.flows]

        def done():
            for job in self.jobs:
                if job.done():
                    job.result()
            return all(flow.rounds >= goal for flow, goal in zip(self.flows, goals))
        wait_until(done, "a round of every flow")
