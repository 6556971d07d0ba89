"""Measures muster on a real model, beside the plain loop that a script would be. `scripts/bench local` runs this."""

import argparse
import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

Json = dict[str, Any]
FIX = "Fix the one bug in this program."
TEST = "timeout 20 python3 -B -m pytest -q -x --tb=short -p no:cacheprovider python_testcases/test_{name}"


def ask(url: str, prompt: str, cap: int) -> tuple[str, int]:
    """The model's answer, and the tokens of the call."""
    body = json.dumps({"messages": [{"role": "user", "content": prompt}], "max_tokens": cap}).encode()
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, {"content-type": "application/json"})
    answer = json.load(urllib.request.urlopen(request, timeout=3600))
    return answer["choices"][0]["message"]["content"], answer["usage"]["total_tokens"]


def muster(args: argparse.Namespace, *words: str) -> str:
    command = [args.muster, *words, "--config", args.config]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout


def run(args: argparse.Namespace, folder: Path, job: Json) -> Json:
    (folder / "job.json").write_text(json.dumps(job))
    return json.loads(muster(args, "run", str(folder / "job.json"), "--slots", args.slots, "--json"))


def tokens(report: Json) -> int:
    return report["usage"]["input_tokens"] + report["usage"]["output_tokens"]


def show(side: str, right: int, total: int, spent: int, began: float) -> None:
    print(f"{side:12} {right:3} of {total} right {spent:7,} tokens {time.monotonic() - began:5.0f} s", flush=True)


