"""qctl's commands for messages: every option, exit code and kind of bad input."""

import base64
import json
import os
import re
import signal
import subprocess

import pytest

from harness import PATIENCE_S, wait_until
from usage import WAIT, bodies, lines, on_terminal, printed, stored, wait_counts, wait_stored

HEADERS = ["--correlation-id", "c", "--reply-to", "r", "--type", "t", "--content-type", "a/b",
           "--group", "g", "--dedupe-id", "d", "--priority", "9", "--ttl", "1h", "--non-persistent",
           "-p", "s=a=b", "-p", "i:=-3", "-p", "f:=2.0", "-p", "b:=true", "-p", 'j:="7"']
SENT = {"correlation_id": "c", "reply_to": "r", "type": "t", "content_type": "a/b", "group": "g",
        "dedupe_id": "d", "priority": 9, "ttl_ms": 3600000, "non_persistent": True,
        "properties": {"s": "a=b", "i": -3, "f": 2.0, "b": True, "j": "7"}}


@pytest.fixture(scope="module")
def node(make_shared_cluster):
    return make_shared_cluster(1)


def fill(node, queue, items):
    return [row["id"] for row in node.json("send", queue, "--lines", input=lines(items))]


def test_a_message_keeps_all_that_it_was_sent_with(node, queue):
    id = node.qctl("send", queue, *HEADERS, "--", "-5 €").stdout.strip()
    [got] = node.json("recv", queue)
    expected = {**SENT, "id": id, "queue": queue, "body": "-5 €", "deliveries": 1}
    assert expected.items() <= got.items()
    assert isinstance(got["properties"]["f"], float) and "dead" not in got


def test_a_body_from_stdin_is_taken_byte_for_byte(node, queue):
    body = b"\xff\xfe" + bytes(range(256)) + b"\r\n"
    node.qctl("send", queue, input=body)
    node.qctl("send", queue, input=b"")
    assert base64.b64decode(stored(node, queue)[0]["body_base64"]) == body
    assert node.qctl("recv", queue, "--raw").raw == body
    assert node.qctl("recv", queue).raw == b"\n"


def test_the_largest_body_passes_and_one_more_byte_is_refused(node, queue):
    body = b"x" * (16 << 20)
    for mode in ([], ["--lines"]):
        assert "16MiB" in node.qctl("send", queue, *mode, input=body + b"x", code=1).stderr
    node.qctl("send", queue, input=body)
    assert node.qctl("recv", queue, "--all", "--raw").raw == body


@pytest.mark.parametrize("name", ["a..b", "a.*", "", "x" * 256])
def test_a_bad_name_is_refused(node, name):
    assert "name" in node.qctl("send", name, "body", code=1).stderr
    assert "name" in node.qctl("recv", name, code=1).stderr


def test_lines_may_be_empty_or_end_as_on_windows(node, queue):
    node.qctl("send", queue, "--lines", input=b"\xef\xbb\xbfa\r\n\nb\rc\nlast")
    assert bodies(node.json("recv", queue, "--all")) == ["a", "", "b\rc", "last"]
    assert node.qctl("send", queue, "--lines").stdout == ""


def test_a_slow_pipe_is_confirmed_and_delivered_as_it_arrives(node, queue):
    sender = node.spawn("send", queue, "--lines", "--json", stdin=subprocess.PIPE, bufsize=0)
    receiver = node.spawn("recv", queue, "--follow")
    for count in (1, 2):
        sender.stdin.write(b"x\n")
        wait_until(lambda: len(printed(sender)) == len(printed(receiver)) == count, "a line")
    sender.send_signal(signal.SIGTERM)
    receiver.send_signal(signal.SIGTERM)
    assert (sender.wait(PATIENCE_S), receiver.wait(PATIENCE_S)) == (128 + signal.SIGTERM, 0)
    sender.stdin.close()
    assert node.queue(queue)["acked"] == 2


