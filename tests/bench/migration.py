"""Carries migrations of real packages from the choice of files to merged branches, and of a made-up large repository.

    python3 migration.py --packages FOLDER --muster PATH [land] [blame] [huge]

FOLDER holds networkx and toolz with their tests. git, nats-server and a python3 with pytest are taken from PATH.
It exits with 1 if a result is wrong.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from rig import Rig, megabytes

Json = dict[str, Any]

FIX = r"sed -i -E 's/\bnx\b/nxg/g'"
PYTEST = "python3 -B -m pytest -q -p no:cacheprovider"
CHANGED_UPSTREAM = 10
HUGE_FILES = 100_000
HUGE_FILE_BYTES = 20_000


class Repository:
    def __init__(self, rig: Rig, package: Path | None) -> None:
        self.rig = rig
        self.folder = rig.folder / "repo"
        self.folder.mkdir()
        if package:
            shutil.copytree(package, self.folder / package.name)
        self.shell("git init -q -b main && git config user.name bench && git config user.email bench@localhost")
        self.shell("git config gc.auto 0")

    def shell(self, command: str) -> str:
        return subprocess.check_output(command, shell=True, cwd=self.folder, env=self.rig.env, text=True).strip()

    def commit(self) -> None:
        self.shell("git add -A && git commit -qm Change")

    def run(self, title: str, keys: Json, *flags: str) -> Json:
        (self.rig.folder / "job.json").write_text(json.dumps({"task": "Modernise", "repo": "repo"} | keys))
        start = time.monotonic()
        command = [self.rig.muster, "run", "job.json", "--json", *flags]
        ran = subprocess.run(command, cwd=self.rig.folder, env=self.rig.env, capture_output=True, text=True)
        require(ran.returncode == 0, ran.stderr)
        report: Json = json.loads(ran.stdout)
        inputs = len(report["inputs"])
        print(f"{title}: {time.monotonic() - start:.1f} s, {inputs} inputs, {report['kept']} kept", flush=True)
        return report

    def checks(self, report: Json) -> int:
        return self.rig.run(self.rig.muster, "logs", report["run"], "join").count("checking")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def land(rig: Rig, packages: Path) -> None:
    repository = Repository(rig, packages / "networkx")
    repository.commit()
    check = f"{PYTEST} networkx/classes/tests/test_graph.py networkx/utils"
    job: Json = {
        "files": "**/*.py",
        "containing": r"\bnx\b",
        "each": {"run": f"{FIX} {{files}}", "order": "imports"},
        "check": check,
        "split": {"by": "folder", "max_files": 30},
    }
    first = repository.run("land", job)
    branches = first["branches"]
    files = [len(branch["files"]) for branch in branches]
    cycles = [len(subtask["files"]) for subtask in first["subtasks"] if len(subtask["files"]) > 1]
    print(f"  {len(first['subtasks'])} subtasks, cycles of {cycles}, {repository.checks(first)} checks")
    print(f"  {len(branches)} branches of {sum(files)} files, the largest {max(files)}")
    for branch in branches:
        repository.shell(f"git checkout -q {branch['name']} && {check}")

    merged, waiting = branches[: len(branches) // 2], branches[len(branches) // 2 :]
    repository.shell("git checkout -q main")
    for branch in merged:
        repository.shell(f"git merge -q --no-edit {branch['name']}")
    for name in [name for branch in waiting for name in branch["files"]][:CHANGED_UPSTREAM]:
        with (repository.folder / name).open("a") as file:
            file.write("\n# nx is imported above.\n")
    (repository.folder / "networkx/added.py").write_text("import networkx as nx\n")
    repository.commit()
    second = repository.run("keep", job, "--keep", first["run"])
    print(
        f"  {len(merged)} branches merged, {CHANGED_UPSTREAM} files changed and 1 added; {len(second['branches'])} left"
    )

    for branch in second["branches"]:
        repository.shell(f"git merge -q --no-edit {branch['name']}")
    require(not repository.shell(f"git diff HEAD {second['branch']}"), "the branches do not add up to the whole")
    repository.shell(f"git ls-files -z '*.py' | xargs -0 {FIX}")
    require(not repository.shell("git status --porcelain"), "the codemod still has work to do")
    print(f"  merged; the package's whole suite: {repository.shell(f'{PYTEST} networkx | tail -1')}")


def blame(rig: Rig, packages: Path) -> None:
    repository = Repository(rig, packages / "toolz")
    repository.commit()
    rename = r"sed -i -E 's/\b(curry|first|identity)\b/\1_v2/g' {files}"
    # That test is of another package.
    check = f"{PYTEST} toolz --ignore toolz/tests/test_tlz.py"
    for broken, line in [
        ("itertoolz", "def ("),
        ("recipes", "undefined_name"),
        ("tests/test_recipes", "assert first("),
    ]:
        spoil = f"[ {{files}} != toolz/{broken}.py ] || [ $MUSTER_ATTEMPT != 1 ] || echo '{line}' >> {{files}}"
        job = {"files": "**/*.py", "each": {"run": f"{rename}; {spoil}"}, "check": check}
        report = repository.run(f"blame {broken}", job)
        redone = [subtask["id"] for subtask in report["subtasks"] if subtask["attempts"] > 1]
        patches = sum(subtask["changed_files"] for subtask in report["subtasks"])
        print(f"  {patches} patches, {repository.checks(report)} checks; made again: {redone}")
        require(redone == [f"toolz/{broken}.py"], "the wrong patches were blamed")


def huge(rig: Rig, _: Path) -> None:
    repository = Repository(rig, None)
    noise = random.Random(1)
    for number in range(HUGE_FILES):
        path = repository.folder / f"d{number // 1000}/e{number // 50 % 20}/f{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(("old" if number % 100 == 0 else "fine") + "\n" + noise.randbytes(HUGE_FILE_BYTES // 2).hex())
    repository.commit()
    job = {"files": ".", "containing": "^old$", "each": {"run": "sed -i 1s/old/new/ {files}", "batch": "auto"}}

    def stored() -> float:
        return sum(path.stat().st_size for path in (rig.folder / "store").rglob("*") if path.is_file()) / 1e6

    repository.run("huge", job)
    once = stored()
    for number in range(CHANGED_UPSTREAM):
        (repository.folder / f"d0/e0/f{number}.txt").write_text("old\n")
    repository.commit()
    repository.run("huge, again", job)
    print(f"  the store grew by {once:.0f} MB, and then by {stored() - once:.1f} MB")


def main() -> None:
    measures = {"land": land, "blame": blame, "huge": huge}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=list(measures))
    parser.add_argument("--muster", required=True)
    parser.add_argument("--packages", required=True, type=Path)
    args = parser.parse_args()
    for name in args.measures:
        with Rig(args.muster) as rig:
            coordinator, _ = rig.fleet(workers=0, slots=0)
            worker, _ = rig.add("worker", "--slots", "2", "--allow-commands")
            measures[name](rig, args.packages)
            peaks = [megabytes(process, "VmHWM") for process in (coordinator, worker)]
            print(f"  peaks: the coordinator {peaks[0]:.0f} MB, the worker {peaks[1]:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
