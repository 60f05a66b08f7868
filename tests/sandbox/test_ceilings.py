"""A runaway job is stopped: by a cgroup where there is one, else by watching."""

import dataclasses

import pytest

from forerun.domain.units import GIB, MIB
from forerun.domain.workload import Limits
from forerun.sandbox.ceilings import Ceilings, protective_ceilings
from forerun.telemetry.machine import capacity

ROOMY = Ceilings(memory_bytes=GIB, tasks=1000, disk_bytes=GIB)
pytestmark = [
    pytest.mark.system,
    pytest.mark.parametrize("box", ["namespaces", "landlock-ordinary"], indirect=True),
]


def test_memory_past_the_limit_stops_the_job(box):
    outcome = box.run(
        "import time; held = b'x' * (200 * 2**20); time.sleep(600)",
        limits=Limits(memory_bytes=64 * MIB),
    )

    assert (outcome.stopped, outcome.memory_limit_bytes) == ("memory", 64 * MIB)
    assert outcome.measurement.out_of_memory


def test_a_job_that_kills_itself_did_not_run_out_of_memory(box):
    outcome = box.run("import os; os.kill(os.getpid(), 9)")

    assert (outcome.measurement.exit_code, outcome.stopped) == (137, None)
    assert not outcome.measurement.out_of_memory
    assert 0 < outcome.memory_limit_bytes < capacity().memory_bytes


def test_too_many_processes_stop_the_job(box):
    outcome = box.run(
        """
        import contextlib, os, time
        for _ in range(40):
            with contextlib.suppress(OSError):
                if not os.fork():
                    break
        time.sleep(600)
        """,
        box.top,
        ceilings=dataclasses.replace(ROOMY, tasks=16),
    )

    assert outcome.stopped == "processes"
    assert box.processes() == []


def test_filling_the_disk_stops_the_job(box):
    outcome = box.run(
        """
        import time
        with open("flood", "wb") as file:
            for _ in range(800):
                file.write(bytes(2**20))
                time.sleep(0.003)
        """,
        ceilings=dataclasses.replace(ROOMY, disk_bytes=20 * MIB),
    )

    assert outcome.stopped == "disk"


def test_a_cpu_limit_holds(box, writable):
    if box.ordinary:
        pytest.skip("this user has no cgroup of their own")
    outcome = box.run("while True: pass", limits=Limits(cpus=0.2), timeout_s=0.8)

    assert outcome.measurement.cpu_cores < 0.3


def test_a_cpu_limit_that_no_cgroup_can_hold_is_reported(box):
    if not box.ordinary:
        pytest.skip("needs a user with no cgroup of their own")
    outcome = box.succeed("pass", limits=Limits(cpus=0.2))

    assert "limit_not_enforced" in [notice.code for notice in outcome.measurement.warnings]


def test_asking_for_more_memory_than_is_free_does_not_lift_the_protection(box):
    ceilings = protective_ceilings(Limits(memory_bytes=2**50), box.scratch)

    assert ceilings.memory_bytes < capacity().memory_bytes
