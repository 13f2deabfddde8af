"""Repair that cannot lose: move, edit, reasons, and the filters that they share."""

import base64
import json
import signal
import uuid

import pytest

from harness import PATIENCE_S, wait_until
from usage import bodies, lines, stored
from web import Web, with_http


@pytest.fixture(scope="module")
def node(make_shared_cluster):
    return make_shared_cluster(1, flags=with_http)


@pytest.fixture(scope="module")
def web(node):
    return Web(node.nodes[0])


def fill(node, queue, items, *options):
    return [row["id"] for row in node.json("send", queue, "--lines", *options, input=lines(items))]


def kill(web, queue, reasons):
    """Makes a dead letter for each reason, whose body is its place in the list."""
    for number, reason in enumerate(reasons):
        web.send(queue, str(number))
        receipt = web.receive(queue, wait="30s")["receipt"]
        web.post(f"/v1/receipts/{receipt}/reject", reason=reason)
    return f"DLQ.{queue}"


def test_what_a_full_target_cannot_take_stays_and_a_repeat_moves_the_rest(node, queue):
    ids, to = fill(node, queue, range(100)), f"{queue}.to"
    node.qctl("policy", "set", to, "max-length=10")
    assert node.json("move", queue, to, "--dry-run", code=1) == [
        {"moved": 10, "stayed": 90, "dry_run": True}]
    node.qctl("queue", "show", to, code=1)
    assert f"90 stayed, because {to} is full" in node.qctl("move", queue, to, code=1).stderr
    assert [row["id"] for row in stored(node, to) + stored(node, queue)] == ids
    node.qctl("policy", "unset", to, "max-length")
    assert node.qctl("move", queue, to).stdout == f"moved 90 messages from {queue} to {to}\n"
    assert [(row["id"], row["body"]) for row in node.json("recv", to, "--all")] == [
        (id, str(number)) for number, id in enumerate(ids)]
    node.nodes[0].wait_log(f"move queue={queue} to={to}")


def test_counts_and_room_are_right_over_several_steps(node, web, queue):
    fill(node, queue, range(9000))
    node.qctl("policy", "set", f"{queue}.to", "max-length=3000")
    assert node.json("move", queue, f"{queue}.to", "--dry-run", code=1)[0]["moved"] == 3000
    assert len(node.json("peek", queue, "-n", "8500")) == 8500
    assert len(list(web.items(f"/v1/queues/{queue}/messages", limit=8500))) == 8500
    assert node.json("move", queue, f"{queue}.to", "-n", "2500")[0]["moved"] == 2500
    assert node.json("queue", "purge", queue, "-n", "2100", "--force")[0]["purged"] == 2100
    assert bodies(node.json("peek", queue, "-n", "1")) == ["4600"]


def test_held_messages_stay_and_do_not_use_up_the_count(node, web, queue):
    ids = fill(node, queue, "abcd")
    web.receive(queue, lease="1h")
    assert "is held by" in node.qctl("edit", queue, "--id", ids[0], "x", code=1).stderr
    assert node.json("move", queue, f"{queue}.to", "-n", "2")[0]["moved"] == 2
    assert node.json("queue", "purge", queue, "--dry-run")[0]["purged"] == 1
    assert "1 stayed, held" in node.qctl("move", queue, f"{queue}.to", code=1).stderr
    assert bodies(stored(node, queue)) == ["a"]


def test_a_moved_dead_letter_stays_one_until_it_is_home(node, web, queue):
    dead = kill(web, queue, ["no stock"])
    [before] = stored(node, dead)
    node.qctl("move", dead, f"{queue}.review")
    assert stored(node, f"{queue}.review") == [{**before, "queue": f"{queue}.review"}]
    node.qctl("move", f"{queue}.review", queue)
    [home] = stored(node, queue)
    assert "dead" not in home and (home["id"], home["history"]) == (before["id"], before["history"])


