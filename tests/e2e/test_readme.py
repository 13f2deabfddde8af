"""The commands and links of the README and the manual."""

import re

from harness import BUILD, ROOT, program, run
from web import with_http

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
        named = re.findall(r"(?:`|^ {4}|^|&& |sudo )make ([a-z][a-z-]*)", page.read_text(), re.M)
        assert set(named) <= targets, page


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
