"""What each sandbox costs a probe, and what `forerun run` costs a job of a minute.

    python -m benchmarks.sandboxes [--baseline PYTHON]

PYTHON is the interpreter of another forerun, which is measured beside this one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tables import saved_output, table

REPEATS = 5
RUN_S = 60
BACKENDS = ("none", "namespaces", "landlock", "ptrace")
PROBE = """
import os, sys, time
from pathlib import Path
from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox.session import Sandbox
job = Workload(command=(sys.argv[2], "-c", sys.argv[3]), cwd=Path.cwd(), env=dict(os.environ))
began_s = time.monotonic()
with Sandbox(Policy(sandbox=sys.argv[1]), Limits()) as sandbox:
    running = sandbox.start(job, timeout_s=60)
    running.wait(None)
    outcome = running.finish()
assert not outcome.measurement.exit_code, outcome.output
print(time.monotonic() - began_s - outcome.measurement.wall_s, outcome.output)
"""
JOB = """
import time
began_s = time.perf_counter()
import numpy
imported_s = time.perf_counter()
for index in range(5000):
    open(f"data/{index % 1000}", "rb").close()
read_s = time.perf_counter()
for index in range(1000):
    open("out", "wb").close()
print(imported_s - began_s, (read_s - imported_s) / 5000, (time.perf_counter() - read_s) / 1000)
"""
# Five processes that sleep, so that all the CPU time of their parent is forerun's.
SLEEPERS = f"""
import json, os, time
def parent_cpu_s():
    top = f"/proc/{{os.getppid()}}/task"
    threads = [open(f"{{top}}/{{thread}}/schedstat").read() for thread in os.listdir(top)]
    return sum(int(thread.split()[0]) for thread in threads) / 1e9
before_s, began_s = parent_cpu_s(), time.monotonic()
for _ in range(4):
    if not os.fork():
        time.sleep({RUN_S} - 1)
        os._exit(0)
time.sleep({RUN_S})
print(json.dumps([parent_cpu_s() - before_s, began_s, time.monotonic()]))
"""


def sandbox_row(name: str, python: str, backend: str, folder: Path) -> list[str]:
    command = [python, "-c", PROBE, backend, sys.executable, JOB]
    runs = [subprocess.run(command, cwd=folder, capture_output=True) for _ in range(REPEATS)]
    if any(run.returncode for run in runs):
        return [name, backend, *["-"] * 4]
    figures = zip(*(map(float, run.stdout.split()) for run in runs), strict=True)
    scaled = zip(map(median, figures), (1e3, 1e3, 1e6, 1e6), strict=True)
    return [name, backend, *(f"{figure * scale:.0f}" for figure, scale in scaled)]


def run_row(name: str, python: str, folder: Path) -> list[str]:
    def once(*prefix: str, code: str = SLEEPERS) -> bytes:
        return subprocess.check_output(
            [*prefix, sys.executable, "-Sc", code], cwd=folder, stderr=subprocess.DEVNULL
        )

    os.environ["FORERUN_HOME"] = str(folder.parent / name)
    forerun = (python, "-m", "forerun", "run", "--")
    once(*forerun, code="pass")  # The history is made once in a user's life.
    called_s = time.monotonic()
    cpu_s, began_s, ended_s = json.loads(once(*forerun))
    before_s, after_s = began_s - called_s, time.monotonic() - ended_s
    share = (before_s + after_s + cpu_s) / RUN_S
    return [name, f"{before_s:.3f}", f"{after_s:.3f}", f"{cpu_s:.3f}", f"{share:.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--baseline", metavar="PYTHON")
    baseline = parser.parse_args().baseline
    versions = {"this": sys.executable} | ({"baseline": baseline} if baseline else {})
    with tempfile.TemporaryDirectory() as top, saved_output("sandboxes"):
        (folder := Path(top, "project")).mkdir()
        (folder / "data").mkdir()
        for index in range(1000):
            (folder / f"data/{index}").touch()
        rows = [sandbox_row(*version, b, folder) for version in versions.items() for b in BACKENDS]
        header = (
            "forerun|sandbox|set-up and clean-up, ms|import numpy, ms|open to read, µs|to write, µs"
        )
        print(table(f"A probe, as the median of {REPEATS}", header, rows))
        rows = [run_row(*version, folder) for version in versions.items()]
        header = "forerun|before the job, s|after it, s|CPU time meanwhile, s|all three, of the job"
        print(table(f"`forerun run` on a job of {RUN_S} s", header, rows))


if __name__ == "__main__":
    main()
