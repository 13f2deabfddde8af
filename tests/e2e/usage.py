"""What the tests of qctl share: ways to use a cluster, and to look at what it holds."""

import json
import os
import pty
import select
import subprocess
from datetime import datetime

from harness import BUILD, PATIENCE_S, wait_until

WAIT = ["--wait", f"{PATIENCE_S}s"]


def lines(items):
    return "".join(f"{item}\n" for item in items)


def bodies(rows):
    return [row["body"] for row in rows]


def stored(cluster, queue):
    """The messages in a queue, which need not exist."""
    return cluster.json("peek", queue, "--all", code=(0, 1))


def wait_stored(cluster, queue, count):
    wait_until(lambda: len(stored(cluster, queue)) >= count, f"{count} in {queue}")
    return stored(cluster, queue)


def wait_counts(cluster, queue, **counts):
    def reached():
        shown = cluster.json("queue", "show", queue, code=(0, 1))
        return shown and counts.items() <= shown[0].items()
    wait_until(reached, f"{queue} to have {counts}")


def printed(process):
    """The whole lines that a spawned process has printed so far."""
    return process.stdout_path.read_text().split("\n")[:-1]


def seconds(time):
    return datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp()


def on_terminal(cluster, *arguments, typed=b""):
    """Runs qctl on a terminal, and returns its exit code and all that it showed."""
    ours, theirs = pty.openpty()
    process = cluster.spawn(*arguments, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "r+b", buffering=0) as terminal:
        terminal.write(typed)
        try:
            while select.select([terminal], [], [], PATIENCE_S)[0]:
                shown += terminal.read(65536)
        except OSError:  # How a terminal says that its other end has closed.
            pass
    return process.wait(PATIENCE_S), shown.decode().replace("\r\n", "\n")


class Transactor:
    """A client that stays connected and works in one transaction after another."""

    def __init__(self, cluster, program=BUILD / "asan/e2e/transact"):
        self.process = cluster.spawn(command=[program], text=True,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.communicate(timeout=PATIENCE_S)
        assert failure or self.process.returncode == 0

    def step(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def receive(self, queue, wait_ms=PATIENCE_S * 1000):
        message = self.step("receive", queue, wait_ms)
        assert not isinstance(message, str), message
        return message

    def send(self, queue, body):
        assert self.step("send", queue, body) is True

    def commit(self):
        assert self.step("commit") is True

    def rollback(self, reason="failed"):
        assert self.step("rollback", reason) is True
