"""A broker is a Cluster of the tests' harness. To add one, subclass OtherBroker and implement
load/broker.h."""

import contextlib
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from harness import BUILD, Cluster, run, wait_until
from jms import JAVA

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raftq-peers"


def words(settings):
    return [f"{name}={value}" for name, value in settings.items()]


def installed(name, command_for):
    """Returns a folder in the cache, which `command_for(folder)` fills the first time."""
    folder = CACHE / name
    if not (folder / ".complete").exists():
        command = command_for(folder)
        print(f"Installing {name} in {CACHE}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        run(*command, timeout=1800)
        (folder / ".complete").touch()
    return folder


class Broker(Cluster):
    name = None
    driver = None  # Its name in load/main.c.
    size = 3
    workloads = ("backlog", "stream", "stream-100", "senders", "latency", "failover")
    warm_up_share = 0.25  # Of the measured time.
    sends_once = False  # Its client repeats a send after a failover without making a duplicate.

    def __init__(self, directory):
        super().__init__(directory, self.size, plain=True)

    @classmethod
    def install(cls):
        """Fetches what it lacks, and returns the broker's version."""
        raise NotImplementedError

    def client_address(self, node):
        return node.address

    def leader_first(self):
        leader = self.leader()
        return ",".join(self.client_address(node) for node in
                        sorted(self.awake, key=lambda node: node is not leader))

    def load_command(self, workload, settings):
        return [BUILD / "bench/load", workload, f"broker={self.driver}", *words(settings)]


class OtherBroker(Broker):
    """Its subclasses give command_of(node), leader(), and a wait_settled() that also creates the
    queue."""

    def add_node(self):
        node = super().add_node()
        node.command = partial(self.command_of, node)
        return node

    def wait_for(self, what, probe):
        """As wait_until, for a probe that may find the port closed or silent."""
        def attempt():
            for node in self.nodes:
                assert node.running, f"{node} ended\n{node.log[-2000:]}"
            with contextlib.suppress(OSError):
                return probe()
        return wait_until(attempt, what)

    def close(self):
        """An orderly stop takes some brokers many seconds."""
        for node in self.nodes:
            if node.running:
                node.process.kill()
            if node.process:
                node.wait_exit()
        super().close()


class JmsLoad:
    """For a Broker that jms/Load.java drives. JAVA has the optimising compiler off, which in a
    client that lives for seconds would only take CPU from the broker."""

    workloads = ("stream", "senders", "latency")
    warm_up_share = 0.5

    def load_command(self, workload, settings):
        return [*JAVA, "Load", workload, *words(settings)]
