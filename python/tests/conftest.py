"""`scripts/test python` starts these tests, with the surroundings that tests/e2e/python.rs describes."""

from pathlib import Path

import pytest
from scripted import Calls


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls() -> Calls:
    return Calls()
