"""The directions of includes that docs/architecture.md promises."""

import graphlib
import re

import pytest

from harness import ROOT

MAY_INCLUDE = {
    "wire": (),
    "fsm": ("wire/",),
    "raft": ("wire/",),
    "client": ("wire/",),
    "cli": ("wire/base/", "client/qclient.h", "client/json_properties.h"),
    "node": ("wire/", "fsm/", "raft/", "client/"),
}
# The headers of fsm/ that declare a way to change the state.
CHANGES_STATE = re.compile(r"fsm/(session|timer|tick|effects|ids|auth/revocation|admin/dispatch"
                           r"|queue/(?!copy|dedupe|message_index)\w+)\.h")


def includes(folder):
    return {str(path.relative_to(ROOT)): re.findall(r'^#include "(.+/.+)"', path.read_text(), re.M)
            for path in (ROOT / folder).rglob("*.[ch]")}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_what_lies_below_it(folder):
    allowed = (folder + "/", *MAY_INCLUDE[folder])
    assert [(file, header) for file, headers in includes(folder).items() for header in headers
            if not header.startswith(allowed)] == []


def test_the_leader_reads_the_state_and_the_state_does_not_know_the_leader():
    for file, headers in includes("fsm").items():
        if file.startswith("fsm/leader/"):
            assert not list(filter(CHANGES_STATE.fullmatch, headers)), file
        else:
            assert not [header for header in headers if header.startswith("fsm/leader/")], file


def test_the_modules_of_the_state_machine_form_no_circle():
    layers = graphlib.TopologicalSorter()
    # These implement an interface that is declared in a header of a lower layer.
    implementers = {"fsm/fsm.c", "fsm/leader/planner.c"}
    for file, headers in includes("fsm").items():
        module = file if file in implementers else file[:-2]
        layers.add(module, *(header[:-2] for header in headers if header[:-2] != module))
    order = list(layers.static_order())
    assert order.index("fsm/view") < order.index("fsm/queue/lease") < order.index("fsm/session")
