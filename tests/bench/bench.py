"""Runs workloads on three fresh local nodes each, and prints one table of medians and ranges."""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from pathlib import Path

from workloads import BUILD, WORKLOADS, Effort
from harness import Cluster  # On the path that workloads has set.

# The figures that are also shown as a share of those of `stream`.
COMPARED = ("msgs_per_s", "mib_per_s")


def positive(kind):
    def parse(text):
        if not 0 < kind(text) < 1000:
            raise argparse.ArgumentTypeError(f"{text} is not above 0 and under 1000")
        return kind(text)
    parse.__name__ = kind.__name__
    return parse


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="workloads:\n" + "\n".join(f"  {each.name:14}{each.about}" for each in WORKLOADS))
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="the default is all")
    parser.add_argument("--runs", type=positive(int), default=3, help="of each, interleaved (3)")
    parser.add_argument("--seconds", type=positive(float), default=5, help="of sending (5)")
    parser.add_argument("--scale", type=positive(float), default=1,
                        help="multiplies the backlogs, queues and connections (1)")
    parser.add_argument("--data", type=Path, default=BUILD / "bench",
                        help="a directory on the disk to measure (build/bench)")
    parser.add_argument("--json", type=Path, default=BUILD / "bench/results.jsonl",
                        help="gets one line for each run (build/bench/results.jsonl)")
    arguments = parser.parse_args()
    for name in set(arguments.names) - {each.name for each in WORKLOADS}:
        parser.error(f"there is no workload {name}; --help lists them")
    return arguments


def measure(workload, arguments):
    cluster = Cluster(tempfile.mkdtemp(dir=arguments.data), plain=True)
    try:
        figures = workload.measure(cluster, Effort(arguments.seconds, arguments.scale))
    finally:
        cluster.close()
    return {"peer": "raftq", "workload": workload.name, "size": 1024, **figures,
            "name": workload.name}


def number(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def table(workloads, rows):
    def values(name, figure):
        return [row[figure] for row in rows if row["name"] == name]

    lines = [("workload", "figure", "median", "range", "of stream", "")]
    for workload in workloads:
        for figure in workload.shown:
            if not (own := values(workload.name, figure)):
                continue
            median, share = statistics.median(own), ""
            if figure in COMPARED and (base := values("stream", figure)):
                share = f"{median / statistics.median(base):.0%}"
            first = figure == workload.shown[0]
            lines.append((workload.name * first, figure, number(median),
                          f"{number(min(own))} - {number(max(own))}", share,
                          workload.about * first))
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(f"{cell:{align}{width}}" for cell, align, width
                               in zip(line, "<<>>><", widths)).rstrip() for line in lines)


def main():
    arguments = parse_arguments()
    workloads = [each for each in WORKLOADS if each.name in arguments.names or not arguments.names]
    arguments.data.mkdir(parents=True, exist_ok=True)
    rows, failed = [], []
    print(f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release()}, load "
          f"{os.getloadavg()[0]:.1f}; {arguments.runs} runs of {arguments.seconds:g} s at scale "
          f"{arguments.scale:g}", flush=True)
    with arguments.json.open("w", buffering=1) as results:
        for run in range(1, arguments.runs + 1):
            for workload in workloads:
                print(f"run {run}: {workload.name}", file=sys.stderr)
                try:
                    rows.append(measure(workload, arguments))
                    print(json.dumps(rows[-1]), file=results)
                except (AssertionError, OSError) as failure:
                    failed.append(workload.name)
                    print(f"{workload.name} FAILED: {failure}", file=sys.stderr)
    print(table(workloads, rows))
    sys.exit(f"FAILED: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
