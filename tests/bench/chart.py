"""Draws the medians of benchmark results as an SVG chart, on stdout.

Each file has one JSON object a line, as `make bench` and `qctl bench` write them: "peer",
"workload", "size" and figures. Lines of other brokers in that form become further bars."""

import argparse
import json
import statistics
from pathlib import Path
from xml.sax.saxutils import escape

# Title, unit, whether more is better; then the workload, size and figure.
PANELS = [
    ("Stream, 1 KiB", "messages/s", True, "stream", 1024, "msgs_per_s"),
    ("Stream, 100 bytes", "messages/s", True, "stream", 100, "msgs_per_s"),
    ("Backlog, fill", "messages/s", True, "backlog", 1024, "fill_msgs_per_s"),
    ("Backlog, drain", "messages/s", True, "backlog", 1024, "drain_msgs_per_s"),
    ("Confirm, median", "µs", False, "latency", 1024, "p50_us"),
    ("Confirm, 99th percentile", "µs", False, "latency", 1024, "p99_us"),
    ("CPU of the nodes", "µs a message", False, "stream", 1024, "cpu_s_per_million"),
    ("Leader killed", "ms without a confirm", False, "failover", 1024, "gap_ms"),
    ("Memory, idle", "MiB", False, "backlog", 1024, "idle_rss_mib"),
    ("Memory, with the backlog", "MiB", False, "backlog", 1024, "rss_mib"),
]
OURS = "raftq"
MARGIN, PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, ROW = 20, 420, 80, 240, 22


def medians(rows, workload, size, figure):
    values = {}
    for row in rows:
        if (row["workload"], row["size"]) == (workload, size) and figure in row:
            values.setdefault(row["peer"], []).append(row[figure])
    return {peer: statistics.median(values[peer])
            for peer in sorted(values, key=lambda peer: (peer != OURS, peer))}


def draw_panel(x, y, title, unit, more_is_better, bars):
    yield (f'<text x="{x}" y="{y + 14}"><tspan font-weight="bold">{title}</tspan>'
           f'<tspan fill="#57606a" dx="8" font-size="11">{unit}; '
           f'{"more" if more_is_better else "less"} is better</tspan></text>')
    for index, (peer, value) in enumerate(bars.items(), 1):
        top, width = y + index * ROW, max(BAR_WIDTH * value / (max(bars.values()) or 1), 1)
        label = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        yield f'<text x="{x}" y="{top + 13}">{escape(peer)}</text>'
        yield (f'<rect x="{x + NAME_WIDTH}" y="{top}" width="{width:.1f}" height="{ROW - 5}" '
               f'fill="{"#0969da" if peer == OURS else "#afb8c1"}"/>')
        yield f'<text x="{x + NAME_WIDTH + width + 6:.1f}" y="{top + 13}">{label}</text>'


def draw(rows):
    panels = [(*panel[:3], bars) for panel in PANELS if (bars := medians(rows, *panel[3:]))]
    shapes, y = [], MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first:first + 2]
        for column, panel in enumerate(pair):
            shapes += draw_panel(MARGIN + column * PANEL_WIDTH, y, *panel)
        y += (1 + max(len(panel[3]) for panel in pair)) * ROW + MARGIN
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{MARGIN + 2 * PANEL_WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328" role="img">',
        "<title>Benchmark results, medians</title>",
        '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    rows = [json.loads(line) for path in parser.parse_args().files
            for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    print(draw(rows))


if __name__ == "__main__":
    main()
