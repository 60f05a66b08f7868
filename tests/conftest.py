import os
import subprocess
import sys

import pytest

from forerun.sandbox.backends import check_backends

MARKED_TIERS = {"timing", "system", "ray", "slurm", "browser", "trainer", "vm"}


def pytest_configure(config):
    if not config.getoption("file_or_dir", None) and not config.option.markexpr:
        config.option.markexpr = "quick"


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        if "flaky" in markers:
            raise pytest.UsageError(f"{item.nodeid}: only tests marked `timing` may rerun.")
        if "timing" in markers:
            item.add_marker(pytest.mark.flaky(reruns=2))
        if not markers & MARKED_TIERS:
            item.add_marker(pytest.mark.quick)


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
