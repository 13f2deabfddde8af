"""The demo, which checks its own outcomes, cleans up whether it succeeds or not."""

import os
import re

from harness import ROOT, program, run


def play(temporary, *first_in_path, code):
    temporary.mkdir()
    path = [*first_in_path, program("qnode", plain=True).parent, os.environ["PATH"]]
    result = run(ROOT / "docs/demo.sh", code=code,
                 env={"PATH": ":".join(map(str, path)), "TMPDIR": temporary})
    assert not list(temporary.iterdir())
    assert str(temporary) not in run("sh", "-c", "cat /proc/[0-9]*/cmdline", code=None).stdout
    return result


def test_demo_plays_every_story_and_its_counts_agree(tmp_path):
    shown = play(tmp_path / "temporary", code=0).stdout
    assert re.findall(r"^== (\d)\.", shown, re.M) == list("12345")
    assert "sent 100000, confirmed 100000, received 100000" in shown


def test_demo_fails_when_messages_do_not_come(tmp_path):
    silent = tmp_path / "qctl"
    silent.write_text("#!/bin/sh\n")
    silent.chmod(0o755)
    assert "The demo failed" in play(tmp_path / "temporary", tmp_path, code=1).stderr
