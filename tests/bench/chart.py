"""Draws the medians of the single runs of `make bench-peers` as an SVG chart, on stdout."""

from xml.sax.saxutils import escape

from table import gather, is_ours, median, number, read_rows

# Title, unit, whether more is better; then the workload and the figure.
PANELS = [
    ("Stream, 1 KiB", "messages/s", True, "stream", "msgs_per_s"),
    ("Stream, 100 bytes", "messages/s", True, "stream-100", "msgs_per_s"),
    ("64 blocking senders", "messages/s", True, "senders", "msgs_per_s"),
    ("CPU of the nodes", "µs a message", False, "stream", "cpu_us_per_msg"),
    ("Confirm, median", "µs", False, "latency", "p50_us"),
    ("Confirm, 99th percentile", "µs", False, "latency", "p99_us"),
    ("Backlog, fill", "messages/s", True, "backlog", "fill_msgs_per_s"),
    ("Backlog, drain", "messages/s", True, "backlog", "drain_msgs_per_s"),
    ("Memory, idle", "MiB", False, "backlog", "idle_rss_mib"),
    ("Memory, with the backlog", "MiB", False, "backlog", "rss_mib"),
    ("Leader killed", "ms without a confirm", False, "failover", "gap_ms"),
]
MARGIN, PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, ROW = 20, 420, 80, 240, 22


def medians(rows, workload, figure):
    """Of the brokers, which `bare` is not."""
    peers = gather(rows).get(workload, {}).get(figure, {})
    return {peer: median(runs) for peer, runs in peers.items() if peer != "bare"}


def draw_panel(x, y, title, unit, more_is_better, bars):
    yield (f'<text x="{x}" y="{y + 14}"><tspan font-weight="bold">{title}</tspan>'
           f'<tspan fill="#57606a" dx="8" font-size="11">{unit}; '
           f'{"more" if more_is_better else "less"} is better</tspan></text>')
    for index, (peer, value) in enumerate(bars.items(), 1):
        top, width = y + index * ROW, max(BAR_WIDTH * value / (max(bars.values()) or 1), 1)
        yield f'<text x="{x}" y="{top + 13}">{escape(peer)}</text>'
        yield (f'<rect x="{x + NAME_WIDTH}" y="{top}" width="{width:.1f}" height="{ROW - 5}" '
               f'fill="{"#0969da" if is_ours(peer) else "#afb8c1"}"/>')
        yield f'<text x="{x + NAME_WIDTH + width + 6:.1f}" y="{top + 13}">{number(value)}</text>'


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


if __name__ == "__main__":
    print(draw(read_rows(__doc__)))
