import datetime as dt
import enum
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import muster
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pydantic
import pytest
from scripted import MODEL, Calls, say

PARIS = ZoneInfo("Europe/Paris")


def in_a_new_process(run: muster.Run, method: str) -> Any:
    code = f"import muster, pickle, sys; pickle.dump(muster.get({run.id!r}).{method}(), sys.stdout.buffer)"
    return pickle.loads(subprocess.check_output([sys.executable, "-c", code]))


def test_a_pandas_frame_comes_back_as_it_went_in_this_process_and_the_next(calls: Calls) -> None:
    frame = pd.DataFrame(
        {
            "text": ["one", None, "line\u2028break"],
            "count": pd.array([2**62 + 1, None, 3], dtype="Int64"),
            "small": np.array([1, 2, 3], dtype="int8"),
            "huge": [10**30, None, -1],
            "share": [0.1, np.nan, np.inf],
            "narrow": np.array([0.1, np.nan, 2], dtype="float32"),
            "flag": pd.array([True, pd.NA, False], dtype="boolean"),
            "price": [Decimal("1.10"), None, Decimal("12345678901234567890.123")],
            "day": [dt.date(2026, 3, 1), None, dt.date(1, 1, 1)],
            "at": pd.to_datetime(["2026-01-01 12:00", None, "2026-07-01 12:00"]).tz_localize(PARIS),
            "took": pd.to_timedelta(["90s", None, "-1.5s"]),
            "size": pd.Categorical(["S", None, "L"], ["S", "M", "L"], ordered=True),
            "tags": [["a", "é"], None, []],
            "raw": [b"\xff", None, b""],
        }
    ).set_axis([7, 7, 2])
    before = frame.copy()
    run = muster.map(frame, "Shout {text} {count} {narrow} {price} {at} {took} {tags}", model=MODEL)

    pd.testing.assert_frame_equal(frame, before)
    for result in (run.to_pandas(), in_a_new_process(run, "to_pandas")):
        pd.testing.assert_frame_equal(result[frame.columns], frame)
        assert list(result.columns[len(frame.columns) :]) == ["output", "status", "cause", "reason"]
        assert result["status"].tolist() == ["succeeded", "skipped", "succeeded"]
        assert result["output"].dropna().tolist() == ["ONE", "LINE\u2028BREAK"]
    shown = next(prompt for prompt in calls.prompts() if ">one<" in prompt)
    for value in ("4611686018427387905", "0.1", "1.10", "2026-01-01T12:00:00+01:00", "90 seconds", '["a", "é"]'):
        assert f">{value}<" in shown
    other = run.to_polars()
    assert other["count"].to_list() == [2**62 + 1, None, 3]
    assert other["huge"].to_list() == [10**30, None, -1]
    assert (other["size"].dtype, other["tags"].dtype) == (pl.Enum(["S", "M", "L"]), pl.List(pl.String))


def test_a_polars_frame_comes_back_as_it_went_in_this_process_and_the_next() -> None:
    frame = pl.DataFrame(
        {
            "text": ["one", None, "three"],
            "count": pl.Series([2**64 - 1, None, 3], dtype=pl.UInt64),
            "narrow": pl.Series([0.1, None, 2], dtype=pl.Float32),
            "price": [Decimal("1.10"), None, Decimal("2.00")],
            "day": [dt.date(2026, 3, 1), None, None],
            "at": [dt.datetime(2026, 7, 1, tzinfo=PARIS), None, None],
            "size": pl.Series(["S", None, "L"], dtype=pl.Enum(["S", "M", "L"])),
            "tags": [["a"], None, []],
            "where": [{"x": 1}, None, {"x": None}],
            "nothing": pl.Series([None] * 3, dtype=pl.Int32),
        }
    )
    run = muster.map(frame, "Shout {text}", model=MODEL, batch=3)

    for result in (run.to_polars(), in_a_new_process(run, "to_polars")):
        polars.testing.assert_frame_equal(result.select(frame.columns), frame)
        assert result["output"].to_list() == ["ONE", None, "THREE"]
        assert result["cause"].to_list() == [None, "left_alone", None]
    assert run.to_pandas()["count"].tolist() == [2**64 - 1, None, 3]


def test_the_users_labels_stay_however_odd_and_the_rest_make_way() -> None:
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1)], names=["shop", None])
    answer = say({"status": "open", "cause": "rain", "shop": "b"})
    frame = pd.DataFrame([[answer, 1, 2, "new", 4]] * 2, index, [0, "x", "x", "status", "x_2"])
    run = muster.map(frame, "Read {0} of {shop}", schema={"type": "object"}, model=MODEL)

    added = ["output.status", "cause", "output.shop", "muster.status", "muster.cause", "reason"]
    for result in (run.to_pandas(), in_a_new_process(run, "to_pandas")):
        assert list(result.columns) == [*frame.columns, *added]
        assert result.iloc[1, :9].tolist() == [answer, 1, 2, "new", 4, "open", "rain", "b", "succeeded"]
        pd.testing.assert_index_equal(result.index, index)
    assert list(run.to_records()[0]) == ["shop", "0", "x", "x_3", "status", "x_2", *added]


