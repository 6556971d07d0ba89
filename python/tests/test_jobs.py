import subprocess
import sys
from pathlib import Path

import muster
import pytest
from scripted import MODEL, Calls

ROWS = [{"text": text} for text in ("one", "two", "three")]


def test_a_job_is_a_file_or_a_dict_whose_paths_start_from_here() -> None:
    Path("a.txt").write_text("words")
    Path("--job.yaml").write_text("task: Count\nfiles: a.txt\neach: {run: 'wc -c < {files}'}")

    assert muster.run("--job.yaml").result() == {"a.txt": "5\n"}
    run = muster.run({"task": "Copy", "files": [Path("a.txt")], "each": {"run": "cat {files}"}})
    record = {"input": "a.txt", "output": "words", "status": "succeeded", "cause": None, "reason": None}
    assert run.to_records() == [record]


def test_a_path_is_a_table_or_files() -> None:
    Path("t.csv").write_text("id,text\n007,one\n")
    Path("a.md").write_text("first")
    Path("b.md").write_text("second")

    (row,) = muster.map(Path("t.csv"), "Shout {text}", model=MODEL).to_records()
    assert (row["id"], row["output"]) == ("007", "ONE")
    Path("t.tab").write_text("id\ttext\n007\tone\n")
    assert muster.map("t.tab", "Shout {text}", model=MODEL).to_records()[0]["output"] == "ONE"
    rows = muster.map("*.md", "Sum up", model=MODEL).to_records()
    assert [(row["input"], row["output"]) for row in rows] == [("a.md", "RESULT(Sum up)"), ("b.md", "RESULT(Sum up)")]


def test_text_stays_text_and_rows_may_read_files_from_here(calls: Calls) -> None:
    Path("guides").mkdir()
    Path("guides/style.md").write_text("Be brief.")
    Path("check.sh").write_text("grep -q ONE")
    instruction = "--help: !tag *ref #no \x7f \U0001f600 {text}"
    run = muster.map(ROWS[:1], instruction, model=MODEL, reads="guides/*.md", assets=["check.sh"], check="sh check.sh")

    assert run.status == "succeeded"
    (prompt,) = calls.prompts()
    assert prompt.count("--help: !tag *ref #no \x7f \U0001f600") == 1
    assert '"guides/style.md"' in prompt and "Be brief." in prompt


def test_mistakes_are_raised_with_their_remedy_before_any_call(calls: Calls) -> None:
    with pytest.raises(muster.BadInput, match=r"^[a-z.]+: `\{txet\}` is not a column; did you mean `text`") as raised:
        muster.map(ROWS, "Shout {txet}", model=MODEL)
    assert len(raised.value.faults) == 1
    with pytest.raises(muster.BadInput, match=r"^job:.*unknown key `tolerat`; did you mean `tolerate`"):
        muster.map(ROWS, "Shout {text}", model=MODEL, tolerat=1)
    with pytest.raises(muster.BadInput, match="invalid value '0' for '--pilot"):
        muster.map(ROWS, "Shout {text}", model=MODEL, pilot=0)
    with pytest.raises(muster.BadInput, match="is no job file"):
        muster.run("Write a poem")
    with pytest.raises(muster.BadInput, match="needs a fleet"):
        muster.submit({"task": "Write a poem"})
    with pytest.raises(muster.BadInput, match="nothing-like-it"):
        muster.get("nothing-like-it")
    with pytest.raises(muster.BadInput, match="pass a list of dicts"):
        muster.map({"text": ["one"]}, "Shout {text}")
    with pytest.raises(muster.BadInput, match="a list of texts is taken as paths"):
        muster.map(["great", "It was awful."], "Shout {text}")
    with pytest.raises(muster.BadInput, match="budget_usd"):
        muster.map(ROWS, "Shout {text}", budget=5)
    assert calls.prompts() == []


def test_a_pilot_is_resumed_and_its_results_are_kept(calls: Calls, capsys: pytest.CaptureFixture[str]) -> None:
    pilot = muster.map(ROWS, "Shout {text}", model=MODEL, pilot=1)
    assert (pilot.status, pilot.cause, pilot.counts["succeeded"]) == ("paused", "piloted", 1)
    said = capsys.readouterr().err
    assert "Forecast for the whole run" in said and f'muster.resume("{pilot.id}")' in said

    whole = muster.resume(pilot, progress=False)
    more = muster.map([{"text": "four"}, *ROWS], "Shout {text}", model=MODEL, keep=whole, progress=False)
    assert more.outputs() == ["FOUR", "ONE", "TWO", "THREE"]
    assert len(calls.prompts()) == 4
    assert capsys.readouterr().err == ""


def test_a_budget_pauses_a_run_until_it_is_raised() -> None:
    with pytest.raises(muster.Paused, match=r"muster\.resume\(.*, budget_tokens=N\)") as raised:
        muster.map(ROWS, "Shout {text}", model=MODEL, budget_tokens=10)

    assert raised.value.run.cause == "cost_ceiling"
    assert muster.resume(raised.value.run.id, budget_tokens=10**6).outputs() == ["ONE", "TWO", "THREE"]


def test_a_retry_repeats_only_what_failed() -> None:
    Path("a.txt").write_text("a")
    Path("b.txt").write_text("b")
    here = Path.cwd()
    command = f"cat {{files}} >>{here}/ran; grep -q a {{files}} || test -e {here}/mended"
    with pytest.raises(muster.Failed) as raised:
        muster.run({"task": "Try", "files": "*.txt", "attempts": 1, "each": {"run": command}}, slots=1)

    Path("mended").touch()
    assert muster.retry(raised.value.run).status == "succeeded"
    assert Path("ran").read_text() == "abb"


def test_the_first_run_downloads_nats_server(monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture) -> None:
    monkeypatch.delenv("MUSTER_NATS_SERVER")
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("MUSTER_HOME", "fresh")

    assert muster.map(ROWS[:1], "Shout {text}", model=MODEL).outputs() == ["ONE"]
    assert caplog.text.count("Downloading the official") == 1
    assert Path("fresh/bin/nats-server").exists()


def test_no_optional_library_is_imported() -> None:
    code = f"""
import muster, sys
muster.map({ROWS[:1]}, "Shout {{text}}", model={MODEL!r}).to_records()
print(sorted({{"pandas", "polars", "pydantic", "numpy", "IPython"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