def test_a_full_queue_stops_a_stream_and_the_lines_are_named(node, queue):
    node.qctl("policy", "set", queue, "max-length=2")
    result = node.qctl("send", queue, "--lines", "--json", input=lines("abcde"), code=1)
    assert [row["id"] for row in result.rows] == [row["id"] for row in stored(node, queue)]
    assert "lines 3 to 5: " in result.stderr and "2 confirmed" in result.stderr


def test_atomic_sends_all_or_none(node, queue):
    node.qctl("policy", "set", queue, "max-length=2")
    node.qctl("send", queue, "--lines", "--atomic", input=lines("abc"), code=1)
    node.qctl("send", queue, "--jsonl", "--atomic", input='{"body":"a"}\n{', code=1)
    too_many = node.qctl("send", queue, "--lines", "--atomic", input="x\n" * 10001, code=1)
    assert re.search("10,?000", too_many.stderr) and stored(node, queue) == []
    rows = node.json("send", queue, "--jsonl", "--atomic",
                     input=lines(json.dumps({"body": id, "dedupe_id": id}) for id in "aab"))
    assert [row["duplicate"] for row in rows] == [False, True, False]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_jsonl_takes_what_json_printed_however_it_was_saved(node, queue, encoding):
    node.qctl("send", queue, *HEADERS, input="😀\0")
    node.qctl("send", queue, input=b"\xff")
    node.qctl("recv", queue, "--reject")
    text = (node.qctl("peek", f"DLQ.{queue}", "--json").stdout + " \n"
            + node.qctl("recv", queue, "--json").stdout)
    node.qctl("send", f"{queue}.copy", "--jsonl", input=text.replace("\n", "\r\n").encode(encoding))
    first, second = stored(node, f"{queue}.copy")
    assert {**SENT, "body": "😀\0"}.items() <= first.items() and "dead" not in first
    assert second["body_base64"] == "/w=="


def test_options_outrank_jsonl_whose_names_may_be_in_any_style(node, queue):
    node.qctl("send", queue, "--jsonl", "--priority", 1,
              input='{"Body": "a", "correlationId": "c", "priority": 8.0, "type": null}')
    [got] = stored(node, queue)
    assert (got["body"], got["correlation_id"], got["priority"]) == ("a", "c", 1)


@pytest.mark.parametrize("line, complaint", [
    ('{"body": "x"', "column"),
    ('{"bdy": "x"}', 'did you mean "body"'),
    ('{"customer": 7}', "use --lines"),
    ('["x"]', "expected an object"),
    ('{"body": "x", "body_base64": "eA=="}', "either"),
    ('{"body_base64": "e=A="}', "base64"),
    ('{"body": "x", "priority": 10}', "0 to 9"),
    ('{"body": "x", "properties": {"a": []}}', "properties"),
    ('{"body": "x", "untyped": "a"}', "an array"),
])
def test_a_bad_jsonl_line_is_named_and_ends_the_stream(node, queue, line, complaint):
    good = '{"body": "good"}'
    result = node.qctl("send", queue, "--jsonl", input=lines([good, line, good]), code=1)
    assert "line 2: " in result.stderr and complaint in result.stderr
    assert bodies(stored(node, queue)) == ["good"]


def test_recv_takes_no_more_than_asked(node, queue):
    fill(node, queue, range(10))
    assert node.qctl("recv", queue).stdout == "0\n"
    assert node.qctl("recv", queue, "-n3", "--prefetch", 2).stdout == "1\n2\n3\n"
    rest = node.json("recv", queue, "-n", 100)
    assert [(row["body"], row["deliveries"]) for row in rest] == [(str(n), 1) for n in range(4, 10)]
    for mode in ([], ["--all"], ["--wait", "20ms"]):
        assert node.qctl("recv", queue, *mode, code=3).stdout == ""


def test_recv_waits_for_a_delayed_message(node, queue):
    node.qctl("send", queue, "later", "--delay", "1h")
    node.qctl("send", queue, "soon", "--delay", "200ms")
    assert node.qctl("recv", queue, *WAIT).stdout == "soon\n"
    assert [row["state"] for row in stored(node, queue)] == ["delayed"]


