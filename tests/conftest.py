import os
import subprocess
import sys

import pytest

from forerun.sandbox.backends import check_backends


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty history for each test, and none of the developer's settings."""
    for name in list(os.environ):
        if name.startswith("FORERUN_") and not name.startswith("FORERUN_TEST_"):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("FORERUN_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder


@pytest.fixture
def forerun():
    def call(*words, input="", **variables):
        return subprocess.run(
            [sys.executable, "-m", "forerun", *map(str, words)],
            input=input,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    return call


@pytest.fixture(scope="session")
def isolated():
    if not any(status.works for status in check_backends()):
        pytest.skip("needs a sandbox")
