"""A stream from `send --lines` to `recv`, while leaders die."""

import json
import subprocess
import threading

from harness import PATIENCE_S, wait_until
from usage import WAIT, lines, printed

COUNT = 100_000
KILLS = 5


def test_messages_arrive_once_and_in_order_over_five_leader_kills(cluster):
    receiver = cluster.spawn("recv", "stream", "-n", COUNT, *WAIT)
    sender = cluster.spawn("send", "stream", "--lines", "--json", stdin=subprocess.PIPE, text=True)
    part = COUNT // KILLS

    def feed(first):
        sender.stdin.write(lines(range(first, first + part)))
        sender.stdin.flush()

    for first in range(0, COUNT, part):
        leader, confirmed = cluster.leader(), sender.stdout_path.stat().st_size
        feeder = threading.Thread(target=feed, args=[first])
        feeder.start()
        wait_until(lambda: sender.stdout_path.stat().st_size > confirmed, "a confirmation")
        leader.kill()
        feeder.join()
        cluster.start()
        wait_until(lambda: len(printed(sender)) == first + part, "all confirmations so far")
    sender.stdin.close()

    assert (sender.wait(PATIENCE_S), receiver.wait(PATIENCE_S)) == (0, 0)
    assert receiver.stdout_path.read_text() == lines(range(COUNT))
    confirmations = [json.loads(line) for line in printed(sender)]
    assert len({row["id"] for row in confirmations if not row["duplicate"]}) == COUNT
    shown = cluster.queue("stream")
    assert (shown["sent"], shown["acked"], shown["ready"], shown["held"]) == (COUNT, COUNT, 0, 0)
    cluster.qctl("cluster", "check")