def test_recv_finds_a_match_however_deep_and_refuses_a_bad_selector(node, queue):
    fill(node, queue, range(5000))
    node.qctl("send", queue, "needle", "-p", "n:=1")
    assert node.qctl("recv", queue, "--selector", "n = 1").stdout == "needle\n"
    assert "position" in node.qctl("recv", queue, "--selector", "n = = 1", code=1).stderr


def test_recv_all_goes_through_a_group_and_takes_no_message_twice(node, queue):
    node.qctl("policy", "set", queue, "retry-delay=0s")
    fill(node, queue, "ab")
    assert node.qctl("recv", queue, "--all", "--rollback").stdout == "a\nb\n"
    node.qctl("send", queue, "--lines", "--group", "g", input=lines("cde"))
    assert node.qctl("recv", queue, "--all").stdout == lines("abcde")


@pytest.mark.parametrize("mode", [[], ["--hold"]])
def test_output_that_fails_loses_and_counts_nothing(node, queue, mode):
    fill(node, queue, "abc")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed, open("/dev/full", "wb") as full:
        for output in (closed, full):
            assert node.spawn("recv", queue, "--all", *mode, stdout=output).wait(PATIENCE_S) == 1
    assert [(row["body"], row["deliveries"], "history" in row)
            for row in node.json("recv", queue, "--all")] == [(body, 1, False) for body in "abc"]


@pytest.mark.parametrize("ending", ["closed", "interrupted"])
def test_a_message_that_was_printed_in_part_goes_back(node, queue, ending):
    fill(node, queue, ["small", "x" * 300000, "last"])
    receiver = node.spawn("recv", queue, "--all", stdout=subprocess.PIPE, bufsize=0)
    assert receiver.stdout.read(6) + receiver.stdout.read(1) == b"small\nx"
    if ending == "interrupted":
        receiver.send_signal(signal.SIGTERM)
        receiver.wait(PATIENCE_S)
    receiver.stdout.close()
    assert receiver.wait(PATIENCE_S) == 0
    assert [(len(row["body"]), row["deliveries"]) for row in node.json("recv", queue, "--all")] == [
        (300000, 1), (4, 1)]


def test_a_slow_reader_of_ids_holds_the_stream_back_without_failing_it(node, queue, tmp_path):
    (tmp_path / "lines").write_text("x\n" * 20000)
    with open(tmp_path / "lines") as source:
        sender = node.spawn("send", queue, "--lines", "--json", stdin=source,
                            stdout=subprocess.PIPE)
    wait_until(lambda: sum(row["sent"] for row in node.json("queue", "list", queue)) >= 4096,
               "more confirmations than a pipe holds")
    confirmations = sender.communicate(timeout=PATIENCE_S)[0].splitlines()
    assert sender.returncode == 0
    assert len({json.loads(line)["id"] for line in confirmations}) == 20000


def test_consumers_can_be_stopped_while_the_cluster_is_away(single):
    consumers = [single.spawn("recv", "a", "--follow", "--timeout", "2s"),
                 single.spawn("--timeout", "2s", "work", "b", "--", "cat")]
    for queue in "ab":
        single.qctl("send", queue, "body")
        wait_counts(single, queue, acked=1)
    single.kill()
    for each in consumers:
        each.terminate()
    assert {each.wait(PATIENCE_S) for each in consumers} <= {0, 4, 5}


def test_a_held_message_is_settled_by_its_receipt_from_any_process(node, queue):
    fill(node, queue, "abc")
    taken = node.json("--name", "me", "recv", queue, "-n", 3, "--hold")
    a, b, c = (row["receipt"] for row in taken)
    node.qctl("extend", a, "--lease", "2h")
    held = stored(node, queue)
    assert [(row["state"], row["holder"]) for row in held] == [("held", "me")] * 3
    assert held[0]["until_ms"] - held[1]["until_ms"] > 3600000
    assert re.search("held by me until .*a\n", node.qctl("peek", queue).stdout)

    assert node.json("ack", a) == [{"receipt": a, "outcome": "acked"}]
    node.qctl("rollback", b, "--reason", "busy", "--delay", "1h")
    node.qctl("reject", c, "--reason", "wrong")
    assert [(row["state"], row["history"][0]["reason"])
            for row in stored(node, queue) + stored(node, f"DLQ.{queue}")] == [
        ("delayed", "busy"), ("ready", "wrong")]
    for verb in ("ack", "rollback", "reject", "extend"):
        node.qctl(verb, a, code=1)
    assert "receipt" in node.qctl("ack", "nonsense", code=(1, 2)).stderr


