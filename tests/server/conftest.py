import json
import os
import re
import subprocess
import sys
import time

import httpx
import pytest

from forerun.sandbox.backends import check_backends

TOKENS = {"FORERUN_TOKEN": "read-7f3a9c", "FORERUN_WRITE_TOKEN": "write-51e2b0"}


class Server:
    """A real one, which allows `jobs`. Its own folder lies within that."""

    def __init__(self, folder, *options, prefix=()):
        self.jobs, self.log = folder / "jobs", folder / "log"
        self.home, self.options, self.prefix = self.jobs / "state", options, prefix
        self.jobs.mkdir()
        self.start()

    def start(self):
        ours = {"FORERUN_HOME": str(self.home), **TOKENS}
        command = ["-m", "forerun", "serve", "--port", "0", "--allow", self.jobs, *self.options]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*self.prefix, sys.executable, *command],
                env=os.environ | ours | {"XDG_CONFIG_HOME": str(self.home)},
                stdin=subprocess.DEVNULL,
                stderr=log,
            )
        while not (said := re.search('.*"listening".*\n', self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.05)
        self.url = json.loads(said[0])["url"]
        self.headers = {"Authorization": f"Bearer {TOKENS['FORERUN_TOKEN']}"}
        self.writing = {"Authorization": f"Bearer {TOKENS['FORERUN_WRITE_TOKEN']}"}
        self.http = httpx.Client(
            base_url=self.url, headers=self.headers, timeout=60, trust_env=False
        )

    def stop(self):
        self.http.close()
        self.process.terminate()
        assert self.process.wait(30) == 0

    def job(self, name, source):
        (self.jobs / name).write_text(source)
        return {"command": [sys.executable, name]}

    def predict(self, request, **headers):
        return self.http.post("/v1/predict", json=request, headers=headers)

    def until(self, task, *states):
        while (found := self.http.get(f"/v1/tasks/{task['id']}").json())["state"] not in states:
            assert found["state"] in ("submitted", "working"), found
            time.sleep(0.05)
        return found


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    if not check_backends()[0].works:
        pytest.skip("needs the namespaces sandbox")
    started = []

    def start(*options, **more):
        started.append(Server(tmp_path_factory.mktemp("server"), *options, **more))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture(scope="session")
def server(start_server):
    return start_server("--budget", "10", "--memory", "300M")
