import json
import time

import httpx
import pytest

HURRY = {"Prefer": "respond-async"}


@pytest.mark.timing
def test_an_answer_is_recalled_until_the_job_changes_or_is_reported(server, forerun):
    job = server.job("short.py", "import helper")
    server.job("helper.py", "x = 1")
    run = {"measurement": {"wall_s": 0.4, "cpu_cores": 1, "ram_bytes": 10**7}, "name": "short"}

    methods = [server.predict(job).json()["method"] for _ in range(3)]
    server.job("helper.py", "x = 2")
    probed = server.predict(job).json()
    server.predict(job)
    refused = server.http.post("/v1/runs", json=job | run)
    reported = server.http.post("/v1/runs", json=job | run, headers=server.writing).json()

    assert [*methods, probed["method"]] == ["complete", "recall", "recall", "complete"]
    assert probed.keys() == json.loads(forerun("predict", "--json", "true").stdout).keys()
    assert refused.status_code == 403
    assert reported["forecast_wall_s"] == probed["wall_s"]["value"]
    assert server.predict(job).json()["wall_s"]["value"] == 0.4
    assert server.predict({"name": "short"}).json()["wall_s"]["value"] == 0.4


@pytest.mark.parametrize("token", [None, "Bearer ", "Bearer wrong", "read-7f3a9c"])
def test_only_the_card_and_health_are_open(server, token):
    headers = {"Authorization": token.strip()} if token else {}
    closed = ("", "v1/predict", "v1/tasks/x", "metrics", "openapi.json", "health/", "nowhere")

    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        assert {http.request(m, p).status_code for p in closed for m in ("GET", "POST")} == {401}
        assert http.get("health").json()["can_probe"]
        skills = http.get(".well-known/agent-card.json").json()["skills"]
    assert [skill["id"] for skill in skills] == ["predict", "plan", "report"]


@pytest.mark.parametrize(
    ("body", "status", "complaint"),
    [
        ('{"command": ["true"], "sandbox": "none"}', 403, "operator"),
        ('{"command": ["true"], "network": true}', 403, "operator"),
        ('{"command": ["true"], "budget": "1h"}', 403, "10 s"),
        ('{"command": ["true"], "memory": "1G"}', 403, "memory"),
        ('{"command": ["true"], "cwd": ".."}', 200, "wall_s"),
        ('{"command": ["true"], "cwd": "/var/log"}', 400, "allows"),
        ('{"command": "true"}', 400, "command"),
        ('{"command": ["\\ud800"], "x\\ud800": 1}', 400, "usage"),
        ('{"comand": []}', 400, "comand"),
        ("{", 400, "JSON"),
        pytest.param("[" * 100_000, 400, "JSON", id="deep"),
        pytest.param(" " * (2**20 + 1), 413, "1 MiB", id="large"),
    ],
)
def test_what_a_request_may_be(server, body, status, complaint):
    answer = server.http.post("/v1/predict", content=body)

    assert (answer.status_code, complaint in answer.text) == (status, True), answer.text


@pytest.mark.system
def test_openapi_metrics_and_logs(start_server):
    server = start_server()  # with a log of its own
    server.predict({"command": ["true", "--password", "hunter2hunter2"]})

    document = server.http.get("/openapi.json").json()
    links = {part.split('"')[0] for part in json.dumps(document).split("#/components/schemas/")[1:]}
    assert {"PredictRequest", "Plan"} <= links <= document["components"]["schemas"].keys()
    assert (
        'forerun_tasks_total{skill="predict",state="completed"}' in server.http.get("/metrics").text
    )
    assert "request" in [json.loads(line)["event"] for line in server.log.read_text().splitlines()]
    assert "hunter2" not in server.log.read_text()


@pytest.mark.timing
def test_a_full_queue_refuses_and_accepted_tasks_outlive_a_kill(start_server):
    server = start_server("--queue", "1")
    done = server.predict({"command": ["true"]}).headers["Location"]
    answers = [server.predict({"command": ["sleep", f"2.{n}"]}, **HURRY) for n in range(2)]
    answers.append(server.predict({"command": ["sleep", "1"]}))

    server.process.kill()
    server.process.wait()
    server.start()

    assert [answer.status_code for answer in answers] == [202, 202, 429]
    assert server.http.get(done).json()["result"]["method"] == "complete"
    for answer in answers[:2]:
        assert server.until(answer.json(), "completed")["result"]["wall_s"]["value"] >= 2


@pytest.mark.timing
def test_a_lower_bound_comes_first_and_the_probe_goes_on(server):
    job = {"command": ["sleep", "2.5"], "budget": 1}

    first = server.predict(job).json()
    while (later := server.predict(job).json())["wall_s"]["value"] is None:
        time.sleep(0.3)

    assert first["wall_s"]["value"] is None
    assert "in_background" in [warning["code"] for warning in first["warnings"]]
    assert later["wall_s"]["value"] >= 2.5


def test_no_token_no_server(forerun):
    result = forerun("serve", "--port", "0")

    assert result.returncode == 2 and "FORERUN_TOKEN" in result.stderr


def test_a_wrong_route_or_program_gets_a_json_error_that_helps(server):
    assert server.http.get("/v1/predict").json()["error"]["code"] == "no_route"
    assert server.http.get("/v1/tasks").json()["error"]["code"] == "no_route"
    assert "operator allows" in server.predict({"command": ["/opt/hidden/python"]}).text


def test_no_secret_is_served(server):
    job = server.job("told.py", "import sys; sys.argv[3:] and sys.exit('bad ' + sys.argv[2])")
    job["command"] += ["--token", "s3cr3t-value"]

    plan = server.http.post("/v1/plan", json=job | {"for": "slurm"})
    failure = server.predict({"command": [*job["command"], "fail"]})

    assert "--token" in plan.json()["text"] and "s3cr3t" not in plan.text
    assert "secret_masked" in [warning["code"] for warning in plan.json()["warnings"]]
    assert "bad ***" in failure.text and "s3cr3t" not in failure.text
