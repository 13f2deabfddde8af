"""coverage.py BUILD: how many lines of each folder ran, from the counts that gcov finds there."""
import collections
import json
import pathlib
import subprocess
import sys

FOLDERS = ("fsm", "raft", "wire")
AIM = 90


def read_lines(build):
    """Maps each file to its lines, and each line to whether it ran."""
    files = collections.defaultdict(dict)
    notes = [str(path) for folder in FOLDERS for path in (build / "obj" / folder).rglob("*.gcno")]
    report = subprocess.run(["gcov", "--json-format", "--stdout", *notes], check=True, text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    for unit in report.stdout.splitlines():
        for source in json.loads(unit)["files"]:
            lines = files[str(pathlib.PurePath(source["file"]))]
            for line in source["lines"]:
                number = line["line_number"]
                lines[number] = lines.get(number, False) or line["count"] > 0
    return files


def main():
    build = pathlib.Path(sys.argv[1])
    files = read_lines(build)
    missed = []
    enough = True
    for folder in FOLDERS:
        lines = [(name, number, ran) for name in sorted(files) if name.startswith(folder + "/")
                 for number, ran in sorted(files[name].items())]
        missed += [f"{name}:{number}\n" for name, number, ran in lines if not ran]
        share = 100 * sum(ran for _, _, ran in lines) / len(lines)
        print(f"{folder + '/':6} {share:5.1f}% of {len(lines)} lines")
        enough = enough and share >= AIM
    (build / "missed.txt").write_text("".join(missed))
    print(f"The lines that did not run are in {build}/missed.txt; the aim is {AIM}% in each.")
    return 0 if enough else 1


if __name__ == "__main__":
    sys.exit(main())
