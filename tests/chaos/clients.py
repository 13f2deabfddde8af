"""Real qctl and Java processes that use a cluster until told to stop, and record what they saw."""

import itertools
import json
import secrets
import subprocess
import tempfile
import threading

from harness import PATIENCE_S, launch, run, wait_until
from history import History, Receipt, Send
from jms import JAVA

BATCH = 20


def new_bodies(numbers):
    return [f"{next(numbers)}-{secrets.token_hex(100)}" for _ in range(BATCH)]


def lines(bodies):
    return "".join(body + "\n" for body in bodies).encode()


def receipts(rows, acked):
    return [Receipt(row["body"], row["id"], row["deliveries"], acked, row.get("redelivered", False))
            for row in rows]


def rows_of(file):
    file.seek(0)
    return [json.loads(line) for line in file]


class Workload:
    """Each of `jobs` runs on a thread of its own. `qctl` is the command, without a verb."""

    def __init__(self, qctl, queue, stop):
        self.qctl, self.queue, self.stop = [*qctl, "--json"], queue, stop
        self.history = History()
        self.numbers = itertools.count()
        self.jobs = [self.produce, self.consume]

    def is_empty(self):
        shown = run(*self.qctl, "queue", "show", self.queue).rows[0]
        return shown["ready"] + shown["delayed"] + shown["held"] == 0

    def receive(self, *options, code):
        result = run(*self.qctl, "recv", self.queue, *options, code=code)
        self.history.receipts += receipts(result.rows, acked=result.returncode == 0)

    def drain(self):
        wait_until(lambda: self.receive("--all", code=(0, 3)) or self.is_empty(), "an empty queue")


class Stream(Workload):
    """One producer and one consumer that outwait every fault, and must see no error."""

    def produce(self):
        bodies = []
        with tempfile.TemporaryFile() as out:
            process = launch([*self.qctl, "send", self.queue, "--lines"],
                             stdin=subprocess.PIPE, stdout=out)
            with process:
                while not self.stop.wait(0.02):
                    bodies += new_bodies(self.numbers)
                    process.stdin.write(lines(bodies[-BATCH:]))
            ids = [row["id"] for row in rows_of(out)]
        assert (process.returncode, len(ids)) == (0, len(bodies))
        self.history.sends.append(Send(bodies, ids, 0))

    def consume(self):
        with tempfile.TemporaryFile() as out:
            process = launch([*self.qctl, "recv", self.queue, "--follow"], stdout=out)
            self.stop.wait()
            assert process.poll() is None, "the consumer ended by itself"
            process.terminate()
            process.wait(2 * PATIENCE_S)
            self.history.receipts += receipts(rows_of(out), acked=process.returncode == 0)
        self.history.in_order = True


class Impatient(Workload):
    """Short runs that give up in the middle of a fault. Half of the sends are transactions. Its
    consumer is the slower, so that a backlog lives through the faults."""

    def produce(self):
        for atomic in itertools.cycle([[], ["--atomic"]]):
            if self.stop.wait(0.05):
                return
            bodies = new_bodies(self.numbers)
            result = run(*self.qctl, "--timeout", "500ms", "send", self.queue, "--lines", *atomic,
                         input=lines(bodies), code=(0, 4, 5))
            self.history.sends.append(
                Send(bodies, [row["id"] for row in result.rows], result.returncode, bool(atomic)))

    def consume(self):
        while not self.stop.wait(0.05):
            self.receive("--timeout", "500ms", "-n", BATCH // 2, code=(0, 1, 3, 4, 5))


class Jms(Workload):
    """The producer and the consumer of Chaos.java, on ActiveMQ's client with a failover: URL."""

    def __init__(self, qctl, queue, stop, urls):
        super().__init__(qctl, queue, stop)
        self.url = f"failover:({','.join(urls)})?maxReconnectDelay=500"
        self.produced = threading.Event()
        self.history.in_order = True

    def play(self, role, wait):
        with tempfile.TemporaryFile() as out:
            process = launch([*JAVA, "Chaos", role, self.url, self.queue],
                             stdin=subprocess.PIPE, stdout=out)
            try:
                wait()
                process.communicate(timeout=2 * PATIENCE_S)
            finally:
                process.kill()
            assert process.returncode == 0, f"the JMS client failed to {role}"
            return rows_of(out)

    def produce(self):
        try:
            self.history.sends += [Send(**row) for row in self.play("produce", self.stop.wait)]
        finally:
            self.produced.set()

    def consume(self):
        """It empties the queue itself, since qctl would see other ids and counts."""
        def until_empty():
            self.produced.wait()
            wait_until(self.is_empty, "the JMS consumer to empty its queue")
        self.history.receipts += [Receipt(**row) for row in self.play("consume", until_empty)]
