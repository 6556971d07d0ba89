"""Runs a real codemod over a real package with a subtask per file, and compares that with one serial run.

    python3 codemod.py --package FOLDER --muster PATH

ruff, git and nats-server are taken from PATH. It exits with 1 if any tree differs from the serial one.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import Any

from rig import Rig

CODEMOD = "ruff check -q --no-cache --isolated --select UP,I --fix-only --unsafe-fixes --target-version py311"
# It prints when it started and ended, so the gap to the next subtask on the same slot is muster's.
TIMED = f"date +%s.%N; {CODEMOD} {{files}}; date +%s.%N"


class Bench:
    def __init__(self, rig: Rig, package: str) -> None:
        self.rig, self.repo = rig, rig.folder / "repo"
        shutil.copytree(package, self.repo / os.path.basename(package))
        self.shell("git init -q && git add -A && git -c user.name=bench -c user.email=bench@localhost commit -qm Start")
        self.files = self.shell("git ls-files '*.py'").splitlines()
        rig.fleet(workers=0, slots=1)

    def shell(self, command: str) -> str:
        return subprocess.check_output(command, shell=True, cwd=self.repo, env=self.rig.env, text=True).strip()

    def serial(self) -> tuple[str, float]:
        """The tree that a shell loop with the same command leaves, and its time."""
        start = time.monotonic()
        command = TIMED.format(files='"$f"')
        self.shell(f"git ls-files '*.py' | while read -r f; do {command}; done")
        seconds, tree = time.monotonic() - start, self.shell("git add -A && git write-tree")
        self.shell("git reset -q --hard")
        return tree, seconds

    def run(self, split: dict[str, Any]) -> tuple[dict[str, Any], float]:
        (self.rig.folder / "job.json").write_text(json.dumps({"task": "Modernise", "repo": "repo"} | split))
        start = time.monotonic()
        report = self.shell(f"{self.rig.muster} run ../job.json --json 2>../log")
        return json.loads(report), time.monotonic() - start


def gaps(report: dict[str, Any]) -> str:
    """The median time from one command's end to the next one's start, in each quarter of the run.

    It is given apart for commands that changed their file, since the quarters differ in how many do.
    """
    spans = sorted(
        (*map(float, subtask["output"].split()), subtask["changed_files"] > 0) for subtask in report["subtasks"]
    )
    between = [(later[0] - earlier[1], earlier[2]) for earlier, later in zip(spans, spans[1:], strict=False)]
    size = len(between) // 4
    quarters = [between[at * size : (at + 1) * size] for at in range(4)]

    def medians(wanted: bool) -> str:
        kept = ([gap for gap, changed in quarter if changed == wanted] for quarter in quarters)
        return ", ".join(f"{statistics.median(quarter) * 1000:.0f}" for quarter in kept)

    return f"{medians(True)} ms after a change, {medians(False)} ms after none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--muster", required=True)
    parser.add_argument("--package", required=True)
    args = parser.parse_args()
    with Rig(args.muster) as rig:
        bench = Bench(rig, args.package)
        files, (tree, serial) = bench.files, bench.serial()
        print(
            f"{len(files)} of {len(bench.shell('git ls-files').splitlines())} files; one serial run: {serial:.1f} s",
            flush=True,
        )
        each = {"files": "**/*.py", "each": {"run": TIMED}}
        links = [
            {"id": name, "run": TIMED, "files": name, "depends_on": files[:at][-1:]} for at, name in enumerate(files)
        ]
        chain = {"merge": "collect", "plan": {"subtasks": links}}
        batched = {"files": "**/*.py", "each": {"run": TIMED, "batch": "auto"}}
        plans = [("independent", 1, each), ("chain", 0, chain), ("two workers", 1, each), ("batch: auto", 0, batched)]
        for name, added, split in plans:
            for _ in range(added):
                rig.add("worker", "--slots", "1", "--allow-commands")
            report, seconds = bench.run(split)
            if bench.shell(f"git rev-parse {report['branch']}^{{tree}}") != tree:
                sys.exit(f"{name}: the tree differs from the serial run's")
            commits = bench.shell(f"git rev-list --count HEAD..{report['branch']}")
            line = f"{name:14} {seconds:5.1f} s, {commits} commits, the same tree"
            if name in ("independent", "chain"):
                line += f"; {(seconds - serial) / len(files) * 1000:.0f} ms a subtask in all; gaps {gaps(report)}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
