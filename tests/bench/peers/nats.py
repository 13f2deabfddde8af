"""NATS JetStream: three nodes, a replicated work-queue stream, a durable pull consumer."""

import json
import socket

from harness import ROOT, run
from peers.broker import OtherBroker, installed

STREAM = {"name": "bench", "subjects": ["bench"], "retention": "workqueue", "storage": "file",
          "num_replicas": 3}
CONSUMER = {"durable_name": "bench", "ack_policy": "explicit", "max_ack_pending": 1000}


class Nats(OtherBroker):
    name = driver = "nats"
    storage_options = {}

    @classmethod
    def install(cls):
        # Debian 12 and 13 have much older versions.
        cls.server = installed("forky-nats-server", lambda folder: [
            ROOT / ".make/debian-unpack.sh", "forky", "nats-server", folder
        ]) / "usr/sbin/nats-server"
        return run(cls.server, "--version").stdout.split()[-1].lstrip("v")

    def command_of(self, node):
        config = node.data.with_suffix(".conf")
        config.write_text(json.dumps({
            "server_name": f"node{node.id}",
            "listen": node.address,
            "jetstream": {"store_dir": str(node.data), **self.storage_options},
            "cluster": {"name": "bench", "listen": node.reserve("route").address,
                        "routes": [f"nats://{each.reserve('route').address}"
                                   for each in self.nodes]},
        }, indent=2))
        return [self.server, "--config", config]

    def wait_settled(self):
        self.wait_for("the stream", lambda: self.request("STREAM.CREATE.bench", STREAM))
        self.wait_for("the consumer", lambda: self.request(
            "CONSUMER.DURABLE.CREATE.bench.bench", {"stream_name": "bench", "config": CONSUMER}))
        self.wait_for("one node to lead both", self.align_leaders)

    def leader(self):
        return self.leader_of("STREAM.INFO.bench")

    def leader_of(self, info_api):
        name = self.wait_for(
            "a leader", lambda: self.request(info_api).get("cluster", {}).get("leader"))
        return self.node(int(name.removeprefix("node")))

    def align_leaders(self):
        """The consumer elects its own leader. Left to chance, that adds a hop to some runs."""
        if self.leader_of("CONSUMER.INFO.bench.bench") is self.leader():
            return True
        self.request("CONSUMER.LEADER.STEPDOWN.bench.bench",
                     {"placement": {"preferred": f"node{self.leader().id}"}})
        return False

    def request(self, api, body=None):
        """Calls the JetStream API. A refusal gives an empty result, and silence an OSError."""
        payload = json.dumps(body) if body else ""
        with socket.create_connection(("127.0.0.1", self.node(1).port), timeout=1) as link:
            link.sendall(f'CONNECT {{"verbose":false}}\r\nSUB reply 1\r\n'
                         f"PUB $JS.API.{api} reply {len(payload)}\r\n{payload}\r\n".encode())
            with link.makefile("rb") as lines:
                for line in lines:
                    if line.startswith(b"MSG "):
                        reply = json.loads(lines.read(int(line.split()[-1])))
                        return {} if "error" in reply else reply
        return {}


class NatsSync(Nats):
    name = "nats-sync"
    storage_options = {"sync_interval": "always"}
