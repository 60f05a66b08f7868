"""Telling the job's own failures from those that a leap caused."""

import pytest

from forerun import ForerunError

pytestmark = pytest.mark.timing

LOOP = "for step in range(6000):\n    time.sleep(0.01)\n"


def test_an_assertion_on_results_is_passed_over(predict):
    draws = "import random\nrandom.seed(1)\nlast = [random.random() for _ in range(6000)][-1]\n"
    answer = predict(
        draws + "random.seed(1)\n" + LOOP + "    x = random.random()\nassert x == last"
    )

    assert answer.is_about(60)
    assert "assertion_waived" in answer.codes


def test_a_loop_that_must_run_whole_is_held_on_a_second_try(predict):
    answer = predict(
        """
        state = 1
        for n in range(300):
            state = pow(state * 3, 1, 1009)
            time.sleep(0.01)
        check(state == pow(3, 300, 1009))
        for step in range(6000):
            time.sleep(0.01)
        """,
        budget=15,
    )

    assert answer.evidence.probes == 2
    assert answer.is_about(63)


def test_a_failure_after_a_long_leap_is_a_lower_bound(predict):
    answer = predict(LOOP + "raise ValueError('shapes differ')")

    assert answer.wall_s.value is None
    assert answer.wall_s.low > 25
    assert "ValueError: shapes differ" in answer.warnings[0].message


def test_a_missing_module_after_a_leap_is_the_jobs_own(predict):
    with pytest.raises(ForerunError, match="No module named 'no_such_plotter'"):
        predict(LOOP + "import no_such_plotter")


def test_a_failed_download_names_the_remedy(predict):
    with pytest.raises(ForerunError, match="--network"):
        predict("import socket\nraise socket.gaierror(-3, 'Temporary failure in name resolution')")


def test_a_job_that_waits_for_input_is_stalled(predict):
    with pytest.raises(ForerunError) as failure:
        predict("import os\nos.read(os.pipe()[0], 1)", budget=7)

    assert failure.value.code == "stalled"


def test_a_long_sleep_is_counted(predict):
    assert predict("time.sleep(100)", budget=12).wall_s.value == pytest.approx(100, abs=2)


def test_another_program_that_sleeps_gives_a_lower_bound(predict):
    answer = predict(command=["sleep", "100"], budget=7)

    assert answer.wall_s.value is None
    assert answer.wall_s.low > 5


def test_wandb_is_set_offline_and_listed(predict):
    answer = predict("import os\ntime.sleep(90 * (os.environ['WANDB_MODE'] != 'offline'))\n" + LOOP)

    assert answer.is_about(60)
    assert answer.evidence.environment["WANDB_MODE"] == "offline"


def test_with_the_network_leaping_needs_consent(predict):
    refused = predict(LOOP, network=True, budget=1)
    allowed = predict(LOOP, network=True, leap_with_network=True)

    assert (refused.evidence.iterations_skipped, refused.wall_s.value) == (0, None)
    assert allowed.is_about(60)


def test_a_fallback_from_cuda_is_flagged(predict):
    answer = predict("""
        from types import SimpleNamespace
        torch = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False))
        device = "cuda" if torch.cuda.is_available() else "cpu"
    """)

    assert "cuda_missing" in answer.codes
    assert answer.confidence != "high"


def test_a_compiler_that_reads_bytecode_gets_it_untouched(predict):
    answer = predict(
        """
        def kernel():
            for n in range(3):
                pass
        def compile_(f):
            for name in set(f.__code__.co_names) - {"range"}:
                sys.exit(f'Untyped global {name}\\nFile "job.py", line {f.__code__.co_firstlineno}')
        compile_(kernel)
        for step in range(6000):
            time.sleep(0.01)
        """
    )

    assert answer.evidence.probes == 2
    assert answer.is_about(60)
