"""Steering and watching the scripted model."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

MODEL = "openai/worker"


def say(output: object) -> str:
    """A row's text that the model answers with `output`."""
    return f"say {json.dumps(output)}"


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


class Calls:
    """The prompts that the model has had since this was made."""

    def __init__(self) -> None:
        self._file = Path(os.environ["MODEL_CALLS"])
        self._start = self._file.stat().st_size

    def prompts(self) -> list[str]:
        return [json.loads(line) for line in self._file.read_bytes()[self._start :].split(b"\n")[:-1]]


class Held:
    """Three rows, of which the model holds the first until `release`. With one slot, the others wait."""

    def __init__(self) -> None:
        self._gate = Path("gate").resolve()
        self.rows = [{"text": f"hold {self._gate}"}, {"text": "two"}, {"text": "three"}]

    def release(self) -> None:
        self._gate.touch()