def test_a_hold_that_nobody_settles_lapses(node, queue):
    node.qctl("policy", "set", queue, "retry-delay=0s")
    fill(node, queue, "a")
    held = node.qctl("recv", queue, "--hold")
    receipt = held.stderr.split("receipt: ")[1].strip()
    assert held.stdout == "a\n"
    node.qctl("extend", receipt, "--lease", "1ms")
    assert node.json("recv", queue, *WAIT)[0]["deliveries"] == 2
    node.qctl("ack", receipt, code=1)


def test_work_gives_the_body_on_stdin_and_the_rest_as_variables(node, queue, tmp_path):
    trap = f"$(touch {tmp_path}/ran)"
    [sent] = node.json("send", queue, trap, *HEADERS, "-p", f"trap={trap}")
    shown = node.qctl("work", queue, "-n", 1, "--", "sh", "-c", "cat; echo; env",
                      env={"QMSG_TOPIC": "stale"}).stdout.splitlines()
    assert shown[0] == trap and not (tmp_path / "ran").exists()
    assert {f"QMSG_ID={sent['id']}", f"QMSG_QUEUE={queue}", "QMSG_DELIVERIES=1", "QMSG_PRIORITY=9",
            "QMSG_CORRELATION_ID=c", "QMSG_REPLY_TO=r", "QMSG_PROP_i=-3", "QMSG_PROP_b=true",
            f"QMSG_PROP_trap={trap}"} <= set(shown)
    assert "QMSG_TOPIC=stale" not in shown and stored(node, queue) == []


def test_work_passes_floats_whole(node, queue):
    floats = {"a": 0.1 + 0.2, "b": 1234567890.1234567, "c": -5e-324, "d": 1.7976931348623157e308}
    node.qctl("send", queue, "--jsonl", input=json.dumps({"body": "", "properties": floats}))
    shown = node.qctl("work", queue, "-n", 1, "--", "printenv", *(f"QMSG_PROP_{n}" for n in floats))
    assert list(map(float, shown.stdout.split())) == list(floats.values())


@pytest.mark.parametrize("script, reason", [
    ("exit 7", "exit status 7"),
    ("kill -KILL $$", "killed by signal 9"),
    ("seq 100000 >&2; echo the end >&2; false", r"\d{5}\s.*100000\sthe end"),
])
def test_work_rolls_back_with_the_end_of_stderr(node, queue, script, reason):
    node.qctl("send", queue, input=b"unread" * 50000)
    [row] = node.json("work", queue, "-n", 1, "--", "sh", "-c", f"echo chatter; {script}")
    assert row["outcome"] == "rolled back"
    assert re.fullmatch(reason, stored(node, queue)[0]["history"][0]["reason"], re.S)


def test_work_rejects_on_the_exit_code_that_it_is_given(node, queue):
    fill(node, queue, [65, 64])
    rows = node.json("work", queue, "-n", 2, "--reject-exit", 65, "--", "sh", "-c", "exit $(cat)")
    assert [row["outcome"] for row in rows] == ["rejected", "rolled back"]
    [dead] = stored(node, f"DLQ.{queue}")
    assert (dead["body"], dead["history"][0]["reason"]) == ("65", "exit status 65")


def test_work_runs_jobs_side_by_side_on_what_its_selector_takes(node, queue, tmp_path):
    fill(node, queue, ["other"])
    node.qctl("send", queue, "--lines", "--type", "job", input=lines("abc"))
    meet = 'touch $(cat); until [ $(ls | wc -l) = 3 ]; do sleep 0.01; done'
    node.qctl("work", queue, "--jobs", 3, "-n", 3, "--selector", "JMSType = 'job'", "--",
              "sh", "-c", meet, cwd=tmp_path)
    assert bodies(stored(node, queue)) == ["other"]


