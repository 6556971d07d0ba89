import asyncio
import os
import re
import shutil
import socket
from pathlib import Path

import muster
import pytest
from scripted import MODEL, Calls, Held, wait_until

FLEET = os.environ["FLEET"]
PROJECT = Path(__file__).parents[2]


def test_a_run_outlives_its_caller_and_remembers_its_fleet(
    calls: Calls, capsys: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture
) -> None:
    held = Held()
    run = muster.map(held.rows, "Shout {text}", model=MODEL, server=FLEET, wait=False)
    assert run.status == "running"

    async def give_up() -> None:
        waiting = asyncio.create_task(muster.aio.wait(run))
        await asyncio.to_thread(wait_until, lambda: "/3 done" in capsys.readouterr().err)
        waiting.cancel()
        await waiting

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(give_up())
    assert f'muster.wait("{run.id}", server="{FLEET}")' in caplog.text
    assert muster.get(run).status == "running"
    held.release()
    assert muster.wait(run).outputs() == ["held", "TWO", "THREE"]
    assert len(calls.prompts()) == 3


def test_a_submitted_run_is_cancelled_and_resumed(calls: Calls, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MUSTER_SERVER", FLEET)
    held = Held()
    Path("rows.csv").write_text(f"text\n{held.rows[0]['text']}\n")
    run = muster.submit({"task": "Shout {text}", "each": {"rows": "rows.csv"}}, model=MODEL)
    wait_until(calls.prompts)

    assert muster.cancel(run.id).status == "cancelled"
    with pytest.raises(muster.Failed):
        muster.wait(run.id)
    held.release()
    assert muster.resume("last").to_records()[0]["output"] == "held"


def test_a_fleet_that_does_not_answer_is_named() -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(muster.Unreachable, match=f"cannot reach the coordinator at {server}"):
            muster.get("last", server=server)


def test_the_manuals_examples_run_as_written(calls: Calls) -> None:
    page = (PROJECT / "docs/python.md").read_text().replace("http://127.0.0.1:7400", FLEET)
    shutil.copytree(PROJECT / "examples", "examples")
    names: dict[str, object] = {"__name__": "manual"}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)

    assert names["routed"]["team"].tolist() == ["billing"] * 3
    assert len(calls.prompts()) == 3 + 3 + 1 + 3 + 3
