"""One file for each kind of CPU: its profile, and the benchmark jobs' probes and true times."""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from benchmarks.catalogue import BenchmarkError, Job
from benchmarks.runner import Runner
from forerun.domain.forecast import Evidence, Forecast
from forerun.domain.machines import Profile

CPUS = Path(__file__).with_name("cpus")


@dataclass(frozen=True)
class Timed:
    command: list[str]
    true_s: float
    probe: Forecast | None


@dataclass(frozen=True)
class Machine:
    profile: Profile
    jobs: dict[str, Timed]


def record(runner: Runner, jobs: list[Job], folder: Path) -> Path:
    profile, timed = _profile(runner.forerun), {}
    for job in jobs:
        truth = runner.truth(job, "full")
        if truth["exit_code"]:
            raise BenchmarkError(f"{job.name} failed: {truth['stderr_tail']}")
        said = runner.probe(job, "full")["forecast"]
        probe = said and _bare(msgspec.convert(said, Forecast), profile.name)
        timed[job.name] = Timed(truth["command"], round(truth["wall_s"], 3), probe)
        print(f"{job.name}: {truth['wall_s']:.1f} s", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{profile.name}.json"
    path.write_bytes(msgspec.json.format(msgspec.json.encode(Machine(profile, timed))) + b"\n")
    return path


def load(folder: Path) -> list[Machine]:
    paths = sorted(folder.glob("*.json"))
    return [msgspec.json.decode(path.read_bytes(), type=Machine) for path in paths]


def _profile(forerun: str) -> Profile:
    """Named for its CPU. A cloud gives several generations one name, so the model is added."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        env, command = os.environ | {"FORERUN_HOME": folder}, [forerun, "machine", "calibrate"]
        said = subprocess.check_output([*command, "--json"], cwd=folder, env=env)
    profile = msgspec.convert(json.loads(said), Profile)
    info = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    numbers = re.findall(r"^(?:cpu family|model|CPU part)\s*: (\w+)$", info, re.MULTILINE)
    words = re.findall(r"[a-z0-9]+", profile.hardware.cpu.lower())
    return replace(profile, name="-".join([*words, *numbers]))


def _bare(probe: Forecast, machine: str) -> Forecast:
    """Without the host's name and paths."""
    evidence = Evidence(cpu_curve=probe.evidence.cpu_curve, work_kinds=probe.evidence.work_kinds)
    return replace(probe, id="", machine=machine, evidence=evidence, phases=(), warnings=())
