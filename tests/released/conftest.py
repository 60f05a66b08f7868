"""What users of forerun 0.1.0 (d7642eb) rely on. Only its documented interface is used here."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

from forerun.cli import main

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def pinned():
    return tomllib.loads((HERE / "interface.toml").read_text())


@pytest.fixture
def stored():
    """Files that 0.1.0 wrote. Never write them again with a later version."""
    return HERE / "stored"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Call the command in this process, which saves starting one. JSON comes back parsed."""
    monkeypatch.chdir(tmp_path)

    def call(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["forerun", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, out + err
        return json.loads(out) if "--json" in words else out + err

    return call
