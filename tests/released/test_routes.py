import json
import os
import re
import subprocess
import sys

import httpx
import pytest

from forerun.sandbox.backends import check_backends

pytestmark = pytest.mark.system

JOB = {"command": ["true"], "name": "quick", "cwd": ".", "cpus": 1, "memory": "200M", "gpus": 0}
PREDICT = JOB | {"budget": "20s", "method": "auto", "fresh": False, "constraints": {"cuda": False}}
PLAN = PREDICT | {
    "deadline": "1h",
    "for": "k8s",
    "image": "etl",
    "schedule": "0 2 * * *",
    "risk": "5%",
    "time_limit": "1h",
    "prices": ["0.04"],
    "check": False,
}
RUN = JOB | {"measurement": {"wall_s": 0.1, "cpu_cores": 1, "ram_bytes": 10**7}}


@pytest.fixture
def http(tmp_path):
    if not check_backends()[0].works:
        pytest.skip("needs the namespaces sandbox")
    with subprocess.Popen(
        [sys.executable, "-m", "forerun", "serve", "--port", "0", "--allow", tmp_path],
        env=os.environ | {"FORERUN_TOKEN": "read-7f3a9c", "FORERUN_WRITE_TOKEN": "write-51e2b0"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            url = next(json.loads(line)["url"] for line in server.stderr if "listening" in line)
            token = {"Authorization": "Bearer write-51e2b0"}
            with httpx.Client(base_url=url, headers=token, timeout=90, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def test_the_server_keeps_its_routes_and_keys(http, pinned):
    task = http.post("/v1/predict", json=PREDICT, headers={"Prefer": "respond-async"})
    assert task.status_code == 202
    route = f"/v1/tasks/{task.json()['id']}"
    for name, path, body in [
        ("Forecast", "predict", PREDICT),
        ("Plan", "plan", PLAN),
        ("Measurement", "runs", RUN),
    ]:
        reply = http.post(f"/v1/{path}", json=body)
        assert reply.status_code == 200, reply.text
        assert {key for key in pinned["fields"][name].split() if "." not in key} <= {*reply.json()}

    assert {"state", "progress", "result", "error"} <= http.get(route).json().keys()
    assert http.delete(route).status_code not in (404, 405)
    assert http.post("/v1/predict", json={}).json()["error"]["code"] == "usage"
    assert http.get("/health").json()["can_probe"] is True
    skills = http.get("/.well-known/agent-card.json").json()["skills"]
    assert {"predict", "plan", "report"} <= {skill["id"] for skill in skills}
    metrics = set(re.findall(r"TYPE forerun_(\w+)", http.get("/metrics").text))
    assert {"tasks_total", "queued", "probe_seconds", "request_seconds"} <= metrics
    document = http.get("/openapi.json").text
    for key in ("script", "args", "dataset", "knobs", "margin", "alpha", "levels", "machine"):
        assert f'"{key}"' in document
