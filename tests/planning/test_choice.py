"""The search over levels, on machines that we don't have."""

from dataclasses import replace

import pytest

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import EarlyStop, Estimate, Evidence
from forerun.domain.measurement import GpuUse
from forerun.domain.notices import Notice
from forerun.domain.plans import Price
from forerun.domain.workload import Limits
from forerun.planning.choice import choose
from forerun.planning.goal import CandidateMachine, Goal
from forerun.requests.options import read_options
from forerun.requests.prices import prices_from
from forerun.schedulers.slurm import Slurm

GIB = 2**30


@pytest.fixture
def site(forecast):
    def make(free, truth=None, name="here", cores=16, memory_bytes=64 * GIB):
        def check(cpus):
            wall_s, busy = truth(cpus)
            return forecast(wall_s, busy, limits=Limits(cpus=cpus))

        return CandidateMachine(
            name=name, cores=cores, memory_bytes=memory_bytes, free=free, check=truth and check
        )

    return make


def test_the_least_level_that_meets_the_deadline_is_checked_and_chosen(site, forecast):
    plan = choose([site(forecast(100), lambda n: (100 / min(n, 1), n))], Goal(deadline_s=400))

    assert plan.checked
    assert 0.28 < plan.cpus < 0.31
    assert plan.forecast.wall_s.high <= 400 < plan.time_limit_s
    assert 1.1 * GIB < plan.memory_bytes < 1.12 * GIB


@pytest.fixture
def planned(site, forecast):
    """A command's plan, and the limits that were tried for it."""

    def plan(free, truth, deadline_s, cores=2, known=None):
        tried = []
        machine = site(free, lambda n: tried.append(n) or truth(n), cores=cores)
        found = choose([replace(machine, recall=(known or {}).get)], Goal(deadline_s=deadline_s))
        assert "unchecked" not in [notice.code for notice in found.warnings]
        assert truth(found.cpus)[0] <= deadline_s
        return found, tried

    return plan


@pytest.mark.parametrize("deadline_s", [120, 170, 400, 5000])
def test_one_busy_thread_needs_no_check(planned, forecast, deadline_s):
    def truth(cpus):  # Throttling costs a tenth.
        return (100 if cpus >= 1 else 110 / cpus), min(cpus, 1)

    plan, tried = planned(forecast(100), truth, deadline_s)

    assert not tried and not plan.checked
    assert plan.cpus <= max(1.3 * 100 / deadline_s, 0.1)


@pytest.mark.parametrize(("deadline_s", "checks"), [(120, 0), (150, 1), (250, 1), (900, 1)])
@pytest.mark.parametrize("one_thread_s", [130, 200, 260])
def test_a_threaded_job_gets_one_check_and_none_below_a_core(
    planned, forecast, deadline_s, checks, one_thread_s
):
    def truth(cpus):
        return (100, 2) if cpus == 2 else (one_thread_s / min(cpus, 1), min(cpus, 1))

    _, tried = planned(forecast(100, 2), truth, deadline_s)

    assert len(tried) <= checks and min(tried, default=1) >= 1


def test_threads_that_ignore_the_plans_count_get_room_to_spin(planned, forecast):
    def truth(cpus):
        return 200 / cpus * (1.4 if cpus < 1 else 1), cpus

    assert len(planned(forecast(100, 2), truth, 900)[1]) == 1