def test_a_move_keeps_the_senders_deadlines_and_drops_those_of_the_old_queue(node, queue):
    node.qctl("policy", "set", queue, "ttl=1h")
    fill(node, queue, ["own"], "--ttl", "2h", "--delay", "1h")
    fill(node, queue, ["policy"])
    own, by_policy = stored(node, queue)
    node.qctl("move", queue, f"{queue}.to")
    moved = stored(node, f"{queue}.to")
    assert (moved[0]["state"], moved[0]["expires"][:16]) == ("delayed", own["expires"][:16])
    assert "expires" in by_policy and "expires" not in moved[1]


def test_reasons_are_grouped_and_each_group_can_be_selected_by_every_command(node, web, queue):
    dead = kill(web, queue, [f"order {n * 97} not found" for n in range(6)]
                + [f"can't reach {uuid.uuid4()}" for _ in range(3)] + ["HTTP 503\x1b[2J"] * 2)
    groups = node.json("reasons", dead)
    assert [(group["count"], group["reason"]) for group in groups] == [
        (6, "order * not found"), (3, "can't reach *"), (2, "HTTP 503\x1b[2J")]
    for group in groups:
        for filter in (["--reason", group["reason"]], ["--selector", group["selector"]]):
            assert len(node.json("peek", dead, *filter)) == group["count"]
            for key, command in (("moved", ["move", dead, "x"]), ("redriven", ["redrive", dead]),
                                 ("purged", ["queue", "purge", dead])):
                assert node.json(*command, *filter, "--dry-run")[0][key] == group["count"]
    for command in ("reasons", "peek"):
        shown = node.qctl(command, dead)
        assert "not found" in shown.stdout and "\x1b" not in shown.stdout + shown.stderr
    [one] = node.json("peek", dead, "--reason", "order 97 not found")
    assert one["dead_reason"] == "order 97 not found"
    node.qctl("send", f"{queue}.copy", "--jsonl", input=json.dumps(one))
    node.qctl("redrive", dead, "--reason", "order * not found", "-n", "2")
    assert bodies(stored(node, queue)) == ["0", "1"]
    taken = node.json("recv", dead, "--all", "--selector", "dead_reason LIKE 'can''t%'")
    assert bodies(taken) == ["6", "7", "8"]


def test_an_edit_takes_the_old_ones_place_and_keeps_its_origin_and_history(node, web, queue):
    dead = kill(web, queue, ["first", "bad postcode", "last"])
    old = stored(node, dead)[1]
    assert node.qctl("edit", dead, "--id", old["id"], "x", "--dry-run").stdout.startswith("would")
    [edit] = node.json("edit", dead, "--id", old["id"], "mended", "-p", "n:=1", "--name", "ann")
    first, new, last = stored(node, dead)
    assert new == {**old, "id": edit["id"], "body": "mended", "properties": new["properties"],
                   "history": [*old["history"], new["history"][-1]]}
    assert new["id"] != old["id"] and new["properties"]["n"] == 1
    assert {"consumer": "ann", "outcome": "edited",
            "reason": f"replaces {old['id']}"}.items() <= new["history"][-1].items()
    assert "has no message" in node.qctl("edit", dead, "--id", old["id"], "again", code=1).stderr
    node.qctl("redrive", dead, "--reason", "bad postcode")
    assert bodies(node.json("recv", queue)) == ["mended"]
    node.nodes[0].wait_log(f"edit queue={dead} id={old['id']}")
    assert "mended" not in node.nodes[0].log


def test_an_edit_changes_only_what_it_is_given(node, queue):
    node.qctl("subscribe", f"{queue}.topic", queue)
    id = node.json("publish", f"{queue}.topic", "body", "-p", "a=1", "-p", "b=2", "-p", "c=3",
                   "--group", "g", "--dedupe-id", "d", "--priority", "7", "--type", "t")[0]["id"]
    [old] = stored(node, queue)
    edited = node.qctl("edit", queue, "--id", id, "-p", "a:=true", "--unset", "b", "--type", "u")
    id = edited.stdout.strip()
    [new] = stored(node, queue)
    assert new == {**old, "id": id, "type": "u", "properties": {"a": True, "c": "3"},
                   "history": new["history"]}
    node.qctl("edit", queue, "--id", id, input=b"\0\xff\r\n")
    assert base64.b64decode(stored(node, queue)[0]["body_base64"]) == b"\0\xff\r\n"


