"""Plants each bug of mutants.txt in a copy of one source file, and expects a test to fail."""

import dataclasses
import pathlib
import re
import subprocess
import sys

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SEEDS = 3000


@dataclasses.dataclass
class Mutant:
    name: str
    file: str
    unit: str
    old: str
    new: str

    def source(self):
        """The file with the bug in it. Any white space in `old` matches any other."""
        pattern = r"\s+".join(map(re.escape, self.old.split()))
        text, count = re.subn(pattern, lambda _: self.new, (ROOT / self.file).read_text())
        if count != 1:
            raise LookupError(f"{self.name}: its code is in {self.file} {count} times, not once; "
                              "bring tests/mutants/mutants.txt up to date")
        return text


def read_mutants():
    for block in (HERE / "mutants.txt").read_text().split("\n\n"):
        lines = [line for line in block.splitlines() if not line.startswith("#")]
        if lines:
            name, file, *unit = lines[0].split()
            old, new = ("\n".join(line[1:] for line in lines[1:] if line[0] == sign)
                        for sign in "-+")
            yield Mutant(name, file, "".join(unit), old, new)


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          errors="replace")


def objection(mutant, make, folder, qsim):
    """What the test said against the mutant, or None."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mutant.c").write_text(mutant.source())
    program = folder / ("unit" if mutant.unit else "qsim")
    subprocess.run([make, "-s", f"UNIT={mutant.unit}", program], check=True, close_fds=False)
    arguments = [] if mutant.unit else ["--seeds", str(SEEDS), "--failures", "1"]
    result = run(program, *arguments)
    program.unlink()
    if result.returncode == 0:
        return None
    if mutant.unit:
        test = re.search(r"^\[  FAILED  \] (\w+)$", result.stdout, re.MULTILINE)
        return f"{mutant.unit}: {test[1] if test else 'it crashed'}"
    seed, verdict = re.search(r"^seed (\d+) FAILED: (.*)", result.stdout, re.MULTILINE).groups()
    if run(qsim, "--seed", seed).returncode != 0:
        raise LookupError(f"seed {seed} fails with no bug planted; fix that first")
    return f"seed {seed}: {verdict}"


def main(make, build, qsim, *only):
    mutants = [mutant for mutant in read_mutants() if not only or mutant.name in only]
    if not mutants:
        sys.exit("no mutant has that name; see tests/mutants/mutants.txt")
    caught = 0
    for mutant in mutants:
        said = objection(mutant, make, pathlib.Path(build) / mutant.name, qsim)
        print(f"{'caught' if said else 'MISSED'}  {mutant.name:32} {said or ''}", flush=True)
        caught += said is not None
    print(f"{caught} of {len(mutants)} mutants caught")
    return caught != len(mutants)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except LookupError as error:
        sys.exit(str(error))
