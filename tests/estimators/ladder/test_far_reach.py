"""Forecasts from made-up runs, whose job has a known law."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from forerun.domain.workload import Limits, Policy, Workload
from forerun.estimators.ladder.forecast import forecast
from forerun.estimators.ladder.runs import Run, Runner
from forerun.estimators.probing.context import Probe
from forerun.sandbox.session import Sandbox

MIB = 2**20
ROWS = 60_000


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    with Sandbox(Policy(sandbox="none"), Limits()) as sandbox:
        job = Workload(command=("/bin/true",), cwd=tmp_path_factory.mktemp("job"), env={})
        started = sandbox.start(job, timeout_s=30)
        started.wait(30)
        return started.finish()


@pytest.fixture
def answer(tmp_path, outcome):
    def call(sizes, law, **workload):
        probe = Probe(
            workload=Workload(command=("job",), cwd=tmp_path, env={}, **workload),
            limits=Limits(),
            policy=Policy(),
            sandbox=SimpleNamespace(channel=tmp_path, backend="namespaces"),
            began_s=0,
            on_progress=None,
        )
        runner = Runner(probe)
        for size in sizes:
            wall_s, ram_bytes, late_peaks = law(size)
            seen = replace(outcome.measurement, wall_s=wall_s, ram_bytes=ram_bytes, warnings=())
            knobs = dict.fromkeys(runner.full, size)
            runner.runs.append(Run(knobs, replace(outcome, measurement=seen), late_peaks))
        return forecast(runner, probe.context())

    return call


@pytest.fixture
def users(tmp_path):
    chance = random.Random(0)
    found = [chance.randrange(800) for _ in range(ROWS)]
    lines = (f"{user},{n},{'abc'[n % 3]}\n" for n, user in enumerate(found))
    (tmp_path / "events.csv").write_text("user,ts,cat\n" + "".join(lines))
    return found


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("largest", [70, 280, 1500])
def test_work_for_each_group_is_not_taken_for_work_for_each_row(
    answer, users, tmp_path, largest, seed
):
    chance = random.Random(seed)

    def true_s(rows):
        return 0.5 + 0.012 * len(set(users[:rows])) + 1e-4 * rows

    found = answer(
        [largest // 8, largest // 4, largest // 2, largest, largest],
        lambda rows: (true_s(rows) * chance.gauss(1, 0.02), 70 * MIB + 300 * rows, ()),
        dataset=tmp_path / "events.csv",
    )

    assert found.wall_s.low <= true_s(ROWS) <= (found.wall_s.high or float("inf"))


def test_samples_that_hold_every_group_give_a_number(answer, users, tmp_path):
    def law(rows):
        return 0.5 + 0.002 * len(set(users[:rows])) + 1e-3 * rows, 70 * MIB, ()

    found = answer([30, 240, 1000, 3000, 6000], law, dataset=tmp_path / "events.csv")

    assert found.wall_s.value == pytest.approx(law(ROWS)[0], rel=0.1)
    assert "distinct user" in found.evidence.basis


def test_memory_that_start_up_hides_is_counted(answer):
    def law(n):
        wall_s = 1 + n / 1000
        return wall_s, 200 * MIB, ((wall_s - 0.01, 10 * MIB + n * 10_000), (0.5, 200 * MIB))

    found = answer([50, 400, 2500, 5000, 10_000], law, knobs={"n": 100_000})

    assert found.ram_bytes.value == pytest.approx(10 * MIB + 1e9, rel=0.05)
