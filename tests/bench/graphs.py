"""The plans that are timed, and the least time that each could take."""

import random
from graphlib import TopologicalSorter

Graph = dict[str, tuple[float, list[str]]]  # id: (seconds, dependencies)


def wide(size: int, seconds: float = 0) -> Graph:
    return {f"s{i}": (seconds, []) for i in range(size)}


def chain(size: int) -> Graph:
    return {f"s{i}": (0, [f"s{i - 1}"] if i else []) for i in range(size)}


def migration(size: int, seed: int) -> Graph:
    """Files that each need up to three earlier ones, with heavy-tailed durations."""
    rng, graph = random.Random(seed), {}
    for i in range(size):
        needs = rng.sample(range(i), min(i, rng.choice([0, 1, 1, 2, 3])))
        graph[f"s{i}"] = (round(min(0.2 * rng.lognormvariate(0, 0.9), 3), 3), [f"s{n}" for n in needs])
    return graph


def bound(graph: Graph, slots: int) -> float:
    """The longer of the critical path and the work divided by the slots."""
    ends: dict[str, float] = {}
    for name in TopologicalSorter({k: needs for k, (_, needs) in graph.items()}).static_order():
        seconds, needs = graph[name]
        ends[name] = seconds + max((ends[n] for n in needs), default=0)
    return max(*ends.values(), sum(seconds for seconds, _ in graph.values()) / slots)


def job(graph: Graph) -> dict[str, object]:
    subtasks = [
        {"id": name, "instruction": f"[[id={name} delay={seconds} size=200]]", "depends_on": needs}
        for name, (seconds, needs) in graph.items()
    ]
    return {"task": "benchmark", "model": "openai/worker", "merge": "collect", "plan": {"subtasks": subtasks}}