def test_work_counts_no_attempt_for_a_shell_that_its_own_signal_ends(node, queue):
    fill(node, queue, "a")
    script = 'trap "exit 143" TERM; kill -TERM $PPID $$'
    node.qctl("work", queue, "--", "sh", "-c", script)
    [kept] = stored(node, queue)
    assert kept["deliveries"] == 0 and "history" not in kept


def test_work_renews_the_lease_and_finishes_its_job_when_interrupted(node, queue, tmp_path):
    node.qctl("policy", "set", queue, "lease=3s")
    fill(node, queue, "ab")
    worker = node.spawn("work", queue, "--", "sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done',
                        tmp_path / "gate")
    wait_counts(node, queue, held=1)
    until_ms = stored(node, queue)[0]["until_ms"]
    wait_until(lambda: stored(node, queue)[0]["until_ms"] > until_ms, "a renewal")
    worker.send_signal(signal.SIGTERM)
    (tmp_path / "gate").touch()
    assert worker.wait(PATIENCE_S) == 0
    assert [(row["body"], row["deliveries"]) for row in node.json("recv", queue)] == [("b", 1)]


def test_work_follows_a_lease_that_is_shortened_while_it_runs(node, queue, tmp_path):
    worker = node.spawn("work", queue, "-n", "1", "--", "sh", "-c",
                        'until [ -e "$0" ]; do sleep 0.01; done', tmp_path / "gate")
    wait_until(lambda: node.qctl("queue", "show", queue, code=None).returncode == 0, "the worker")
    wait_counts(node, queue, consumers=1)
    node.qctl("policy", "set", queue, "lease=4s")
    fill(node, queue, "a")
    wait_counts(node, queue, held=1)
    until_ms = stored(node, queue)[0]["until_ms"]
    wait_until(lambda: stored(node, queue)[0].get("until_ms") != until_ms, "a renewal or a lapse")
    assert not stored(node, queue)[0].get("history")
    (tmp_path / "gate").touch()
    assert worker.wait(PATIENCE_S) == 0
    assert stored(node, queue) == []


def test_work_with_a_missing_command_counts_no_attempt(node, queue):
    fill(node, queue, "a")
    assert "cannot run" in node.qctl("work", queue, "--", "/nonexistent", code=2).stderr
    assert node.json("recv", queue)[0]["deliveries"] == 1


def test_consumers_stop_when_their_queue_is_deleted(node, queue):
    consumers = [node.spawn("work", queue, "--", "true"), node.spawn("recv", queue, "--follow")]
    wait_counts(node, queue, consumers=2)
    node.qctl("queue", "delete", queue, "--force")
    assert [each.wait(PATIENCE_S) for each in consumers] == [1, 1]


def test_peek_changes_nothing(node, queue):
    ids = fill(node, queue, range(3000))
    first = node.qctl("peek", queue, "--json")
    assert len(first.rows) == 20 and "--all" in first.stderr
    assert bodies(node.json("peek", queue, "-n", 2)) == ["0", "1"]
    assert bodies(node.json("peek", queue, "--id", ids[2500])) == ["2500"]
    assert node.json("peek", queue, "--selector", "none = 1") == []
    assert [row["id"] for row in stored(node, queue) if row["deliveries"] == 0] == ids


def test_why_tells_the_whole_story(node, queue):
    orders = f"{queue}.it's"
    node.qctl("policy", "set", f"{queue}.>", "max-deliveries=2", "retry-delay=0s")
    [id] = fill(node, orders, "a")
    assert f"{id}  ready in {orders}, sent at " in node.qctl("why", id).stdout
    node.qctl("--name", "web-2", "recv", orders, "--rollback", "--reason", "timed out")
    node.qctl("--name", "web-10", "recv", orders, "--rollback")
    told = re.sub(r"(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d", "TIME", node.qctl("why", id).stdout)
    assert told == lines([
        f"{id}  dead in DLQ.{orders} since TIME, from {orders} "
        f"(max-deliveries=2, set on {queue}.>)",
        "  1  TIME  web-2   rolled back: timed out",
        "  2  TIME  web-10  rolled back",
        f"  send it back: qctl redrive 'DLQ.{queue}.it'\\''s' --id {id}"])
    assert node.json("why", id)[0]["dead"]["origin"] == orders
    node.qctl("recv", f"DLQ.{orders}")
    assert "settled" in node.qctl("why", id, code=3).stdout
    assert node.json("why", "zzz", code=3) == [{"id": "zzz", "stored": False}]


