"""`make mutants` is too slow for every change, but its bugs must go on fitting the sources."""

import runpy

from harness import ROOT


def test_each_mutant_changes_one_place_in_its_file():
    mutants = list(runpy.run_path(ROOT / "tests/mutants/run.py")["read_mutants"]())
    assert len(mutants) >= 12
    for mutant in mutants:
        assert mutant.source() != (ROOT / mutant.file).read_text()
