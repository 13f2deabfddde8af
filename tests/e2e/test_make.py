"""Every target of `make help` can be the first that is run on a new machine: from an empty build
folder it has a rule for everything, and it installs what it uses before it uses it."""

import functools
import re
import sys

import pytest

from harness import ROOT, run

TABLE = re.findall(r"^([a-z0-9-]+) (\S+) (\S+)$", (ROOT / ".make/packages.sh").read_text(), re.M)
TARGETS = re.findall(r"^  make (\S+)", run("make", "help", cwd=ROOT).stdout, re.M)
# libc6-dev brings these, and .make/libraft.sh finds libraft.
IMPLIED = re.compile(r"linux-libc-dev|libgcc-.*|libraft-dev")


def providers(probe):
    return frozenset(package for _, package, each in TABLE if each == probe)


@functools.cache
def header_owners():
    text = run("grep", "-rhoP", "--include=*.[ch]", r"^#include <\K[^>]+", "wire", "fsm", "raft",
               "node", "client", "cli", "tests", cwd=ROOT).stdout
    paths = [f"/usr/include/{name}" for name in set(text.split())]
    owners = run("dpkg", "-S", *paths, code=None).stdout
    found = re.findall(r"^([^:,]+).*: /usr/include/(.*)", owners, re.M)
    return {name: package for package, name in found if not IMPLIED.fullmatch(package)}


@functools.cache
def used_by(path):
    """What a file needs directly: other files, and sets of packages of which one will do."""
    text, uses = path.read_text(), set()
    if path.suffix in (".c", ".h"):
        uses |= {ROOT / name for name in re.findall(r'^#include "(.*)"', text, re.M)}
        uses |= {frozenset([header_owners()[name]])
                 for name in re.findall(r"^#include <(.*)>", text, re.M) if name in header_owners()}
    elif path.suffix == ".py":
        imported = set(re.findall(r"^(?:from|import) (\w+)", text, re.M))
        if path.name == "__init__.py":
            uses |= set(path.parent.glob("*.py"))
        for module in imported - sys.stdlib_module_names:
            ours = [folder / name for folder in (path.parent, *ROOT.glob("tests/*"))
                    for name in (f"{module}.py", f"{module}/__init__.py")]
            uses.add(next(filter(lambda file: file.exists(), ours), providers(f"{module}.py")))
        uses |= {providers(name) for name in re.findall(r'run\("([\w-]+)"', text)
                 if providers(name) and name != "make"}
    else:
        uses |= programs_in(re.sub(r"(?m)^\s*#.*", "", text))
    return {each for each in uses if isinstance(each, frozenset) or each.is_file()}


def programs_in(text):
    words = re.findall(r"(?<![\w/.-])(?:-m )?[\w/-]+(?![\w/.-])", text)
    probes = {word[3:] + ".py" if word.startswith("-m ") else word for word in words} - {"make"}
    return {providers(probe) for probe in probes if providers(probe)}


def files_in(command):
    paths = [ROOT / word for word in command.split() if re.fullmatch(r"[\w./-]+/[\w.-]+", word)]
    if "pytest" in command:
        files = {file for path in paths for file in [path, *path.glob("*.py")]}
        return {file for file in files if file.suffix == ".py"}
    reads_only = re.search(r"clang-format|flake8|mypy|shellcheck|install ", command)
    return {path for path in paths
            if path.suffix in (".c", ".py", ".sh") and path.is_file() and not reads_only}


def packages_for(command):
    seen, due = set(), programs_in(command) | files_in(command)
    while due:
        seen |= due
        due = {each for path in due if not isinstance(path, frozenset)
               for each in used_by(path)} - seen
    return {each for each in seen if isinstance(each, frozenset)}


# Stopping the containers presumes that they were started.
@pytest.mark.parametrize("target", [each for each in TARGETS if each != "down"])
def test_a_target_installs_what_it_uses(target, tmp_path):
    plan = run("make", "-n", "--no-print-directory", "JOBS=1", "STEP=", f"BUILD={tmp_path}/new",
               target, cwd=ROOT).stdout
    installed = set()
    for command in plan.replace("\\\n", " ").replace(str(tmp_path), "").splitlines():
        if command.startswith(".make/packages.sh"):
            installed |= {package for need, package, _ in TABLE if need in command.split()}
        elif not command.startswith(("status=0;", "mkdir", "RAFTQ_TLS=", "make ")):
            for packages in packages_for(command):
                assert packages & installed, f"{command[:200]} needs {set(packages) or 'a row'}"
