"""qctl's command line: help, mistakes, and a cluster that is not there."""

import re

import pytest

from harness import ROOT, Port, program, run

NOWHERE = Port()


def qctl(*arguments, env=None, **options):
    return run(program("qctl"), *arguments, **options,
               env={"QCTL_SERVERS": NOWHERE.address, "QCTL_TIMEOUT": "50ms", **(env or {})})


def commands():
    return re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", qctl("--help").stdout.split("Options of")[0],
                      re.M)


def test_every_command_has_examples_and_is_in_the_manual_with_its_options():
    manual = (ROOT / "docs/qctl.md").read_text()
    assert len(commands()) > 30
    for command in commands():
        text = qctl(*command.split(), "--help").stdout
        assert f"qctl {command}" in text.split("Examples:")[1]
        assert f"`{command}" in manual
        for option in re.findall(r"^  (?:-., |    )(--[a-z-]+)", text, re.M):
            assert option in manual


def test_help_is_on_stdout_only_when_asked_for():
    assert qctl("help", "recv").stdout == qctl("recv", "-h").stdout != ""
    assert "queue purge" in qctl("help", "queue").stdout
    for unfinished in (qctl(code=2), qctl("queue", code=2)):
        assert (unfinished.stdout, "Usage:" in unfinished.stderr) == ("", True)


def test_version():
    [row] = qctl("--version", "--json").rows
    assert qctl("--version").stdout == f"qctl {row['version']}\n"


@pytest.mark.parametrize("arguments, complaint", [
    ("sned q x", "did you mean 'send'"),
    ("receive q", "did you mean 'recv'"),
    ("qeueu list", "did you mean 'queue'"),
    ("queue lsit", "did you mean 'queue list'"),
    ("queue zzz", "qctl help queue"),
    ("zzz", "unknown command 'zzz'"),
    ("recv q --selctor x", "did you mean --selector"),
    ("--jsno status", "did you mean --json"),
    ("send q -5", "put -- before"),
    ("send q x --all", "send does not take --all"),
    ("send", "send needs QUEUE [BODY]"),
    ("send q hello world", "'world' is one word too many"),
    ("send q x --lines", "leave out BODY"),
    ("send q --lines --jsonl", "exclude each other"),
    ("send q x --priority 10", "from 0 to 9"),
    ("send q x --ttl 5", "with its unit"),
    ("send q x --ttl", "--ttl needs a value"),
    ("send q x --atomic=yes", "takes no value"),
    ("send q x -p key", "KEY=STRING or KEY:=JSON"),
    ("send q x -p =x", "KEY=STRING or KEY:=JSON"),
    ("send q x -p key:=[1]", "takes a JSON number"),
    ("recv q -n 0", "from 1 up"),
    ("recv q -n 99999999999999999999", "from 1 up"),
    ("recv q --all --follow", "exclude each other"),
    ("recv q --hold --reject", "exclude each other"),
    ("recv q --raw --json", "exclude each other"),
    ("recv q --reason x", "goes with --rollback or --reject"),
    ("recv q --delay 1s", "goes with --rollback"),
    ("work q", "work needs"),
    ("work q --jobs 257 -- true", "from 1 to 256"),
    ("queue purge q", "add --force"),
    ("queue purge q --force --selector=", "the filter is empty"),
    ("queue delete q", "add --force"),
    ("policy set q ttl", "expected KEY=VALUE"),
    ("cluster add 4", "needs ID and HOST:PORT"),
    ("cluster remove four", "a whole number"),
    ("backup --check", "needs FILE"),
    ("bench stream --size 7", "from 8 to"),
    ("status --timeout 0", "above 0"),
    ("status -s 127.0.0.1:port", "127.0.0.1:port"),
    ("status --secret-file /nonexistent/secret", "/nonexistent/secret"),
])
def test_a_mistake_exits_2_and_says_what_to_do(arguments, complaint):
    result = qctl(*arguments.split(), code=2)
    assert (result.stdout, complaint in result.stderr) == ("", True), result.stderr


def test_a_mistake_is_quoted_as_text():
    assert "\\x1b[2J" in qctl("\x1b[2J", code=2).stderr


def test_an_option_outranks_its_variable():
    assert "QCTL_TIMEOUT" in qctl("status", env={"QCTL_TIMEOUT": "soon"}, code=2).stderr
    qctl("status", "--timeout=50ms", env={"QCTL_TIMEOUT": "soon"}, code=4)


@pytest.mark.parametrize("arguments", [
    "send q x", "send q --lines", "send q --lines --atomic", "publish t x", "recv q",
    "recv q --follow", "work q -- true", "peek q", "why 1", "redrive q", "queue list",
    "policy set q ttl=1s", "cluster check", "top", "bench stream"])
def test_without_a_cluster_it_exits_4(arguments):
    result = qctl(*arguments.split(), input="a\nb\n", code=4)
    assert (result.stdout, NOWHERE.address in result.stderr) == ("", True), result.stderr


def test_status_says_that_no_node_answered():
    assert "no node answered" in qctl("status", code=4).stdout
    assert qctl("status", "--json", code=4).rows == [{"nodes": [], "missing": []}]
