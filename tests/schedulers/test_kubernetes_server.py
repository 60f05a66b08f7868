import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from forerun.domain.plans import Plan
from forerun.schedulers.interface import SchedulerJob
from forerun.schedulers.kubernetes import Kubernetes

PROGRAMS = ("kube-apiserver", "etcd", "openssl", "ip", "unshare")
CLIENT = """
import http.client, json, pathlib, ssl, time

def call(method, path, body=None):
    context = ssl.create_default_context(cafile="certs/apiserver.crt")
    server = http.client.HTTPSConnection("127.0.0.1", 6443, context=context)
    headers = {"Authorization": "Bearer secret", "Content-Type": "application/yaml"}
    server.request(method, path, body, headers)
    answer = server.getresponse()
    return answer.status, json.load(answer)

while True:
    try:
        if call("GET", "/api/v1/namespaces/default")[0] == 200:
            break
    except OSError:
        pass
    time.sleep(0.2)
answers = {}
for path in pathlib.Path().glob("*.yaml"):
    kind = "cronjobs" if "kind: CronJob" in path.read_text() else "jobs"
    address = f"/apis/batch/v1/namespaces/default/{kind}?fieldValidation=Strict"
    answers[path.stem] = call("POST", address, path.read_bytes())
print(json.dumps(answers))
"""


def manifest(name, schedule=None, **fields):
    usual = {"cpus": 0.25, "memory_bytes": 2**30, "time_limit_s": 11, "forecast": None}
    plan = Plan(machine="m", environment={"OMP_NUM_THREADS": "1"}, **usual | fields)
    job = SchedulerJob(command=("sleep", "0.3", "y"), name=name, image="a/b:1", schedule=schedule)
    return Kubernetes().render(plan, job)


@pytest.mark.system
@pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason="needs kube-apiserver and etcd")
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a network of its own")
def test_a_real_api_server_accepts_our_manifests(tmp_path):
    cards = {"gpus": 4, "gpu_type": "NVIDIA-L4", "shared_memory_bytes": 2**28}
    manifests = {
        "job": manifest("Nightly: fit " * 9),
        "cron": manifest("Nightly: fit " * 9, "*/5 2 * * mon"),
        "wide": manifest("wide", cpus=2, nodes=2, tasks=8, **cards),
        "wrong": manifest("wrong").replace("backoffLimit", "backOffLimit"),
    }
    for name, text in manifests.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    alone = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    server = ["bash", Path(__file__).with_name("kubernetes_server.sh")]

    output = subprocess.check_output(
        [*alone, *server, sys.executable, "-c", CLIENT], cwd=tmp_path, timeout=240
    )

    answers = json.loads(output)
    statuses = {name: status for name, (status, _) in answers.items()}
    assert statuses == {"job": 201, "cron": 201, "wide": 201, "wrong": 400}, answers
    job, wide = (answers[name][1]["spec"] for name in ("job", "wide"))
    assert "activeDeadlineSeconds" not in job
    assert job["template"]["spec"]["activeDeadlineSeconds"] == 911
    limits = wide["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert limits == {"cpu": "8", "memory": "1Gi", "nvidia.com/gpu": "2"}
