import inspect
import json
import sys

import pytest

import forerun as api
from forerun.requests.options import SPECS
from forerun.requests.request import request_from
from forerun.server.schema import encoded_request, parsed


@pytest.mark.parametrize("function", ["predict", "plan", "sweep", "run"])
def test_each_flag_is_a_keyword_and_each_keyword_is_declared(function):
    keywords = set(inspect.signature(getattr(api, function)).parameters)

    assert {name for name, spec in SPECS.items() if function in spec.commands} <= keywords
    assert keywords <= {"command", "on_progress", *SPECS}


def test_ecvss_has_its_own_budget_in_a_plan_too():
    asked = {"command": ["./sim", "{epochs}"], "knobs": {"epochs": 9}, "deadline": "1h"}

    assert request_from(asked | {"method": "ecvss"}).policy.budget_s == 600
    assert request_from(asked | {"method": "ecvss", "budget": 9}).policy.budget_s == 9
    assert request_from(asked).policy.budget_s == 60


@pytest.mark.parametrize("command", ["predict", "plan"])
def test_rag_with_no_llm_is_wrong_usage(forerun, command):
    done = forerun(command, "--method", "rag", "--", "true")

    assert done.returncode == 2
    assert "FORERUN_LLM_URL" in done.stderr


@pytest.mark.parametrize("name", ["gpus", "cpus"])
def test_an_absurd_count_is_refused(name):
    with pytest.raises(api.ForerunError, match="100,000"):
        api.predict(["true"], **{name: 1_000_000_000})


def test_the_server_refuses_nan():
    with pytest.raises(api.ForerunError, match="nan"):
        encoded_request(parsed('{"command": ["true"], "cpus": NaN}'))


def test_one_clock_bounds_a_plan_with_its_checks(isolated, monkeypatch):
    monkeypatch.setenv("FORERUN_TOTAL_BUDGET", "1")

    plan = api.plan(["sleep", "1.2"], budget=2, deadline="1h")

    assert not plan.checked
    assert "total_budget" in " ".join(notice.message for notice in plan.warnings)


def test_a_sweep_from_python_is_a_dictionary_too(isolated):
    sweep = api.sweep([sys.executable, "-c", "{n}"], grid={"n": range(2)})

    jobs = json.loads(json.dumps(sweep.as_dict()))["jobs"]
    assert [job["values"] for job in jobs] == [{"n": "0"}, {"n": "1"}]
    assert sweep.total_s.value > 0