def test_workers_that_wait_are_checked_though_they_use_little(planned, forecast):
    plan, tried = planned(forecast(100, 0.2), lambda n: (200 / max(n // 1, 1), 0.1), 150)

    assert plan.cpus == 2 and tried


def test_a_busy_machine_hides_threads_so_the_job_is_checked(planned, forecast):
    busy = forecast(100, warnings=(Notice("machine_busy", ""),))

    assert planned(busy, lambda n: (100 / min(n, 1), min(n, 1)), 400)[1]


def test_a_real_run_under_the_limit_corrects_a_plan_that_needs_no_check(planned, forecast):
    first, _ = planned(forecast(100), lambda n: (100 / n, n), 400)
    cpus = first.cpus
    ran = forecast(200 / cpus, cpus, limits=Limits(cpus=cpus), evidence=Evidence(real_runs=1))

    plan, tried = planned(forecast(100), lambda n: (200 / n, n), 400, known={cpus: ran})

    assert not tried and plan.cpus > 1.8 * cpus


def test_many_threads_that_gain_nothing_are_still_found_out(planned, forecast):
    plan, _ = planned(forecast(100, 16), lambda n: (100 * max(4 / n, 1), n), 125, cores=16)

    assert plan.cpus == 4


def test_an_early_stop_meets_the_deadline_and_its_cap_sets_the_time_limit(site, forecast):
    stop = EarlyStop(where="train.py:9", likely_s=40, cap_s=forecast(1300).wall_s)

    plan = choose([site(forecast(40, early_stop=stop))], Goal(deadline_s=120))

    likely_s, cap = plan.forecast.wall_s.value, plan.forecast.early_stop.cap_s
    assert plan.cpus < 1 and plan.forecast.wall_s.high <= 120
    assert cap.value == pytest.approx(likely_s * 1300 / 40)
    assert plan.time_limit_s > cap.high
    assert "only if the loop at train.py:9 stops early" in plan.warnings[-1].message


def test_a_check_that_is_far_slower_than_the_curve_moves_the_plan_up(site, forecast):
    def spinning(cpus):
        return 800 / min(cpus, 8) * (5 if cpus < 4 else 1), min(cpus, 8)

    plan = choose([site(forecast(100, 8), spinning)], Goal(deadline_s=500))

    assert plan.checked and spinning(plan.cpus)[0] < 500


def test_threads_that_gain_nothing_get_no_cores(site, forecast):
    plan = choose([site(forecast(100, 16), lambda n: (100 * max(4 / n, 1), n))], Goal())

    assert (plan.cpus, plan.checked) == (4, True)


def test_a_quick_check_does_not_outweigh_a_real_run(site, forecast):
    ran = forecast(100, evidence=Evidence(real_runs=1))

    plan = choose([site(ran, lambda n: (2 / min(n, 1), n))], Goal(deadline_s=400))

    assert plan.cpus > 0.25 and plan.time_limit_s > 100 / plan.cpus


def test_what_a_quota_costs_is_not_charged_to_a_whole_core(site, forecast):
    here = site(forecast(100), lambda n: (100 if n >= 1 else 150 / n, n), cores=2)

    times_s = [option.wall_s.value for option in choose([here], Goal(deadline_s=600)).options]

    assert times_s == sorted(times_s, reverse=True)
    assert times_s[-1] == pytest.approx(100)


def test_a_doubtful_forecast_is_checked_before_a_refusal(site, forecast):
    busy = forecast(1000, warnings=(Notice("machine_busy", "Others took the CPU."),))

    assert choose([site(busy, lambda n: (100 / min(n, 1), n))], Goal(deadline_s=400)).checked
    with pytest.raises(ForerunError, match="Others took the CPU"):
        choose([site(busy)], Goal(deadline_s=400))


def test_of_two_boards_with_the_same_limit_the_faster_wins(site, forecast):
    boards = [site(forecast(3), name="slow"), site(forecast(1), name="fast")]

    assert choose(boards, Goal(deadline_s=600)).machine == "fast"


@pytest.mark.parametrize(
    "given", [{"step_deadline": "50"}, {"time_limit": "30", "system": "slurm"}]
)
def test_a_bare_number_is_refused_where_few_would_mean_seconds(given):
    with pytest.raises(ForerunError, match="has no unit"):
        read_options(given)


def test_margins(site, forecast):
    def cpus(**margin):
        goal = Goal(deadline_s=210, levels=(0.25, 0.5, 0.55, 0.7, 1), **margin)
        return choose([site(forecast(100))], goal).cpus

    assert cpus(margin="alpha", alpha=1) == cpus(risk=0.5) == 0.5
    assert cpus(margin="alpha", alpha=0.9) == cpus(margin="next-level") == 0.55
    assert (cpus(), cpus(risk=1e-4)) == (0.7, 1)


def test_the_cheapest_machine_that_has_the_memory_wins(site, forecast):
    sites = [
        site(forecast(100), name="fast"),
        site(forecast(300), name="slow"),
        site(forecast(100), name="tiny", memory_bytes=GIB // 2),
    ]
    prices = prices_from(["1", "slow=0.1", "tiny:machine=0"])

    assert choose(sites, Goal(deadline_s=600)).machine == "fast"
    assert choose(sites, Goal(deadline_s=200, prices=prices)).machine == "fast"
    plan = choose(sites, Goal(deadline_s=600, prices=prices))
    assert (plan.machine, plan.cost) == ("slow", pytest.approx(0.1 * 300 / 3600))
    assert {notice.code for notice in plan.warnings} == {"unchecked", "machine_left_out"}


def test_slurm_gets_whole_cores_and_room_for_its_step(site, forecast):
    plan = choose([site(forecast(100, 4))], Goal(deadline_s=400, scheduler=Slurm()))

    assert plan.cpus == 2
    assert plan.memory_bytes > 1.1 * GIB + 200 * 2**20


def test_unified_memory_is_the_limit_and_a_gpu_is_asked_for(site, forecast):
    job = forecast(100, unified_bytes=Estimate(value=5 * GIB, low=GIB, high=6 * GIB))

    plan = choose([site(job)], Goal())

    assert (plan.memory_bytes, plan.gpus) == (6 * GIB, 1)


def bound(low):
    return Estimate(value=None, low=low, high=None)


CARD = GpuUse(index=0, name="small", capacity_bytes=8 * GIB, gpu_fraction=1, vram_bytes=GIB)


@pytest.mark.parametrize(
    ("job", "goal", "code", "advice"),
    [
        ({}, {"deadline_s": 50}, "no_fit", "1 core on here: it takes about 1 min 40 s"),
        ({}, {"deadline_s": 105}, "no_fit", "--risk"),
        ({}, {"memory_bytes": GIB // 2}, "no_fit", "needs 1 GiB"),
        ({}, {"time_limit_s": 60}, "no_fit", "--time-limit"),
        ({"wall_s": bound(60)}, {"deadline_s": 30}, "no_fit", "over 1 min"),
        ({"wall_s": bound(60)}, {"deadline_s": 600}, "lower_bound", "only known"),
        ({"wall_s": bound(60)}, {}, "lower_bound", "--time-limit"),
        ({"ram_bytes": bound(GIB)}, {}, "lower_bound", "--memory 2048M"),
        ({"ram_bytes": bound(GIB)}, {"memory_bytes": GIB}, "no_fit", "more than 1 GiB"),
        ({"vram_bytes": bound(9 * GIB), "gpus": (CARD,)}, {}, "no_fit", "GPU memory"),
        ({"warnings": (Notice("cuda_missing", ""),)}, {}, "gpu_missing", "--via"),
        ({"method": "zero-shot"}, {}, "lower_bound", "guess"),
    ],
)
def test_no_plan(site, forecast, job, goal, code, advice):
    with pytest.raises(ForerunError, match=advice) as raised:
        choose([site(replace(forecast(100), **job))], Goal(**goal))

    assert raised.value.code == code


def test_a_lower_bound_becomes_a_plan_only_with_the_users_own_limits(site, forecast):
    job = replace(forecast(100), wall_s=bound(60), ram_bytes=bound(GIB))

    plan = choose([site(job)], Goal(memory_bytes=2 * GIB, time_limit_s=600))

    assert (plan.memory_bytes, plan.time_limit_s) == (2 * GIB, 600)
    assert [notice.code for notice in plan.warnings].count("own_limit") == 2


def test_prices():
    assert prices_from(["$0.04", "a:b:Core=1, gib=2"]) == {
        None: Price(core=0.04),
        "a:b": Price(core=1, gib=2),
    }
    for wrong in (["0,04"], ["-1"], ["1", "2"], ["x:ram=1,core=2"]):
        with pytest.raises(ForerunError, match="price"):
            read_options({"prices": wrong})
