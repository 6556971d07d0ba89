"""Runs jobs from an installed release, in a scratch folder, on the benchmarks' scripted model.

    trial.py command VERSION    the `muster` on PATH
    trial.py package VERSION    that, and the Python beside it
    trial.py chart FILE         the programs on PATH, as the rendered chart in FILE starts them

`scripts/release` installs each artifact, and calls this.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pods

PROJECT = Path(__file__).resolve().parents[2]
MODULES = ["models", "events", "service", "api"]
MAP = """
import muster
schema = {"type": "object", "properties": {"team": {"enum": ["cards"]}}, "required": ["team"]}
run = muster.map([{"text": "one"}, {"text": None}], "Route {text}", schema=schema, model="openai/worker")
assert [(row["team"], row["status"]) for row in run.to_records()] == [("cards", "succeeded"), (None, "skipped")]
"""


@contextlib.contextmanager
def scripted_model() -> Iterator[dict[str, str]]:
    """Gives the variables that lead to it."""
    subtasks = [{"id": name, "instruction": f"[[id={name}]]", "files": [f"payments/{name}.py"]} for name in MODULES]
    Path("plan.json").write_text(json.dumps({"subtasks": subtasks}))
    serve = [sys.executable, str(PROJECT / "tests/bench/model.py"), "0", "--plan", "plan.json"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as model:
        assert model.stdout is not None
        try:
            yield {"OPENAI_BASE_URL": f"http://127.0.0.1:{int(model.stdout.readline())}/v1", "OPENAI_API_KEY": "none"}
        finally:
            model.kill()


def run_planned_job(variables: dict[str, str]) -> None:
    """The payments example: a plan, four subtasks and a synthesis."""
    shutil.copytree(PROJECT / "examples/payments", "payments")
    with open("payments/job.yaml", "a") as job:
        job.write("models: {planner: openai/planner, worker: openai/worker, synthesizer: openai/synthesizer}\n")
    command = ["muster", "run", "payments/job.yaml", "--json"]
    report = json.loads(subprocess.check_output(command, env=os.environ | variables, timeout=120))
    assert report["result"] == " ".join(f"RESULT({name})" for name in sorted(MODULES)), report["result"]
    assert report["usage"]["calls"] == 6, report["usage"]


def try_command(version: str, model: dict[str, str]) -> None:
    assert subprocess.check_output(["muster", "--version"], text=True) == f"muster {version}\n"
    run_planned_job(model)


def try_package(version: str, model: dict[str, str]) -> None:
    try_command(version, model)
    python = shutil.which("python")
    assert python is not None
    # The package must find its own command.
    subprocess.run([python, "-c", MAP], env=os.environ | model | {"PATH": "/nowhere"}, check=True, timeout=120)


def try_chart(rendered: str, model: dict[str, str]) -> None:
    with contextlib.ExitStack() as running:
        chart = pods.Chart(Path(rendered), running)
        chart.start_fleet(worker_variables=model)
        chart.run_test()
        run_planned_job(chart.client_variables())


def main(kind: str, argument: str) -> None:
    trial = {"command": try_command, "package": try_package, "chart": try_chart}[kind]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), scripted_model() as model:
        os.environ["HOME"] = folder
        trial(argument, model)
    print(f"The {kind} works.")


if __name__ == "__main__":
    main(*sys.argv[1:])
