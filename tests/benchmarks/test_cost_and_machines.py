import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))

from benchmarks.catalogue import Job
from benchmarks.cost.__main__ import Costs
from benchmarks.cost.split import split_s
from benchmarks.machines.recorded import Machine, Timed
from benchmarks.machines.scoring import pair_rows
from forerun.domain.estimates import drifting, mean
from forerun.domain.forecast import CpuShare, Evidence, Forecast
from forerun.domain.machines import Hardware, Indices, Profile


def test_a_probe_of_two_runs_is_split_into_parts_that_add_up():
    spans = [
        ("Sandbox.__enter__", 100.25, 100.5),
        ("Sandbox.start", 100.5, 101),
        ("Job.close", 102, 102.5),
        ("Sandbox.start", 102.5, 103),
        ("Job.close", 110, 110.5),
        ("Job.close", 111, 111),
        ("fingerprint", 111, 111.5),
    ]

    assert list(split_s(spans, 100, 12, start_up_s=2).values()) == [0.25, 1.25, 3, 5, 0.5, 2]


@pytest.mark.system
@pytest.mark.usefixtures("isolated")
def test_the_timed_functions_are_still_those_of_a_probe(tmp_path):
    (folder := tmp_path / "job").mkdir()
    (folder / "nap.py").write_text("import time; print('Go'); time.sleep(1)")
    job = Job(
        name="nap",
        folder=folder,
        cwd=".",
        command="python nap.py",
        sizes={"longer": ""},
        started="^Go",
        phases=(),
        stops_early=False,
        quick=True,
    )
    costs = Costs(forerun="", python=Path(sys.executable))

    probe = costs.ask(job, "predict", *job.predict_arguments("longer"))

    parts_s = split_s(probe.spans, probe.began_s, probe.wall_s, start_up_s=0.01)
    assert min(parts_s.values()) > 0 and parts_s["sampling"] > 0.5


def test_every_pair_of_cpus_is_scored_beside_one_cpu_score():
    hardware = Hardware(cpu="", architecture="", system="", cores=2, host_cores=2, ram_bytes=2**33)
    fast = Profile(
        name="fast", measured_at_s=0, hardware=hardware, indices=Indices(cpu=2, memory=2, io=None)
    )
    slow = replace(fast, name="slow", indices=Indices(cpu=1, memory=1, io=None))

    def machine(profile, busy_s):
        """Its one job also waits for 10 s."""
        busy = busy_s / (busy_s + 10)
        curve = CpuShare(cores=1, share=busy), CpuShare(cores=0, share=1 - busy)
        probe = Forecast(
            id="",
            machine="",
            method="leap",
            confidence="high",
            wall_s=drifting(busy_s + 10, under_s=0, over_s=0),
            cpu_cores=mean(busy, 1),
            evidence=Evidence(cpu_curve=curve),
        )
        return Machine(profile, {"job": Timed(["job"], busy_s + 10, probe)})

    there, back, both = pair_rows([machine(fast, 10), machine(slow, 20)])

    assert there == ["fast", "slow", "1", "0.0%", "100.0%", "33.3%"]
    assert (back[3:], both[2]) == (["0.0%", "100.0%", "25.0%"], "2")
    assert not list(pair_rows([machine(fast, 10)]))
