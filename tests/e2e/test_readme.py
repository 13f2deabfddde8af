"""The commands and links of the README and the manual."""

import contextlib
import os
import re
import signal

import pytest

from harness import BUILD, PATIENCE_S, ROOT, Port, program, run
from web import with_http

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)[1]


def run_script(cluster, script):
    return run("bash", "-euo", "pipefail", "-c", script, env=cluster.client_env(
        {"PATH": f"{program('qctl').parent}:/usr/bin:/bin", "no_proxy": "*"})).stdout


def test_the_readme_sends_a_message_from_the_shell_and_from_c(single, tmp_path):
    assert '{"order": 1}' in run_script(single, first_block("README.md", "sh"))
    source = first_block("README.md", "c").replace("127.0.0.1:7400", single.servers)
    run("cc", "-Wall", "-Werror", f"-I{ROOT}/client", "-xc", "-", "-xnone",
        BUILD / "lib/libqclient.a", "-lssl", "-lcrypto", "-o", tmp_path / "hello", input=source)
    run(tmp_path / "hello")
    assert single.qctl("recv", "greetings").stdout == "hello\n"


def test_the_http_page_sends_receives_and_acks(make_cluster):
    cluster = make_cluster(1, flags=with_http)
    address = cluster.node(1).reserve("http").address
    run_script(cluster, first_block("docs/http.md", "sh").replace("localhost:8400", address))
    assert cluster.queue("greetings")["acked"] == 1


def test_every_make_target_that_the_manual_names_exists():
    targets = set(re.findall(r"make (\S+)", run("make", "-C", ROOT, "help").stdout))
    for page in PAGES:
        named = re.findall(r"(?:`|^ {4}|^|&& |sudo )make ([a-z][a-z0-9-]*)", page.read_text(), re.M)
        assert set(named) <= targets, page


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
    for page in PAGES[1:]:
        assert f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


def test_every_source_file_that_the_manual_names_exists():
    for page in PAGES:
        for path in re.findall(r"`((?:wire|fsm|raft|node|client|cli|tests)/[\w./-]*)`",
                               page.read_text()):
            assert (ROOT / path).exists() or "NAME" in path, f"{page.name} names {path}"


def pattern_of(shown):
    """Ids, times, process ids and host names differ from run to run."""
    pattern = re.escape(shown).replace("7f3a19", "[0-9a-f]+").replace("4242@laptop", r"\S+")
    return re.sub(r"14:02:\d\d", "[-0-9: ]+", pattern)


@pytest.mark.parametrize("page", ["tutorial", "stories", *(
    f"guides/{name}" for name in
    ["worker-pool", "request-reply", "dead-letters", "backup", "production", "xa"])])
def test_a_pages_commands_run_in_one_shell_and_print_what_it_says(make_cluster, tmp_path, page):
    """A block of text is the output of the commands before it. The tutorial starts its nodes."""
    cluster = make_cluster(3, start=False) if page == "tutorial" else make_cluster(1)
    text = (ROOT / f"docs/{page}.md").read_text()
    spare = Port()
    for usual, ours in [(7410, spare), *enumerate(cluster.nodes, 7400)]:
        text = text.replace(f"127.0.0.1:{usual}", ours.address)
    text = text.replace("$(pkg-config --cflags --libs qclient)",
                        f"-Wall -Werror -I{ROOT}/client {BUILD}/lib/libqclient.a -lssl -lcrypto")
    script, patterns = "", []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "sh":
            script += block + r"printf '\0'" + "\n"
            patterns.append(".*")
        elif language == "text":
            patterns[-1] = pattern_of(block)
        else:
            (tmp_path / re.search(r"Save this as `(.*)`", text)[1]).write_text(block)
    shell = cluster.spawn(
        command=["bash", "-euo", "pipefail", "-c", script], cwd=tmp_path, start_new_session=True,
        env={"PATH": f"{program('qctl').parent}:/usr/bin:/bin",
             **({"QCTL_NAME": "billing@web-1"} if page == "stories" else {})})
    try:
        assert shell.wait(3 * PATIENCE_S) == 0, shell.stderr_path.read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        spare.socket.close()
    outputs = shell.stdout_path.read_text().split("\0")[:-1]
    assert outputs
    for output, pattern in zip(outputs, patterns, strict=True):
        assert re.fullmatch(pattern, output, re.S), output
