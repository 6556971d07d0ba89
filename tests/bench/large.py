"""Measures large jobs on a fleet of one worker: a table of a million rows, and 5 GB of files.

python3 large.py --muster PATH [rows] [files]
"""

import argparse
import json
import os
import subprocess
import sys
import time

from rig import Rig, get, leads, megabytes, seconds_until

Figures = dict[str, float]
SLOTS = 64
FILES = 50_000
FILE_BYTES = 100_000


def timed(rig: Rig, *arguments: str) -> tuple[float, float]:
    """The seconds and the peak megabytes of one `muster` command."""
    began = time.monotonic()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([rig.muster, *arguments], cwd=rig.folder, env=rig.env, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"muster {' '.join(arguments)} failed")
    return time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6


def measure(rig: Rig, job: dict[str, object], inputs: int) -> Figures:
    (rig.folder / "job.json").write_text(json.dumps({"task": "Label", "model": "openai/m", "tolerate": 0} | job))
    coordinator, [worker] = rig.fleet(1, SLOTS)
    began = time.time()
    seconds, peak = timed(rig, "run", "job.json")
    figures = {"the run (s)": seconds, "to the first call (s)": rig.calls()[0]["start"] - began}
    figures["status (s)"], _ = timed(rig, "status", "last")
    for ending in ("jsonl", "parquet"):
        figures[f"export as .{ending} (s)"], export_peak = timed(rig, "result", "last", "--out", f"out.{ending}")
        peak = max(peak, export_peak)
    with (rig.folder / "out.jsonl").open() as lines:
        if sum(json.loads(line)["status"] == "succeeded" for line in lines) != inputs:
            sys.exit("the export lacks some inputs")
    figures["the CLI's peak (MB)"] = peak
    figures["the coordinator's peak (MB)"] = megabytes(coordinator, "VmHWM")
    figures["the worker's peak (MB)"] = megabytes(worker, "VmHWM")
    figures["nats-server's peak (MB)"] = megabytes(rig.nats_servers[0], "VmHWM")
    return figures


def takeover(rig: Rig) -> Figures:
    """The same job again, whose leader is stopped when nine tenths of it are done."""
    leader = rig.coordinators[0]
    _, port = rig.add("coordinator")
    run = rig.run(rig.muster, "submit", "job.json").strip()

    def counts() -> dict[str, int]:
        return json.loads(get(port, f"/v1/runs/{run}/progress"))["counts"]

    while counts()["succeeded"] < 0.9 * counts()["total"]:
        time.sleep(0.2)
    stopped = time.monotonic()
    leader.terminate()
    seconds_until(lambda: leads(port))
    done = counts()["succeeded"]
    seconds_until(lambda: counts()["succeeded"] > done)
    figures = {"SIGTERM of the leader, to the next result (s)": time.monotonic() - stopped}
    rig.env["MUSTER_SERVER"] = f"http://127.0.0.1:{port}"
    figures["status, from a coordinator that has not read the run (s)"], _ = timed(rig, "status", run)
    return figures


def rows(muster: str, count: int) -> Figures:
    with Rig(muster) as rig:
        with (rig.folder / "t.csv").open("w") as table:
            table.write("id,text\n")
            table.writelines(
                f"{n},Ticket {n}: my card has not come and I would like to know why\n" for n in range(count)
            )
        job: dict[str, object] = {"each": {"rows": "t.csv", "instruction": "Label {text}", "batch": "auto"}}
        return measure(rig, job, count) | takeover(rig)


def files(muster: str) -> Figures:
    with Rig(muster) as rig:
        (rig.folder / "in").mkdir()
        for n in range(FILES):
            (rig.folder / f"in/{n}.txt").write_text(f"Line of file {n:06}\n" * (FILE_BYTES // 20))
        return measure(rig, {"files": "in", "each": {}}, FILES) | takeover(rig)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=["rows", "files"])
    parser.add_argument("--muster", required=True)
    args = parser.parse_args()
    if "rows" in args.measures:
        for count in (100_000, 1_000_000):
            show(f"{count:,} rows", rows(args.muster, count))
    if "files" in args.measures:
        show("5 GB of files", files(args.muster))


def show(title: str, figures: Figures) -> None:
    for name, value in figures.items():
        print(f"{title}: {name:60} {value:8.2f}", flush=True)


if __name__ == "__main__":
    main()