def test_columns_of_two_levels_are_named_by_both() -> None:
    frame = pd.DataFrame({("note", "text"): ["one"], ("status", "old"): [1]})
    result = muster.map(frame, "Shout {note_text}", model=MODEL).to_pandas()

    pd.testing.assert_frame_equal(result.iloc[:, :2], frame)
    assert (result["output"].tolist(), result["muster.status"].tolist()) == (["ONE"], ["succeeded"])


class Team(enum.Enum):
    CARDS = "cards"
    LOANS = "loans"


class Address(pydantic.BaseModel):
    city: str
    team: Team


class Ticket(pydantic.BaseModel):
    team: Team
    due_on: dt.date = pydantic.Field(alias="dueOn")
    count: int | None
    address: Address | None = None


def test_a_pydantic_model_types_the_outputs_and_each_failure_has_its_cause() -> None:
    good = {"team": "cards", "dueOn": "2026-03-01", "count": 2**53 + 1, "address": {"city": "Oslo", "team": "loans"}}
    texts = [say(good), "refuse", say(good | {"team": "none"}), say(good | {"dueOn": "soon"})]
    texts.append(say(good | {"count": None, "address": None}))
    rows = [{"text": text} for text in texts]
    run = muster.map(rows, "Read {text}", schema=Ticket, model=MODEL, tolerate=1, attempts=1)

    assert run.status == "partial"
    assert run.outputs()[:2] == [Ticket.model_validate(good), None]
    frame = run.to_pandas()
    assert list(frame.columns) == ["text", "team", "due_on", "count", "address", "status", "cause", "reason"]
    first = ["cards", dt.date(2026, 3, 1), 2**53 + 1, {"city": "Oslo", "team": "loans"}, "succeeded"]
    assert frame.iloc[0, 1:6].tolist() == first
    assert frame["count"].dtype == "Int64"
    assert frame["cause"].dropna().to_dict() == {1: "bad_request", 2: "bad_output", 3: "bad_output"}
    assert "dueOn" in frame["reason"][3] and "soon" in frame["reason"][3]
    assert run.to_polars().schema["address"] == pl.Struct({"city": pl.String, "team": pl.String})
    later = in_a_new_process(run, "to_pandas")
    pd.testing.assert_frame_equal(later.drop(index=3), frame.drop(index=3))
    assert later["due_on"][3] == "soon"


def test_a_validator_that_raises_fails_its_row_alone() -> None:
    class Coded(pydantic.BaseModel):
        code: int

        @pydantic.field_validator("code")
        @classmethod
        def known(cls, code: int) -> int:
            return {1: 10}[code]

    run = muster.map([{"text": say({"code": code})} for code in (1, 2)], "Read {text}", schema=Coded, model=MODEL)
    first, second = run.to_records()
    assert (first["code"], second["status"]) == (10, "failed")
    assert "KeyError(2)" in second["reason"]


def test_a_field_has_its_column_though_no_row_has_a_result() -> None:
    with pytest.raises(muster.Failed) as raised:
        muster.map([{"text": "refuse"}], "Read {text}", schema=Ticket, model=MODEL)

    frame = raised.value.run.to_polars()
    assert (frame.schema["team"], frame.schema["count"]) == (pl.String, pl.Int64)
    assert frame["cause"].to_list() == ["bad_request"]
    assert f'muster.retry("{raised.value.run.id}"' in str(raised.value)


def test_no_retry_is_offered_for_rows_that_would_fail_in_the_same_way() -> None:
    steps = [{"name": "read", "each": {"run": "echo '{}'"}}, {"name": "pick", "jq": 'error("no")'}]
    Path("note.txt").write_text("a")
    with pytest.raises(muster.Failed) as raised:
        muster.run({"task": "t", "files": ["note.txt"], "steps": steps})

    assert "Those would fail in the same way again." in str(raised.value)
    assert "Run what is missing" not in str(raised.value)


def test_dicts_may_lack_keys_and_mix_types_and_gc_leaves_no_trace_of_them() -> None:
    rows = [{"text": "one", "any": 1, "deep": [1, "a"]}, {}, {"text": "three", "any": "x", "day": dt.date(2026, 1, 2)}]
    run = muster.map(rows, "Shout {text}", model=MODEL)

    assert [(row["any"], row["day"], row["output"]) for row in run.to_records()] == [
        (1, None, "ONE"),
        (None, None, None),
        ("x", dt.date(2026, 1, 2), "THREE"),
    ]
    frame = run.to_polars()
    assert (frame["any"].to_list(), frame["deep"].to_list()) == ([1, None, "x"], [[1, "a"], None, None])
    layout = Path.home() / f".muster/layouts/{run.id}.json"
    assert layout.exists()
    subprocess.run([muster._command.program(), "gc", run.id], check=True)
    assert not layout.exists()


@pytest.mark.parametrize("data", [[], pd.DataFrame({"text": []}), pl.DataFrame()], ids=["list", "pandas", "polars"])
def test_a_table_with_no_rows_is_refused(data: Any) -> None:
    with pytest.raises(muster.BadInput, match="has no rows"):
        muster.map(data, "Shout {text}", model=MODEL)
