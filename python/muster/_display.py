"""Showing a run's progress: a bar in a notebook, a live line on a terminal, and plain lines otherwise."""

import html
import shutil
import sys
import time
from typing import Any

from ._command import Event


class Display:
    """Shows nothing."""

    def __init__(self) -> None:
        self._line = ""

    def hear(self, event: Event) -> None:
        match event["event"]:
            case "started":
                self.say(f"Run {event['run']}")
            case "note":
                self.say(event["message"])
            case "warning":
                self.make_room()
            case "progress" if event["line"] != self._line:
                self._line = event["line"]
                self.advance(event["line"], event["finished"], max(event["total"], 1))

    def say(self, text: str) -> None:
        pass

    def advance(self, line: str, finished: int, total: int) -> None:
        pass

    def make_room(self) -> None:
        """For a line that something else is about to write."""

    def clear(self) -> None:
        pass


class Lines(Display):
    INTERVAL_SECONDS = 2

    def __init__(self) -> None:
        super().__init__()
        self._due = 0.0

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def advance(self, line: str, finished: int, total: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self.INTERVAL_SECONDS
            self.say(line)


class Terminal(Display):
    BAR_WIDTH = 10
    ERASE_LINE = "\r\x1b[K"

    def say(self, text: str) -> None:
        self._write(text + "\n")

    def advance(self, line: str, finished: int, total: int) -> None:
        bar = ("█" * (self.BAR_WIDTH * finished // total)).ljust(self.BAR_WIDTH, "░")
        self._write(f"{bar} {line}"[: shutil.get_terminal_size().columns - 1])

    def make_room(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        print(self.ERASE_LINE + text, end="", file=sys.stderr, flush=True)


class Notebook(Display):
    def __init__(self, ipython: Any) -> None:
        super().__init__()
        self._display = ipython.display.display
        self._bar: Any = None

    def say(self, text: str) -> None:
        print(text, flush=True)

    def advance(self, line: str, finished: int, total: int) -> None:
        markup = f'<progress value="{finished}" max="{total}"></progress> {html.escape(line)}'
        forms = {"text/plain": line, "text/html": markup}
        if self._bar is None:
            self._bar = self._display(forms, raw=True, display_id=True)
        else:
            self._bar.update(forms, raw=True)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.update({"text/plain": "", "text/html": ""}, raw=True)


def choose(is_wanted: bool) -> Display:
    if not is_wanted:
        return Display()
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return Notebook(ipython)
    return Terminal() if sys.stderr.isatty() else Lines()
