"""The processes of one measurement, each on loopback with a cleared environment. Linux only."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphs import Graph, job

HERE = Path(__file__).resolve().parent
Process = subprocess.Popen[bytes]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(port: int, path: str) -> str:
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30).read().decode()
    except OSError:
        return ""


def leads(port: int) -> bool:
    return "\nmuster_leader 1" in get(port, "/metrics")


def seconds_until(happened: Callable[[], object]) -> float:
    start = time.monotonic()
    while not happened():
        if time.monotonic() > start + 120:
            sys.exit("gave up waiting for the fleet")
        time.sleep(0.05)
    return time.monotonic() - start


def megabytes(process: Process, field: str = "VmRSS") -> float:
    """Resident memory, which includes the pages of the program itself. `VmHWM` is its peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024 / 1e6


def cpu_seconds(process: Process) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Rig(contextlib.ExitStack):
    """The scripted model, and whatever is started beside it. The other programs are taken from beside `muster`."""

    def __init__(self, muster: str) -> None:
        super().__init__()
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # a server may still be stopping
        self.muster, self.folder, self.model = muster, Path(self.enter_context(scratch)), free_port()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "OPENAI_API_KEY": "none"}
        self.env |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{self.model}/v1"}
        self.nats_servers: list[Process] = []
        self.coordinators: list[Process] = []
        self.start(sys.executable, str(HERE / "model.py"), str(self.model))
        seconds_until(lambda: get(self.model, "/calls"))

    def start(self, *command: str) -> Process:
        """Each process has a temporary folder of its own, as it would on another machine."""
        quiet, env = subprocess.DEVNULL, self.env | {"TMPDIR": tempfile.mkdtemp(dir=self.folder)}
        process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=quiet, stderr=quiet)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def run(self, *command: str) -> str:
        ran = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=900)
        if ran.returncode:
            sys.exit(f"{' '.join(command)} failed: {ran.stderr}")
        return ran.stdout

    def write(self, graph: Graph) -> str:
        (self.folder / "job.json").write_text(json.dumps(job(graph)))
        return "job.json"

    def nats(self, is_synced: bool = True) -> Process:
        port, sync = free_port(), ", sync_interval: always" if is_synced else ""
        self.env |= {"MUSTER_NATS": f"nats://127.0.0.1:{port}", "MUSTER_NATS_WAIT": "30s"}
        (self.folder / "nats.conf").write_text(f"jetstream {{ store_dir: store{sync} }}")
        return self.start("nats-server", "-a", "127.0.0.1", "-p", str(port), "-c", "nats.conf")

    def add(self, role: str, *flags: str) -> tuple[Process, int]:
        port = free_port()
        process = self.start(f"{self.muster}-{role}", "--listen", f"127.0.0.1:{port}", *flags)
        seconds_until(lambda: get(port, "/readyz"))
        return process, port

    def fleet(self, workers: int, slots: int, is_synced: bool = True) -> tuple[Process, list[Process]]:
        """Starts NATS, a coordinator and workers, which `muster` then uses."""
        self.nats_servers.append(self.nats(is_synced))
        coordinator, port = self.add("coordinator")
        self.coordinators.append(coordinator)
        self.env["MUSTER_SERVER"] = f"http://127.0.0.1:{port}"
        seconds_until(lambda: leads(port))
        started = [self.add("worker", "--slots", str(slots))[0] for _ in range(workers)]
        seconds_until(lambda: len(json.loads(get(port, "/v1/workers") or "[]")) == workers)
        return coordinator, started

    def calls(self) -> list[dict[str, Any]]:
        return json.loads(get(self.model, "/calls"))

    def makespan(self, graph: Graph) -> float:
        """From the first call's start to the last call's end."""
        calls = self.calls()
        if sorted(call["id"] for call in calls) != sorted(graph):
            sys.exit("the run did not call every subtask exactly once")
        return max(call["end"] for call in calls) - min(call["start"] for call in calls)
