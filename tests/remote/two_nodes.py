"""Starts two Ray nodes, of one core and of two, and prints what `forerun fleet` says of them.

Run it in new network and PID namespaces, in a private HOME.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6379"
RAY = [sys.executable, "-m", "ray.scripts.scripts", "start", "--node-ip-address=127.0.0.1"]
RAY += ["--disable-usage-stats", "--object-store-memory=80000000", "--memory=2000000000"]
said = {}


def start(name, cores, *options):
    env = os.environ | {"FORERUN_HOME": os.path.abspath(name), "RAY_USAGE_STATS_ENABLED": "0"}
    subprocess.run(
        [*RAY, f"--num-cpus={len(cores)}", *options],
        env=env,
        check=True,
        stdout=sys.stderr,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def begin(command, *words):
    words = [sys.executable, "-m", "forerun", "fleet", command, "--address", ADDRESS, *words]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def note(key, process):
    out, err = process.communicate()
    said[key] = {"status": process.returncode, "out": out, "err": err}
    return out


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
Path("ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks which cloud it is in
os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
first, second = sorted(os.sched_getaffinity(0))[:2]
start("large", {first, second}, "--head", "--include-dashboard=false", f"--temp-dir={sys.argv[1]}")
start("small", {first}, f"--address={ADDRESS}")
# It is slow on the small node, by sleeping, so that a busy machine doesn't change the choice.
Path("job.py").write_text(
    "import os, time; n = len(os.sched_getaffinity(0)); time.sleep(1 if n > 1 else 5); print(n)"
)
job = ["--", sys.executable, "job.py"]

nodes = json.loads(note("nodes", begin("nodes", "--json")))["nodes"]
small = min(nodes, key=lambda node: node["cpus"])["name"]
note("run", begin("run", "--deadline", "4.5s", "--cpus", "1", *job))
note("cheap", begin("plan", "--json", "--cpus=1", "--price=1", f"--price={small}=0.01", *job))
note("vast", begin("plan", "--gpus", "8", *job))
note("collect", begin("collect", "-o", "records.csv", "--cpus", "1", "--", "true"))
note("sweep", begin("sweep", "--json", "--grid", "s=0.1,0.2", "--", "sleep", "{s}"))
note("pool", begin("pool"))

doomed = begin("predict", "--node", small, "--", "sleep", "59")
while not any(p.info["cmdline"] == ["sleep", "59"] for p in psutil.process_iter(["cmdline"])):
    assert doomed.poll() is None, doomed.communicate()
    time.sleep(0.2)
for process in psutil.process_iter(["name"]):
    if process.info["name"] == "raylet" and process.environ()["FORERUN_HOME"].endswith("small"):
        for member in (process, *process.children()):
            member.kill()
note("death", doomed)
time.sleep(1)  # for the probe to remove its cgroups
print(json.dumps(said))
