"""Measures muster alone: its start, its memory, how it scales, and how soon work goes on after a kill.

python3 fleet.py --muster PATH [--runs N] [MEASURE ...]
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from itertools import pairwise

from graphs import wide
from rig import Rig, cpu_seconds, get, leads, megabytes, seconds_until

Figures = dict[str, float]


def start(muster: str) -> Figures:
    with Rig(muster) as rig:
        job, figures = rig.write(wide(1)), {}
        for home in ("new", "used"):
            began = time.time()
            rig.run(muster, "run", job)
            figures[f"start to first call, {home} MUSTER_HOME (ms)"] = 1000 * (rig.calls()[-1]["start"] - began)
    return figures


def in_flight(muster: str) -> Figures:
    with Rig(muster) as rig:
        _, [worker] = rig.fleet(1, 1000)
        rig.run(muster, "run", rig.write(wide(1000, seconds=5)))
        calls = rig.calls()
        assert max(call["start"] for call in calls) < min(call["end"] for call in calls)
        return {"a worker with 1,000 calls in flight, peak (MB)": megabytes(worker, "VmHWM")}


def workers(muster: str) -> Figures:
    """Each worker has 8 slots, and rounds of one-second calls for each. Filling them weighs more in a short run."""
    figures, seconds = {}, {}
    for rounds in (10, 20):
        for count in (1, 4, 16):
            with Rig(muster) as rig:
                rig.fleet(count, 8)
                graph = wide(count * 8 * rounds, seconds=1)
                rig.run(muster, "run", rig.write(graph))
                seconds[count] = rig.makespan(graph)
        for count in (4, 16):
            figures[f"{count} workers, {rounds} rounds (% of linear)"] = 100 * seconds[1] / seconds[count]
    return figures


def crowd(muster: str) -> Figures:
    """A thousand workers of 8 slots, and three rounds of one-minute calls for each."""
    with Rig(muster) as rig:
        coordinator, _ = rig.fleet(1000, 8)
        before = cpu_seconds(coordinator)
        time.sleep(10)
        figures = {"1,000 idle workers, the leader's load (% of a core)": 10 * (cpu_seconds(coordinator) - before)}
        graph = wide(24_000, seconds=60)
        rig.run(muster, "run", rig.write(graph))
        figures["1,000 workers (% of linear)"] = 100 * 180 / rig.makespan(graph)
        return figures | {"1,000 workers, the coordinator's peak (MB)": megabytes(coordinator, "VmHWM")}


def size(muster: str) -> Figures:
    figures = {}
    for count in (10_000, 100_000):
        with Rig(muster) as rig:
            coordinator, _ = rig.fleet(1, 256)
            graph = wide(count)
            rig.run(muster, "run", rig.write(graph))
            figures[f"{count:,} subtasks (s)"] = rig.makespan(graph)
            run = json.loads(rig.run(muster, "list", "--json"))[0]["run"]
            for flags in ([], ["--json"]):
                began = time.monotonic()
                rig.run(muster, "status", run, *flags)
                figures[f"{count:,} subtasks, {' '.join(['status', *flags])} (s)"] = time.monotonic() - began
            figures[f"{count:,} subtasks, the coordinator's peak (MB)"] = megabytes(coordinator, "VmHWM")
    return figures


def takeover(muster: str) -> Figures:
    """The last of 100,000 subtasks is still going when the leader is stopped."""
    with Rig(muster) as rig:
        leader, _ = rig.fleet(1, 256, is_synced=False)
        _, port = rig.add("coordinator")
        run = rig.run(muster, "submit", rig.write(wide(99_999) | {"slow": (600, [])})).strip()
        seconds_until(lambda: json.loads(get(port, f"/v1/runs/{run}/progress"))["counts"]["succeeded"] == 99_999)
        leader.terminate()
        return {"100,000 subtasks, SIGTERM of the leader, to takeover (s)": seconds_until(lambda: leads(port))}


def recovery(muster: str) -> Figures:
    with Rig(muster) as rig:
        leader, [worker] = rig.fleet(1, 8)
        _, port = rig.add("coordinator")
        time.sleep(5)
        figures = {"idle worker, fresh (MB)": megabytes(worker)}
        rig.run(muster, "run", rig.write(wide(400)))
        time.sleep(5)
        figures["idle worker, after 400 subtasks (MB)"] = megabytes(worker)

        leader.kill()
        figures["kill -9 of the leader, to takeover (s)"] = seconds_until(lambda: leads(port))
        rig.run(muster, "submit", rig.write({"slow": (600, [])}), "--server", f"http://127.0.0.1:{port}")
        seconds_until(lambda: len(rig.calls()) == 401)
        rig.add("worker")
        worker.kill()
        figures["kill -9 of a worker, to its attempt's restart (s)"] = seconds_until(lambda: len(rig.calls()) == 402)
        return figures


def failover(muster: str) -> Figures:
    """Calls take a tenth of a second, on 8 slots."""
    with Rig(muster) as rig:
        leader, _ = rig.fleet(1, 8)
        _, port = rig.add("coordinator")
        run = rig.run(muster, "submit", rig.write(wide(400, seconds=0.1))).strip()
        time.sleep(random.uniform(1, 2))
        leader.kill()
        rig.run(muster, "watch", run, "--server", f"http://127.0.0.1:{port}")
        starts = sorted(call["start"] for call in rig.calls())
        return {"kill -9 of the leader, the time in which no call starts (s)": max(b - a for a, b in pairwise(starts))}


MEASURES: dict[str, Callable[[str], Figures]] = {
    measure.__name__: measure for measure in (start, in_flight, workers, crowd, size, takeover, recovery, failover)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=list(MEASURES), help=", ".join(MEASURES))
    parser.add_argument("--muster", required=True)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    for measure in args.measures:
        runs = [MEASURES[measure](args.muster) for _ in range(args.runs)]
        for name in runs[0]:
            values = [run[name] for run in runs]
            print(f"{name:68} {statistics.median(values):7.2f} ({min(values):.2f} to {max(values):.2f})", flush=True)


if __name__ == "__main__":
    main()
