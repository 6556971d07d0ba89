"""Measures a fleet: an idle worker's memory, and how soon work goes on after a kill. Linux only.

    python3 fleet.py [--muster PATH] [--runs N]

The coordinator and the worker are taken from beside `muster`, and nats-server from PATH.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from compare import HERE, Graph, job, wide

Process = subprocess.Popen[bytes]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(port: int, path: str) -> str:
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=5).read().decode()
    except OSError:
        return ""


def seconds_until(happened: Callable[[], object]) -> float:
    start = time.monotonic()
    while not happened():
        if time.monotonic() > start + 120:
            sys.exit("gave up waiting for the fleet")
        time.sleep(0.05)
    return time.monotonic() - start


def megabytes(process: Process) -> float:
    """Resident memory, which includes the pages of the program itself."""
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024 / 1e6


class Fleet(contextlib.ExitStack):
    """NATS with every write synced, and the scripted model."""

    def __init__(self, muster: str) -> None:
        super().__init__()
        self.muster, self.folder = muster, Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.model, nats = free_port(), free_port()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "MUSTER_NATS": f"nats://127.0.0.1:{nats}"}
        self.env |= {"MUSTER_NATS_WAIT": "30s", "OPENAI_API_KEY": "none"}
        self.env |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{self.model}/v1"}
        (self.folder / "nats.conf").write_text("jetstream { store_dir: store, sync_interval: always }")
        self.start("nats-server", "-a", "127.0.0.1", "-p", str(nats), "-c", "nats.conf")
        self.start(sys.executable, str(HERE.resolve() / "model.py"), str(self.model))
        seconds_until(lambda: get(self.model, "/calls"))

    def start(self, *command: str) -> Process:
        """Each process has a temporary folder of its own, as it would on another machine."""
        quiet, env = subprocess.DEVNULL, self.env | {"TMPDIR": tempfile.mkdtemp(dir=self.folder)}
        process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=quiet, stderr=quiet)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def add(self, role: str, *flags: str) -> tuple[Process, int]:
        port = free_port()
        process = self.start(f"{self.muster}-{role}", "--listen", f"127.0.0.1:{port}", *flags)
        seconds_until(lambda: get(port, "/readyz"))
        return process, port

    def run(self, graph: Graph, port: int) -> Process:
        (self.folder / "job.json").write_text(json.dumps(job(graph)))
        return self.start(self.muster, "run", "job.json", "--server", f"http://127.0.0.1:{port}")


def measure(fleet: Fleet) -> dict[str, float]:
    leader, leader_port = fleet.add("coordinator")
    seconds_until(lambda: "\nmuster_leader 1" in get(leader_port, "/metrics"))
    _, port = fleet.add("coordinator")
    worker, worker_port = fleet.add("worker")
    time.sleep(5)
    figures = {"idle worker, fresh (MB)": megabytes(worker)}
    if fleet.run(wide(400), port).wait():
        sys.exit("the run failed")
    time.sleep(5)
    figures["idle worker, after 400 subtasks (MB)"] = megabytes(worker)

    leader.kill()
    figures["kill -9 of the leader, to takeover (s)"] = seconds_until(
        lambda: "\nmuster_leader 1" in get(port, "/metrics")
    )

    def is_busy(port: int) -> bool:
        return "\nmuster_worker_busy_slots 1" in get(port, "/metrics")

    fleet.run({"slow": (600, [])}, port)
    seconds_until(lambda: is_busy(worker_port))
    _, other_port = fleet.add("worker")
    worker.kill()
    figures["kill -9 of a worker, to its attempt's restart (s)"] = seconds_until(lambda: is_busy(other_port))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--muster", default="muster")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    runs = []
    for _ in range(args.runs):
        with Fleet(os.path.abspath(shutil.which(args.muster) or args.muster)) as fleet:
            runs.append(measure(fleet))
    for name in runs[0]:
        print(f"{name:52} {max(run[name] for run in runs):5.1f}  the worst of {len(runs)}")


if __name__ == "__main__":
    main()
