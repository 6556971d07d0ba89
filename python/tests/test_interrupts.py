import asyncio
import os
import pty
import re
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import muster
import pytest
from jupyter_client.manager import start_new_kernel
from scripted import MODEL, Calls, Held, wait_until

WAITING = "for the calls in flight"


def run_named_in(text: str) -> str:
    found = re.search(r'Go on with: muster\.resume\("([^"]+)"\)', text)
    assert found, text
    return found[1]


def assert_resumes_and_pays_for_nothing_twice(run: str, calls: Calls) -> None:
    paused = muster.get(run)
    assert (paused.status, paused.cause, paused.counts["succeeded"]) == ("paused", "interrupted", 1)
    assert muster.resume(run).outputs() == ["held", "TWO", "THREE"]
    assert len(calls.prompts()) == 3


def call_of(held: Held) -> str:
    return f"map({held.rows}, 'Shout {{text}}', model={MODEL!r}, slots=1)"


class Script:
    """A program on a terminal, in a process group of its own."""

    def __init__(self, held: Held) -> None:
        self._screen, terminal = pty.openpty()
        code = f"import muster; muster.{call_of(held)}"
        self.process = subprocess.Popen([sys.executable, "-c", code], stderr=terminal, start_new_session=True)
        self._shown = b""

    def shown(self) -> str:
        while select.select([self._screen], [], [], 0)[0]:
            self._shown += os.read(self._screen, 65536)
        return self._shown.decode(errors="replace")

    def press_ctrl_c(self) -> None:
        os.killpg(self.process.pid, signal.SIGINT)


@pytest.fixture
def held() -> Iterator[Held]:
    held = Held()
    yield held
    held.release()


@pytest.fixture
def script(held: Held, calls: Calls) -> Iterator[Script]:
    """Its first call is in flight."""
    script = Script(held)
    wait_until(lambda: calls.prompts() and "\r\x1b[K░░░░░░░░░░ 0/3 done" in script.shown())
    yield script
    script.process.kill()


def test_ctrl_c_waits_for_the_paid_call_and_says_how_to_go_on(script: Script, held: Held, calls: Calls) -> None:
    script.press_ctrl_c()
    wait_until(lambda: WAITING in script.shown())
    held.release()

    assert script.process.wait(60) == -signal.SIGINT
    assert_resumes_and_pays_for_nothing_twice(run_named_in(script.shown()), calls)


def test_a_second_ctrl_c_does_not_wait(script: Script) -> None:
    script.press_ctrl_c()
    wait_until(lambda: WAITING in script.shown())
    script.press_ctrl_c()

    script.process.wait(20)
    assert muster.get(run_named_in(script.shown())).status == "paused"


def test_a_killed_program_leaves_no_run_going() -> None:
    job = {"task": "Wait", "merge": "collect", "plan": {"subtasks": [{"id": "long", "run": "sleep 600"}]}}
    code = f"import muster; muster.run({job})"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as program:
        assert program.stderr is not None
        run = program.stderr.readline().removeprefix("Run ").strip()
        program.kill()

    with pytest.raises(muster.Paused) as raised:
        muster.wait(run)
    assert raised.value.run.cause == "interrupted"


def test_a_cancelled_task_pauses_its_run_and_the_loop_runs_meanwhile(
    held: Held, calls: Calls, capsys: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture
) -> None:
    async def main() -> None:
        task = asyncio.create_task(muster.aio.map(held.rows, "Shout {text}", model=MODEL, slots=1))
        await asyncio.to_thread(wait_until, calls.prompts)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: WAITING in capsys.readouterr().err)
        held.release()
        with pytest.raises(asyncio.CancelledError):
            await task
        # The plain functions work within a running loop too.
        assert_resumes_and_pays_for_nothing_twice(run_named_in(caplog.text), calls)

    asyncio.run(main())


@pytest.fixture(scope="module")
def kernel() -> Iterator[tuple[Any, Any]]:
    manager, client = start_new_kernel()
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("prefix", ["muster.", "await muster.aio."])
def test_a_notebook_shows_a_bar_and_its_stop_button_pauses(
    prefix: str, kernel: tuple[Any, Any], held: Held, calls: Calls
) -> None:
    manager, client = kernel
    cell = client.execute(f"import muster\n{prefix}{call_of(held)}")
    seen: list[dict[str, Any]] = []

    def read_until(is_enough: Callable[[dict[str, Any]], object]) -> None:
        while not any(map(is_enough, seen)):
            message = client.get_iopub_msg(timeout=60)
            if message["parent_header"].get("msg_id") == cell:
                seen.append(message["content"])

    read_until(lambda it: '<progress value="0" max="3">' in it.get("data", {}).get("text/html", ""))
    wait_until(calls.prompts)
    manager.interrupt_kernel()
    read_until(lambda it: WAITING in it.get("text", ""))
    held.release()
    read_until(lambda it: it.get("execution_state") == "idle")

    shown = "\n".join(it.get("text", "") + "\n".join(it.get("traceback", [])) for it in seen)
    assert_resumes_and_pays_for_nothing_twice(run_named_in(shown), calls)
