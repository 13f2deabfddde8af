"""Prints the medians, ranges and ratios of the single runs that bench.py has written."""

import argparse
import json
import statistics
from pathlib import Path

# Whom each other broker is compared with, if not with "raftq".
RIVALS = {"activemq": "raftq-jms"}
# RaftQ's figures that are also shown as a share of those of its `stream`.
SHARED = ("msgs_per_s", "mib_per_s")


def read_rows(about):
    """From the files that the command line names."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    return [json.loads(line) for path in parser.parse_args().files
            for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def is_ours(peer):
    return peer.startswith("raftq")


def gather(rows):
    """{workload: {figure: {peer: [(run, value)]}}}, in the order of the rows."""
    gathered = {}
    for row in rows:
        for figure, value in row.items():
            if figure != "run" and isinstance(value, (int, float)):
                peers = gathered.setdefault(row["workload"], {}).setdefault(figure, {})
                peers.setdefault(row["peer"], []).append((row["run"], value))
    return gathered


def median(runs):
    return statistics.median(value for _, value in runs)


def number(value):
    """Three significant digits."""
    return f"{float(f'{value:.3g}'):,.10g}"


def with_range(middle, values, show=number):
    if len(values) < 2:
        return show(middle)
    return f"{show(middle)} ({show(min(values))} to {show(max(values))})"


def ratio(above, below, show):
    """Of the medians, with the range of the ratios within each round."""
    divisors = dict(below)
    return with_range(median(above) / median(below),
                      [value / divisors[run] for run, value in above if divisors.get(run)], show)


def comparison(gathered, workload, figure, peer):
    peers = gathered[workload][figure]
    if not is_ours(peer):
        rival = RIVALS.get(peer, "raftq")
        if rival in peers and median(peers[peer]):
            return f"{rival} / {peer} = {ratio(peers[rival], peers[peer], number)}"
    elif figure in SHARED and workload != "stream":
        if stream := gathered.get("stream", {}).get(figure, {}).get(peer):
            return f"{ratio(peers[peer], stream, '{:.0%}'.format)} of its stream"
    return ""


def table(rows):
    gathered = gather(rows)
    lines = [("Workload", "Figure", "Broker", "Median (range)", "Ratio (range)")]
    for workload, figures in gathered.items():
        for figure, peers in figures.items():
            lines += [(workload, figure, peer,
                       with_range(median(runs), [value for _, value in runs]),
                       comparison(gathered, workload, figure, peer))
                      for peer, runs in peers.items()]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


if __name__ == "__main__":
    print(table(read_rows(__doc__)))
