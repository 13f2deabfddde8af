"""Runs workloads on local clusters in interleaved rounds, and prints medians, ranges and ratios."""

import argparse
import contextlib
import json
import os
import platform
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "e2e"))

import compared  # noqa: E402
import shapes  # noqa: E402
from harness import BUILD  # noqa: E402
from peers import PEERS, USUAL_PEERS, RaftQ  # noqa: E402
from table import table  # noqa: E402
from workload import Effort  # noqa: E402


def positive(kind):
    def parse(text):
        if not 0 < kind(text) < 1000:
            raise argparse.ArgumentTypeError(f"{text} is not above 0 and under 1000")
        return kind(text)
    parse.__name__ = kind.__name__
    return parse


def peer_list(text):
    for name in set(text.split(",")) - set(PEERS):
        raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(PEERS)}")
    return [PEERS[name] for name in dict.fromkeys(text.split(","))]


def add_suite(suites, name, target, workloads):
    parser = suites.add_parser(
        name, prog=f"make {target} BENCH=", description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="workloads:\n" + "\n".join(f"  {each.name:14}{each.about}" for each in workloads))
    parser.set_defaults(workloads=workloads, peers=[RaftQ])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="the default is all")
    parser.add_argument("--runs", type=positive(int), default=3, help="of each, interleaved (3)")
    parser.add_argument("--seconds", type=positive(float), default=5, help="of sending (5)")
    parser.add_argument("--scale", type=positive(float), default=1,
                        help="multiplies the backlogs, queues and connections (1)")
    parser.add_argument("--data", type=Path, default=BUILD / "bench",
                        help="a directory on the disk to measure (build/bench)")
    parser.add_argument("--json", type=Path, default=BUILD / f"bench/{name}.jsonl",
                        help=f"gets one line for each run (build/bench/{name}.jsonl)")
    return parser


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    suites = parser.add_subparsers(dest="suite", required=True)
    add_suite(suites, "shapes", "bench", shapes.WORKLOADS)
    add_suite(suites, "peers", "bench-peers", compared.WORKLOADS).add_argument(
        "--peers", type=peer_list, default=",".join(USUAL_PEERS),
        help=f"some of {','.join(PEERS)} (all but nats-sync)")
    arguments = parser.parse_args()
    for name in set(arguments.names) - {each.name for each in arguments.workloads}:
        parser.error(f"there is no workload {name}; --help lists them")
    return arguments


def plan_round(arguments):
    """Each broker, with the workloads that share a cluster of it."""
    chosen = [each for each in arguments.workloads
              if each.name in arguments.names or not arguments.names]
    if arguments.suite == "shapes":
        return [(RaftQ, [workload]) for workload in chosen]
    return [(peer, own) for peer in arguments.peers
            if (own := [each for each in chosen if each.name in peer.workloads])]


class Sitting:
    def __init__(self, arguments, versions, results):
        self.arguments, self.versions, self.results = arguments, versions, results
        self.rows, self.failed = [], []

    @contextlib.contextmanager
    def fresh_cluster(self, peer):
        cluster = peer(tempfile.mkdtemp(dir=self.arguments.data.resolve()))
        try:
            yield cluster.start() if self.arguments.suite == "peers" else cluster
        finally:
            cluster.close()
            os.sync()  # The next broker must not pay for this one's writes.

    def measure(self, run, cluster, workload):
        figures = workload.measure(cluster, Effort(self.arguments.seconds, self.arguments.scale))
        self.rows.append({"peer": cluster.name, "version": self.versions[type(cluster)],
                          "workload": workload.name, "run": run,
                          **{name: figures[name] for name in workload.kept if name in figures}})
        print(json.dumps(self.rows[-1]), file=self.results)

    def take_turn(self, run, peer, workloads):
        """After a failure, the remaining workloads get a new cluster."""
        waiting = list(workloads)
        while waiting:
            name = f"run {run}: {peer.name} {waiting[0].name}"
            count, began = len(waiting), time.monotonic()
            try:
                with self.fresh_cluster(peer) as cluster:
                    while waiting:
                        name = f"run {run}: {peer.name} {waiting[0].name}"
                        self.measure(run, cluster, waiting.pop(0))
                        print(f"{name}, {time.monotonic() - began:.0f} s", file=sys.stderr)
                        began = time.monotonic()
            except Exception:
                self.failed.append(name)
                print(f"{name} FAILED\n{traceback.format_exc()}", file=sys.stderr)
                if len(waiting) == count:
                    return  # It did not even start.


def main():
    arguments = parse_arguments()
    turns = plan_round(arguments)
    if not turns:
        sys.exit("bench: none of these peers runs any of these workloads")
    try:
        versions = {peer: peer.install() for peer in dict(turns)}
    except AssertionError as failure:
        sys.exit(f"bench: {failure}")
    for folder in arguments.data, arguments.json.parent:
        folder.mkdir(parents=True, exist_ok=True)
    print(f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release()}, load "
          f"{os.getloadavg()[0]:.1f}; {arguments.runs} runs of {arguments.seconds:g} s at scale "
          f"{arguments.scale:g}", flush=True)
    with arguments.json.open("w", buffering=1) as results:
        sitting = Sitting(arguments, versions, results)
        try:
            for run in range(1, arguments.runs + 1):
                for peer, workloads in turns:
                    sitting.take_turn(run, peer, workloads)
        except KeyboardInterrupt:
            sitting.failed.append("interrupted")
    print(table(sitting.rows))
    sys.exit(f"FAILED: {'; '.join(sitting.failed)}" if sitting.failed else 0)


if __name__ == "__main__":
    main()
