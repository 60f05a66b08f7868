import json
import re
from importlib.metadata import version

import pytest


def test_version(forerun):
    assert forerun("--version").stdout == f"forerun {version('forerun')}\n"


def test_help_lists_the_commands_and_loads_none_of_them(forerun):
    result = forerun("--help", PYTHONPROFILEIMPORTTIME="1")

    assert result.returncode == 0
    assert re.findall(r"^  (\w+)  ", result.stdout, re.MULTILINE) == [
        "doctor",
        "fleet",
        "history",
        "machine",
        "model",
        "plan",
        "predict",
        "run",
        "serve",
        "sweep",
    ]
    assert "forerun.cli" in result.stderr
    assert not re.search(r"\b(rich|psutil|forerun\.(api|engine|sandbox))\b", result.stderr)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("predict --json", "no command"),
        ("predict --bogus --json -- true", "--bogus"),
        ("predict --json --memory 512 true", "512M or 512G"),
        ("predict --method guess --json -- true", "auto, recall"),
        ("predict --json --budget", "requires an argument"),
        ("doctor extra --json", "extra"),
        ("perdict --json", "perdict"),
    ],
)
def test_wrong_usage_under_json_is_json(forerun, words, complaint):
    result = forerun(*words.split())

    error = json.loads(result.stdout)["error"]
    assert (result.returncode, error["code"]) == (2, "usage")
    assert complaint in error["message"]


@pytest.mark.parametrize(
    "words", ["", "predict --cpus x -- job --json", "predict --cpus x job --json"]
)
def test_wrong_usage_is_otherwise_text_on_standard_error(forerun, words):
    result = forerun(*words.split())

    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("forerun: ")
