"""The compose cluster under faults, for CHAOS_SECONDS. They touch only the containers, network and
volumes of the test's own compose project."""

import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from clients import Impatient, Jms, Stream
from harness import SMALL, run
from jms import url_of
from test_compose import IDS, Compose

SECONDS = int(os.environ.get("CHAOS_SECONDS", 60))
SEED = int(os.environ.get("CHAOS_SEED", 1))


class Faults:
    """Each fault lasts a while and is then mended. Half of them hit the leader."""

    def __init__(self, compose):
        self.compose, self.random, self.counts = compose, random.Random(SEED), Counter()

    def docker(self, verb, *ids):
        run("docker", verb, *[self.compose.containers[id] for id in ids])

    def last(self):
        time.sleep(self.random.uniform(0.1, 3))

    def kill(self, id):
        self.docker("kill", id)
        self.last()
        self.docker("start", id)

    def kill_all(self, id):
        self.docker("kill", *IDS)
        self.docker("start", id)
        self.last()
        self.docker("start", *IDS)

    def pause(self, *ids):
        self.docker("pause", *ids)
        try:
            self.last()
        finally:
            self.docker("unpause", *ids)

    def pause_majority(self, id):
        self.pause(id, id % len(IDS) + 1)

    def partition(self, id):
        where = [self.compose.network(id)[0], self.compose.containers[id]]
        run("docker", "network", "disconnect", *where)
        self.last()
        run("docker", "network", "connect", "--alias", f"node{id}", *where)

    def wipe(self, id):
        self.compose.qctl(id, "cluster", "check")
        self.docker("kill", id)
        self.docker("rm", id)
        run("docker", "volume", "rm", f"{self.compose.project}_data{id}")
        self.compose.up(id)

    def strike_until(self, end):
        """Every kind comes once before any comes again."""
        kinds = [self.kill, self.kill_all, self.pause, self.pause_majority, self.partition,
                 self.wipe]
        while time.monotonic() < end:
            for fault in self.random.sample(kinds, len(kinds)):
                leader, *followers = self.compose.wait_whole()
                assert not any(self.compose.inspect(id)["RestartCount"] for id in IDS), "a crash"
                fault(self.random.choice([leader, leader, *followers]))
                self.counts[fault.__name__] += 1
        self.compose.wait_whole()


def shrink(compose):
    """So that snapshots, compaction and transfers are under way when faults strike."""
    settings = {"QNODE_" + flag[2:].upper().replace("-", "_"): value
                for flag, value in zip(SMALL[::2], SMALL[1::2])}
    override = compose.directory / "small.yml"
    override.write_text(json.dumps(
        {"services": {f"node{id}": {"environment": settings} for id in IDS}}))
    compose.env["COMPOSE_FILE"] += f":{override}"


def play(compose):
    stop, faults = threading.Event(), Faults(compose)
    workloads = [Stream(compose.qctl_command(*IDS), "stream", stop),
                 Jms(compose.qctl_command(*IDS), "jms", stop,
                     [url_of(compose.gateways[id]) for id in IDS]),
                 *[Impatient(compose.qctl_command(id), f"port{id}", stop) for id in IDS]]
    compose.qctl(1, "policy", "set", ">", "max-deliveries=unlimited", "retry-delay=0s")
    for workload in workloads[2:]:
        # What a consumer held when it gave up must return before the end.
        compose.qctl(1, "policy", "set", workload.queue, "lease=5s")
    with ThreadPoolExecutor(2 * len(workloads)) as threads:
        jobs = [threads.submit(job) for workload in workloads for job in workload.jobs]
        try:
            faults.strike_until(time.monotonic() + SECONDS)
        finally:
            stop.set()
    for job in jobs:
        job.result()
    print(f"\nseed {SEED}, faults: {dict(faults.counts)}")
    return workloads


def judge(workload):
    workload.drain()
    history = workload.history
    confirmed = sum(len(send.ids) for send in history.sends)
    print(f"{workload.queue}: {confirmed} confirmed, {len(history.receipts)} received; "
          f"sends by exit code: {dict(Counter(send.code for send in history.sends))}")
    assert confirmed > 0
    faults = history.faults()
    shown = [(fault, body[:20], [(each.deliveries, each.acked) for each in history.receipts
                                 if each.body == body]) for fault, body in faults[:20]]
    assert not faults, f"{len(faults)} faults, with their deliveries and acks: {shown}"


def test_faults_lose_and_repeat_nothing(tmp_path, capsys):
    compose = Compose(tmp_path)
    shrink(compose)
    with compose.running(), capsys.disabled():
        for workload in play(compose):
            judge(workload)
        compose.qctl(1, "cluster", "check")