def test_bad_input_is_refused_with_the_next_step_and_changes_nothing(node, queue):
    node.qctl("policy", "set", queue, "max-bytes=10")
    [id] = fill(node, queue, ["a"])
    before = stored(node, queue)
    for code, says, command in [
            (1, "name another queue", ["move", queue, queue]),
            (1, "qctl queue list", ["move", f"{queue}.absent", queue]),
            (1, "queue name", ["move", queue, "a..b"]),
            (2, "leave it out", ["move", queue, "x", "--selector", ""]),
            (1, "leave it out", ["move", queue, "x", "--selector", " "]),
            (1, "reason is empty", ["move", queue, "x", "--reason", ""]),
            (1, "reason is empty", ["queue", "purge", queue, "--force", "--reason", ""]),
            (2, "--id ID", ["edit", queue, "x"]),
            (2, "body is empty", ["edit", queue, "--id", id, ""]),
            (2, "body is empty", ["edit", queue, "--id", id]),
            (1, "no property", ["edit", queue, "--id", id, "--unset", "p"]),
            (1, "dedupe id", ["edit", queue, "--id", id, "-p", "_AMQ_DUPL_ID=d"]),
            (1, "max-bytes", ["edit", queue, "--id", id, "x" * 11])]:
        assert says in node.qctl(*command, code=code).stderr
    assert stored(node, queue) == before


def test_http_moves_edits_and_purges_by_the_same_filters(web, queue):
    path = f"/v1/queues/{kill(web, queue, ['e 1', 'e 2', 'e 3', 'other'])}"
    assert [row["count"] for row in web.items(f"{path}/reasons")] == [3, 1]
    assert web.call("DELETE", f"{path}/messages", reason="e *", dry_run="true").json["purged"] == 3
    assert web.post(f"{path}/move", to=f"{queue}.to", reason="e *", count=2) == {
        "moved": 2, "stayed": 0, "held": 0}
    old = next(web.items(f"{path}/messages"))["id"]
    id = web.call("PATCH", f"{path}/messages/{old}", "new", properties='{"n":1}').json["id"]
    web.call("PATCH", f"{path}/messages/{old}", "new", status=404)
    web.call("PATCH", f"{path}/messages/{id}", status=400)
    new = next(web.items(f"{path}/messages"))
    assert (new["id"], new["body"], new["properties"]["n"], new["dead_reason"]) == (
        id, "new", 1, "e 3")


def test_a_move_outlasts_its_client_and_its_leader_and_an_edit_outlasts_a_restart(cluster):
    ids = fill(cluster, "from", range(600))
    ids[0] = cluster.json("edit", "from", "--id", ids[0], "mended")[0]["id"]
    mover = cluster.spawn("move", "from", "to", "--rate", "50")
    wait_until(lambda: stored(cluster, "to"), "the move to begin")
    mover.send_signal(signal.SIGKILL)
    mover.wait(PATIENCE_S)
    mover = cluster.spawn("move", "from", "to", "--rate", "200", "--timeout", f"{PATIENCE_S}s")
    cluster.kill_leader()
    assert mover.wait(PATIENCE_S) == 0
    cluster.restart()
    moved = stored(cluster, "to")
    assert [row["id"] for row in moved] == ids and stored(cluster, "from") == []
    assert moved[0]["body"] == "mended"


def test_a_reason_of_several_lines_is_selected_as_it_is_shown(node, queue):
    node.qctl("send", queue, "x")
    node.qctl("recv", queue, "--reject", "--reason", "Traceback:\n\tKeyError")
    shown = node.qctl("reasons", f"DLQ.{queue}").stdout.splitlines()[1].split("rejected")[1].strip()
    assert len(node.json("peek", f"DLQ.{queue}", "--reason", shown)) == 1
