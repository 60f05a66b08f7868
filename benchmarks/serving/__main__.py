"""`python -m benchmarks.serving [--python JOBS_PYTHON]` loads a real server from 16 clients."""

import argparse
import atexit
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import quantiles

import psutil

from benchmarks.tables import saved_output

CLIENTS = 16
HEADERS = {"Authorization": "Bearer t", "Content-Type": "application/json", "A2A-Version": "1.0"}


class Server:
    def __init__(self, folder, *allowed):
        log = Path(folder, "log")
        words = ["serve", "--port=0", *(f"--allow={path}" for path in (f"{folder}/jobs", *allowed))]
        env = os.environ | {"FORERUN_TOKEN": "t", "FORERUN_HOME": f"{folder}/state"}
        with log.open("w") as stream:
            command = [sys.executable, "-m", "forerun", *words]
            self.process = subprocess.Popen(command, env=env, stderr=stream)
        atexit.register(self.process.terminate)  # after a failure too
        while not (lines := [x for x in log.read_text().splitlines() if '"listening"' in x]):
            time.sleep(0.1)
        self.address = json.loads(lines[0])["url"].split("/")[2]

    def client(self):
        connection = http.client.HTTPConnection(self.address)

        def call(path, body=None):
            connection.request("POST" if body else "GET", path, body and json.dumps(body), HEADERS)
            return json.loads(connection.getresponse().read())

        return call

    def memory_mib(self):
        own = psutil.Process(self.process.pid)
        return sum(p.memory_info().rss for p in (own, *own.children(recursive=True))) / 2**20


def rest(call, job):
    answer = call("/v1/predict", job)
    assert answer["method"] == "recall", answer["evidence"]["route"]


def teach(call, job):
    """A probe that other work disturbed is not recalled, but made again."""
    for turn in range(5):
        answer = call("/v1/predict", job)
        if answer["method"] == "recall":
            return
        if turn:
            print(job, *answer["evidence"]["route"], file=sys.stderr)


def a2a(call, job, **configuration):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": job}]}
    params = {"message": message, "configuration": configuration}
    task = call("/", {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
    assert configuration or task["result"]["task"]["artifacts"]
    return task["result"]["task"]["id"]


def load(server, name, ask, jobs, count):
    def client(n):
        call, times_s = server.client(), []
        for _ in range(count // CLIENTS):
            began_s = time.monotonic()
            ask(call, jobs[n % len(jobs)])
            times_s.append(time.monotonic() - began_s)
        return times_s

    began_s = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        times_s = [t for own in pool.map(client, range(CLIENTS)) for t in own]
    rate, p99_s = len(times_s) / (time.monotonic() - began_s), quantiles(times_s, n=100)[-1]
    print(
        f"| {name} | {len(times_s)} | {rate:.0f} | {1000 * p99_s:.0f} | {server.memory_mib():.0f} |"
    )


def kill_under_load(server, jobs):
    accepted = []

    def client(n):
        call = server.client()
        with suppress(OSError, http.client.HTTPException):
            accepted.append(a2a(call, {"command": ["sleep", f"0.{n}"]}, returnImmediately=True))
            while True:
                accepted.append(a2a(call, jobs[n], returnImmediately=True))

    with ThreadPoolExecutor(CLIENTS) as pool:
        pool.map(client, range(CLIENTS))
        time.sleep(2)
        server.process.kill()
    return accepted


def states(server, tasks):
    call = server.client()
    for task in tasks:
        while (state := call(f"/v1/tasks/{task}").get("state")) in ("submitted", "working"):
            time.sleep(0.2)
        yield state


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--python", type=Path, help="one with torch, for a job of many files")
python = parser.parse_args().python
with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, saved_output("serving"):
    Path(scratch, "jobs").mkdir()
    for n in range(CLIENTS):
        Path(scratch, f"jobs/job{n}.py").write_text("import json, time; time.sleep(0.1)")
    Path(scratch, "jobs/large.py").write_text("import pandas, torch")
    small = [{"script": f"job{n}.py"} for n in range(CLIENTS)]
    large = [{"command": [str(python.absolute()), "large.py"]}] if python else []
    served = Server(scratch, *([python.absolute().parents[1]] if python else []))
    for job in small + large:
        teach(served.client(), job)
    print("| load | requests | a second | p99 ms | MiB after |\n" + "|---" * 5 + "|")
    load(served, "baseline: /health", lambda call, _: call("/health"), small, 4000)
    load(served, "warm-up", a2a, small, 800)
    load(served, "REST", rest, small, 10_000)
    load(served, "A2A", a2a, small, 10_000)
    if large:
        load(served, "REST, torch and pandas", rest, large, 1600)
    tasks = kill_under_load(served, small)
    ended = list(states(served := Server(scratch), tasks))
    print(f"\nOf {len(tasks)} tasks accepted before kill -9, {ended.count('completed')} completed.")
    served.process.terminate()
    served.process.wait()
