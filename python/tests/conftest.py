"""`scripts/test python` starts these tests, with the surroundings that tests/e2e/python.rs describes."""

import signal
from pathlib import Path

import pytest
from scripted import Calls

# A shell has its background jobs ignore Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls() -> Calls:
    return Calls()
