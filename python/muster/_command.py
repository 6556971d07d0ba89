"""Running the wheel's own `muster` command, and reading its `--events`."""

import functools
import importlib.metadata
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from . import _calls
from ._errors import BadInput, Error, Fault, Unreachable, log

DISTRIBUTION = "muster-llm"
ERRORS: dict[int, type[Error]] = {2: BadInput, 5: Unreachable}

Event = dict[str, Any]


@functools.cache
def program() -> Path:
    """Never one from PATH, which may be of another version."""
    try:
        recorded = importlib.metadata.files(DISTRIBUTION) or []
    except importlib.metadata.PackageNotFoundError:
        recorded = []
    places = [Path(file.locate()) for file in recorded if file.name == "muster"]
    # `pip install --target` puts it here, and records another place.
    places.insert(0, Path(__file__).parent.parent / "bin/muster")
    for place in places:
        if place.is_file():
            return place.resolve()
    raise Error("the `muster` command that came with this package is missing; install the wheel again")


@dataclass(frozen=True)
class Command:
    name: str
    subject: str
    flags: Mapping[str, object]
    standard_input: bytes = b""
    # Names a job file that the user never wrote, and so cannot look into.
    made_up_file: str | None = None
    listener: Callable[[Event], None] = field(default=lambda event: None)

    def run(self, output: IO[bytes] | None = None) -> Event:
        """Returns the run's last `state`, if the command gave one, or raises what it reported."""
        with tempfile.TemporaryFile() as standard_input:
            standard_input.write(self.standard_input)
            standard_input.seek(0)
            start = functools.partial(self._start, standard_input, output)
            with _calls.current.get().spawn(start) as process:
                assert process.stderr is not None
                last, stray = self._listen(process.stderr)
        # A run's state chooses the exit code too, so that alone does not tell of an error.
        if "error" in last:
            raise self._error(last["error"], process.returncode)
        if process.returncode != 0 and "state" not in last:
            message = "\n".join(stray) or f"the muster command ended with the code {process.returncode}"
            raise ERRORS.get(process.returncode, Error)(message.removeprefix("error: "))
        for line in stray:
            log.warning("%s", line)
        return last.get("state", {})

    def _start(self, standard_input: IO[bytes], output: IO[bytes] | None) -> subprocess.Popen[bytes]:
        # After `=` and `--`, no text can be taken for a flag.
        arguments = [self.name, "--events", "--install-nats", *_spell(self.flags), "--", self.subject]
        return subprocess.Popen(
            [program(), *arguments],
            stdin=standard_input,
            stdout=output or subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            # Ctrl-C goes to a whole process group. The command must get it once, and from us.
            start_new_session=True,
        )

    def _listen(self, lines: Iterable[bytes]) -> tuple[dict[str, Event], list[str]]:
        """The last event of each kind, and the other lines that came before any: logs, or why a flag was refused."""
        last: dict[str, Event] = {}
        stray: list[str] = []
        for line in lines:
            text = line.decode(errors="replace").rstrip()
            if text.startswith('{"event":'):
                event = json.loads(text)
                last[event["event"]] = event
                self.listener(event)
                if event["event"] == "warning":
                    log.warning("Warning: %s", event["message"])
            elif text and last:
                log.warning("%s", text)
            elif text:
                stray.append(text)
        return last, stray

    def _error(self, event: Event, code: int) -> Error:
        faults = [Fault(fault["key"], fault["message"]) for fault in event["faults"] or []]
        message = event["message"]
        if self.made_up_file is not None:
            message = "\n".join(map(str, faults)) or message.replace(self.made_up_file, "job")
        return BadInput(message, faults) if faults else ERRORS.get(code, Error)(message)


def _spell(flags: Mapping[str, object]) -> Iterable[str]:
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif value is not None and value is not False:
            yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