def rows(args: argparse.Namespace, folder: Path) -> None:
    with args.path.open(newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    labels = sorted({row["label"] for row in table})
    table = table[: args.count or 100]
    instruction = f"Classify this bank customer's message as one of: {', '.join(labels)}. Message: {{text}}"
    if "loop" in args.sides:
        began = time.monotonic()
        prompts = [instruction.format(text=row["text"]) + "\nAnswer with the label only." for row in table]
        answers = [ask(args.url, prompt, 30) for prompt in prompts]
        right = sum(row["label"] in text.lower() for row, (text, _) in zip(table, answers, strict=True))
        show("plain loop", right, len(table), sum(spent for _, spent in answers), began)
    (folder / "rows.jsonl").write_text("".join(json.dumps({"text": row["text"]}) + "\n" for row in table))
    schema = {"type": "object", "properties": {"label": {"enum": labels}}, "required": ["label"]}
    for batch in [side for side in ("1", "auto") if side in args.sides]:
        began = time.monotonic()
        each: Json = {"rows": "rows.jsonl", "instruction": instruction, "schema": schema}
        each["batch"] = int(batch) if batch.isdigit() else batch
        report = run(args, folder, {"task": "Label the messages", "each": each, "tolerate": 1})
        given = [report["result"].get(item["name"], {}).get("label") for item in report["inputs"]]
        right = sum(row["label"] == label for row, label in zip(table, given, strict=True))
        show(f"batch {batch}", right, len(table), tokens(report), began)


def cascade(args: argparse.Namespace, folder: Path) -> None:
    """The job's model labels every row first, so that the true agreement is known. The cache spares a repeat."""
    with args.path.open(newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    labels = sorted({row["label"] for row in table})
    cheap = f'  cheap: {{api: chat, base_url: "{args.cheap_url}/v1"}}\n'
    # The cache knows a model by its name.
    name = "cheap/" + Path(json.load(urllib.request.urlopen(f"{args.cheap_url}/v1/models"))["data"][0]["id"]).stem
    settings = Path(args.config).read_text().replace("providers:\n", f"providers:\n{cheap}")
    args.config = str(folder / "settings.yaml")
    Path(args.config).write_text(settings + f"  {name}: {{context: 8192, concurrency: 1}}\n")
    (folder / "rows.jsonl").write_text("".join(json.dumps({"text": row["text"]}) + "\n" for row in table))
    each = {
        "rows": "rows.jsonl",
        "instruction": f"Classify this bank customer's message as one of: {', '.join(labels)}. Message: {{text}}",
        "schema": {"type": "object", "properties": {"label": {"enum": labels}}, "required": ["label"]},
    }

    def label(side: str, keys: Json) -> tuple[Json, list[str]]:
        began = time.monotonic()
        job = {"task": "Label the messages", "each": each, "tolerate": 1, "cache": True, "max_output_tokens": 200}
        report = run(args, folder, job | keys)
        given = [report["result"].get(item["name"], {}).get("label") for item in report["inputs"]]
        right = sum(row["label"] == label for row, label in zip(table, given, strict=True))
        show(side, right, len(table), tokens(report), began)
        return report, given

    _, alone = label("alone", {})
    for agreement in args.agreement:
        report, given = label(f"cascade {agreement}", {"cascade": {"model": name, "agreement": agreement}})
        agreed = sum(one == other for one, other in zip(alone, given, strict=True))
        print(f"agreed on {agreed}; {json.dumps(report['cascade'])}", flush=True)


def passes(project: Path, name: str) -> bool:
    return subprocess.run(TEST.format(name=name), shell=True, cwd=project, capture_output=True).returncode == 0


def repairs(args: argparse.Namespace, folder: Path) -> None:
    project = folder / "project"
    shutil.copytree(args.path, project, copy_function=shutil.copyfile)
    subprocess.run(["chmod", "-R", "u+w", project], check=True)
    git = ["git", "-C", str(project)]
    for words in (["init", "-q"], ["config", "user.name", "bench"], ["config", "user.email", "bench@localhost"]):
        subprocess.run([*git, *words], check=True)
    subprocess.run([*git, "add", "--all"], check=True)
    subprocess.run([*git, "commit", "-qm", "Start"], check=True)
    tests = sorted((project / "python_testcases").glob("test_*.py"))
    names = [test.name.removeprefix("test_") for test in tests][: args.count or 20]
    if "loop" in args.sides:
        began = time.monotonic()
        fixed = []
        spent = 0
        for name in names:
            program = project / "python_programs" / name
            order = f"{FIX} Answer with the corrected program in one code block.\n\n```python\n{program.read_text()}```"
            answer, used = ask(args.url, order, 700)
            spent += used
            if block := re.search(r"```\w*\n(.*?)```", answer, re.DOTALL):
                program.write_text(block[1])
                fixed += [name] * passes(project, name)
            subprocess.run([*git, "checkout", "-q", "."], check=True)
        show("plain loop", len(fixed), len(names), spent, began)
        print(*fixed, flush=True)
    if "muster" in args.sides:
        began = time.monotonic()
        job = {
            "task": FIX,
            "repo": "project",
            "files": [f"python_programs/{name}" for name in names],
            "each": {"check": TEST.format(name="$(basename {files})")},
            "tolerate": 1,
            "attempts": 1,
            "max_iterations": args.iterations,
            "max_output_tokens": 700,
            "timeout": "30m",
        }
        report = run(args, folder, job)
        if report["branch"]:
            subprocess.run([*git, "checkout", "-q", report["branch"]], check=True)
        done = [Path(item["name"]).name for item in report["inputs"] if item["status"] == "succeeded"]
        fixed = [name for name in done if passes(project, name)]
        show("muster", len(fixed), len(names), tokens(report), began)
        print(*fixed, f"on {report['branch']}", flush=True)


def migrations(args: argparse.Namespace, folder: Path) -> None:
    """`muster eval` on the migration cases, with the same bounds on both sides, so that a slow model gets through."""
    bounds = "job:\n  attempts: 1\n  max_iterations: 2\n  max_output_tokens: 700\n  timeout: 30m\n  merge: collect\n"
    for case in args.cases:
        copy = shutil.copytree(case, folder / case.name)
        (copy / "case.yaml").write_text((case / "case.yaml").read_text().replace("job:\n", bounds, 1))
    print(muster(args, "eval", str(folder), "--repeats", "1", "--slots", "1", "--out", args.out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--muster", required=True)
    parser.add_argument("--url", required=True)
    parser.add_argument("--config", required=True)
    parser.add_argument("--slots", default="1", help="calls at once, for a server that takes several")
    parts = parser.add_subparsers(dest="part", required=True)
    for name, about, sides in [
        ("rows", "a CSV with the columns text and label", ["loop", "1", "auto"]),
        ("repairs", "a checkout of QuixBugs", ["loop", "muster"]),
    ]:
        part = parts.add_parser(name)
        part.add_argument("path", type=Path, help=about)
        part.add_argument("--count", type=int, help="how many, from the first; default: 100 rows, or 20 programs")
        part.add_argument("--sides", nargs="+", choices=sides, default=sides)
    parts.choices["repairs"].add_argument("--iterations", type=int, default=2)
    part = parts.add_parser("cascade")
    part.add_argument("path", type=Path, help="a CSV with the columns text and label")
    part.add_argument("--cheap-url", required=True, help="a second server, with a smaller model")
    part.add_argument("--agreement", type=float, nargs="+", default=[0.95, 0.9])
    part = parts.add_parser("migrations")
    part.add_argument("cases", type=Path, nargs="+")
    part.add_argument("--out", default="eval-results")
    parts.add_parser("eval", add_help=False)
    args, rest = parser.parse_known_args()
    if args.part == "eval":
        sys.exit(subprocess.run([args.muster, "eval", *rest, "--slots", "1", "--config", args.config]).returncode)
    if rest:
        parser.error(f"unknown arguments: {' '.join(rest)}")
    with tempfile.TemporaryDirectory() as folder:
        measures = {"rows": rows, "cascade": cascade, "repairs": repairs, "migrations": migrations}
        measures[args.part](args, Path(folder))


if __name__ == "__main__":
    main()