def test_why_shows_each_copy_and_what_expired_it(node, queue):
    node.qctl("policy", "set", f"{queue}.a", "ttl=1ms")
    for name in "ab":
        node.qctl("subscribe", queue, f"{queue}.{name}")
    id = node.qctl("publish", queue, "event").stdout.strip()
    wait_stored(node, f"DLQ.{queue}.a", 1)
    told = node.qctl("why", id).stdout
    assert f"(expired: ttl=1ms, set on {queue}.a)" in told and f"ready in {queue}.b" in told


def test_redrive_filters_counts_and_redirects(node, queue):
    def redrive(*options):
        [row] = node.json("redrive", f"DLQ.{queue}", *options)
        return row["redriven"], row["stayed"]

    node.qctl("send", queue, "typed", "--type", "t")
    ids = fill(node, queue, "abcd")
    node.qctl("recv", queue, "-n", 4, "--reject")
    node.qctl("recv", queue, "--reject", "--reason", "odd")
    assert bodies(node.json("peek", f"DLQ.{queue}", "--reason", "odd")) == ["d"]
    assert redrive("--dry-run") == (5, 0) and stored(node, queue) == []
    assert redrive("--id", ids[0]) == redrive("--reason", "odd") == (1, 0)
    assert redrive("--selector", "JMSType = 't'") == (1, 0)
    node.qctl("policy", "set", queue, "max-length=4")
    assert redrive() == (1, 1)
    node.qctl("queue", "create", f"{queue}.other")
    assert redrive("--to", f"{queue}.other") == (1, 0)
    assert bodies(stored(node, queue) + stored(node, f"{queue}.other")) == [
        "a", "d", "typed", "b", "c"]


def test_redrive_and_purge_leave_what_a_consumer_holds(node, queue):
    fill(node, queue, "a")
    node.qctl("recv", queue, "--reject")
    node.qctl("recv", f"DLQ.{queue}", "--hold")
    assert "1 stayed: held by a consumer" in node.qctl("redrive", f"DLQ.{queue}").stdout
    node.qctl("queue", "purge", f"DLQ.{queue}", "--force")
    assert bodies(stored(node, f"DLQ.{queue}")) == ["a"]


def test_a_paced_redrive_can_be_interrupted_and_run_again(node, queue):
    fill(node, queue, range(500))
    node.qctl("recv", queue, "--all", "--reject")
    redrive = node.spawn("redrive", f"DLQ.{queue}", "--rate", 2, "--json")
    wait_stored(node, queue, 1)
    redrive.send_signal(signal.SIGTERM)
    assert redrive.wait(PATIENCE_S) == 128 + signal.SIGTERM
    moved = json.loads(printed(redrive)[0])["redriven"]
    assert node.json("redrive", f"DLQ.{queue}")[0]["redriven"] == 500 - moved
    assert bodies(stored(node, queue)) == [str(n) for n in range(500)]


def test_what_users_wrote_stays_text_on_a_terminal(node, queue):
    hostile = "é\x1b]0;title\x07\u009b2J\u202e"
    node.qctl("policy", "set", queue, "retry-delay=0s")
    [sent] = node.json("send", queue, hostile)
    node.qctl("recv", queue, "--rollback", "--reason", hostile)
    for arguments in (["peek", queue], ["why", sent["id"]], ["recv", queue]):
        code, shown = on_terminal(node, *arguments)
        assert code == 0 and "é" in shown and not set(shown) & set("\x1b\x07\u009b\u202e")
