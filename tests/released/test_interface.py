import dataclasses
import inspect
import json
import re
import shutil
import typing

import pytest

import forerun

RECALL = ("predict", "--json", "--method", "recall", "--", "true")
SETTINGS = {
    "budget": "2m",
    "total_budget": "10m",
    "sandbox": "landlock",
    "network": True,
    "leap_with_network": True,
    "history": True,
    "history_limit": 100,
    "reprofiles": 1,
    "min_confidence": "low",
    "background": False,
    "via_program": "/opt/forerun",
    "llm_model": "small",
    "llm_key": "key",
    "llm_timeout": "30s",
    "llm_routes": False,
    "embedding_model": "small",
}


def missing(names, present):
    return set(names.split()) - set(present)


def field_paths(kind, prefix="", outer=()):
    if not dataclasses.is_dataclass(kind):
        for inner in typing.get_args(kind):
            yield from field_paths(inner, prefix, outer)
    elif kind not in outer:
        for name, inner in typing.get_type_hints(kind).items():
            yield prefix + name
            yield from field_paths(inner, f"{prefix}{name}.", (*outer, kind))


def top_level(paths):
    return " ".join(path for path in paths.split() if "." not in path)


@pytest.fixture
def history(stored, home):
    shutil.copy(stored / "history.sqlite", home)


def test_each_command_keeps_its_flags(pinned, command):
    for words, flags in pinned["flags"].items():
        listed = re.findall(r"--?[a-z][\w-]*", command(*words.split(), "--help"))
        assert not missing(flags, listed), words


@pytest.mark.parametrize("name", ["predict", "plan", "run"])
def test_each_function_keeps_its_keywords(name, pinned):
    parameters = inspect.signature(getattr(forerun, name)).parameters

    assert next(iter(parameters)) == "command"
    assert not missing(pinned["keywords"][name], parameters)


@pytest.mark.parametrize("name", ["Forecast", "Plan", "Measurement"])
def test_each_result_keeps_its_fields(name, pinned):
    result = getattr(forerun, name)

    assert result.__dataclass_params__.frozen
    assert not missing(pinned["fields"][name], field_paths(result))


def test_the_functions_take_values_as_documented(history):
    forecast = forerun.predict(name="align", cpus=4, memory="8G", budget="30s")
    plan = forerun.plan(name="align", deadline=3600, system="slurm")
    run = forerun.run(["sh", "-c", "exit 3"], history=False)
    with pytest.raises(forerun.ForerunError) as failure:
        forerun.predict(name="unheard-of")

    assert isinstance(forecast, forerun.Forecast) and forecast.limits.memory_bytes == 8 * 2**30
    assert isinstance(plan, forerun.Plan) and "#SBATCH" in plan.text
    assert isinstance(run, forerun.Measurement) and run.exit_code == 3
    assert failure.value.code == "not_known" and "unheard-of" in failure.value.message


def test_results_keep_their_json_keys(history, pinned, command, forerun, tmp_path):
    fields = {name: top_level(paths) for name, paths in pinned["fields"].items()}
    forecast = command("predict", "--name", "align", "--json")
    forerun("run", "--json-file", "used.json", "--", "true")

    assert forecast["schema"] == 1
    assert not missing(fields["Forecast"], forecast)
    assert not missing(fields["Plan"], command("plan", "--name", "align", "--json"))
    assert not missing(fields["Measurement"], json.loads((tmp_path / "used.json").read_text()))


ENTRY = """id kind status machine at_s name command wall_s cpu_cores ram_bytes requested_cpus
    requested_bytes requested_s source drift outdated"""


@pytest.mark.parametrize(
    ("words", "holder", "keys"),
    [
        ("list", "entries", ENTRY),
        ("show 3dc9", None, f"{ENTRY} cwd forecast measurement features"),
        ("accuracy", "methods", "method runs wall_error wall_bias wall_in_range ram_error"),
        ("accuracy", "methods", "ram_limit_held"),
        ("rightsize", "jobs", "requested needed suggested wasted_core_hours wasted_gib_hours"),
        ("forget --all", None, "forgotten"),
        ("import export.jsonl", "files", "file format added known unfinished"),
    ],
)
def test_history_commands_keep_their_json_keys(history, stored, command, words, holder, keys):
    shutil.copy(stored / "export.jsonl", ".")

    printed = command("history", *words.split(), "--json")

    assert not missing(keys, printed[holder][0] if holder else printed)


@pytest.mark.system
def test_doctor_and_sweep_keep_their_json_keys(isolated, forerun):
    doctor = json.loads(forerun("doctor", "--json").stdout)
    sweep = json.loads(forerun("sweep", "--json", "--grid", "n=1,2", "--", "echo", "{n}").stdout)

    assert not missing("can_probe sandbox checks", doctor)
    assert not missing("name works detail remedy", doctor["checks"][0])
    assert not missing("probes total_s total_core_s total_cost warnings jobs", sweep)


@pytest.mark.parametrize(
    ("words", "status", "code"),
    [
        ("predict --name unheard-of", 1, "not_known"),
        ("predict --memory 512 --name align", 2, "usage"),
        ("plan --name align --deadline 1s", 3, "no_fit"),
    ],
)
def test_failures_keep_their_status_and_code(history, command, words, status, code):
    error = command(*words.split(), "--json", status=status)["error"]

    assert error["code"] == code and error["message"]


def test_the_settings_file_keeps_its_keys(home, command):
    file = home / "config" / "forerun" / "forerun.toml"
    file.parent.mkdir(parents=True)
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in SETTINGS.items()]

    file.write_text("".join(lines))
    assert command(*RECALL, status=1)["error"]["code"] == "not_known"
    # Bad addresses show that these two keys are known, and name no server.
    file.write_text('llm_url = "nonsense"\nembedding_url = "nonsense"')
    assert "http://" in command(*RECALL, status=2)["error"]["message"]


@pytest.mark.parametrize(
    "name",
    """BUDGET TOTAL_BUDGET SANDBOX NETWORK LEAP_WITH_NETWORK HISTORY HISTORY_LIMIT REPROFILES
    MIN_CONFIDENCE BACKGROUND LLM_URL""".split(),  # noqa: SIM905
)
def test_each_variable_is_still_read(name, command, monkeypatch):
    monkeypatch.setenv(f"FORERUN_{name}", "nonsense")

    assert f"FORERUN_{name}" in command(*RECALL, status=2)["error"]["message"]
