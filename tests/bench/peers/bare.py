"""bare.c in the place of a broker. It is its own nodes and its own load."""

from harness import BUILD
from peers.broker import Broker

BATCH, IN_FLIGHT = 500, 1000


class Bare(Broker):
    name = "bare"
    size = 0
    workloads = ("stream", "stream-100", "latency")

    @classmethod
    def install(cls):
        return ""

    def start(self):
        return self

    def leader_first(self):
        return None

    def load_command(self, workload, settings):
        shape = (1, 1) if workload == "latency" else (BATCH, IN_FLIGHT)
        return [BUILD / "bench/bare", self.directory, settings.get("size", 1024), *shape,
                settings["duration_ms"]]
