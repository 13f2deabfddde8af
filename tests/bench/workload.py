"""What a workload is, and how it runs the load program."""

import json
import select
import subprocess
from dataclasses import dataclass
from typing import Callable

MIB = 1 << 20
LONG_S = 300
UNTIL_COUNT = {"duration_ms": LONG_S * 1000}
RATE = ["msgs_per_s"]


@dataclass
class Effort:
    seconds: float
    scale: float

    def times(self, count):
        return max(1, round(count * self.scale))

    def timed(self, share=1):
        return {"duration_ms": round(self.seconds * share * 1000)}


@dataclass
class Workload:
    name: str
    about: str
    measure: Callable  # Takes a cluster and an Effort, and returns figures.
    kept: list  # The names of the figures that are reported, where the broker has them.


class Load:
    """The cluster's load program, returned once its clock runs. See load/workloads.h."""

    def __init__(self, cluster, workload, servers=None, **settings):
        self.patience_s = LONG_S + settings.get("duration_ms", 0) / 1000
        self.process = cluster.spawn(command=cluster.load_command(workload, settings),
                                     servers=servers, stdout=subprocess.PIPE, bufsize=0)
        self.require(self.read_line() == b"started\n")

    def read_line(self):
        assert select.select([self.process.stdout], [], [], self.patience_s)[0], "the load hangs"
        return self.process.stdout.readline()

    def require(self, holds):
        assert holds, f"the load failed: {self.process.stderr_path.read_text()}"

    def figures(self):
        """Waits for its end."""
        line = self.read_line()
        self.require(self.process.wait(LONG_S) == 0)
        return json.loads(line)
