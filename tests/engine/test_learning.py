import time

import pytest

import forerun

# The pace comes from where no fingerprint looks, as a machine's speed does.
PACED = """
import os, time
for step in range(30):
    time.sleep(float(os.readlink(chr(46) + "pace")))
"""


def codes(result):
    return {warning.code for warning in result.warnings}


def set_pace(project, step_s):
    (project.folder / ".pace").unlink(missing_ok=True)
    (project.folder / ".pace").symlink_to(str(step_s))


@pytest.mark.timing
def test_a_real_run_is_held_against_its_forecast_and_then_outranks_the_probe(project):
    project.with_epochs()
    probed = project.predict("--epochs", 40)
    run = project.run("--epochs", 40)
    after = project.predict("--epochs", 40)

    assert run.forecast_wall_s == probed.wall_s.value
    assert (after.wall_s.value, after.evidence.entries) == (run.wall_s, (run.id,))


@pytest.mark.timing
def test_drift_outdates_only_its_own_job_and_triggers_a_probe(project):
    project.write("job.py", PACED)
    set_pace(project, 0.02)
    project.run()
    project.run(command=["true"])
    set_pace(project, 0.1)

    slow = project.run()

    assert "drift" in codes(slow)
    assert "speed has changed" in project.objection()
    assert project.objection(command=["true"]) is None
    after = project.predict(budget=8)
    assert (after.evidence.probes > 0, after.wall_s.value) == (True, slow.wall_s)
    assert project.objection() is None
    assert "drift" not in codes(project.run())


@pytest.mark.timing
def test_a_slowdown_that_has_passed_is_seen_through(project):
    project.write("job.py", PACED)
    for step_s in (0.02, 0.02, 0.1):
        set_pace(project, step_s)
        last = project.run()
    set_pace(project, 0.02)

    after = project.predict()

    assert after.wall_s.value < last.wall_s / 2 < last.wall_s <= after.wall_s.high
    assert "varies" in codes(after)


@pytest.mark.timing
def test_a_run_that_was_killed_is_a_lower_bound(project):
    project.write(
        "job.py",
        """
        import os, sys, time
        if os.path.islink(chr(46) + "pace"):
            time.sleep(1.5)
            sys.exit(124)
        """,
    )
    set_pace(project, 1)
    killed = project.run()
    (project.folder / ".pace").unlink()

    after = project.predict()

    assert (after.wall_s.value, after.wall_s.low) == (None, killed.wall_s)
    assert "known_bound" in codes(after)


@pytest.mark.timing
def test_a_probe_is_repeated_for_longer_until_it_is_confident_enough(project):
    project.write("job.py", "import time\ntime.sleep(1.5)\n")

    forecast = project.predict(budget=1, min_confidence="medium")

    assert forecast.wall_s.value > 1.5
    assert any("Probing again" in turn for turn in forecast.evidence.route)


@pytest.mark.timing
def test_new_probes_stop_at_the_policys_count(project, monkeypatch):
    monkeypatch.setenv("FORERUN_REPROFILES", "1")
    project.write("job.py", "while True: hash(0)\n")

    forecast = project.predict(budget=1, min_confidence="high")

    assert sum(turn.startswith("Probed") for turn in forecast.evidence.route) == 2
    assert {"budget_spent", "below_min_confidence"} <= codes(forecast)


@pytest.mark.timing
def test_a_late_probe_goes_on_in_the_background(project):
    project.write("job.py", "import time\ntime.sleep(3)\n")
    first, second = (project.predict(budget=1, background=True) for _ in range(2))

    assert (first.wall_s.value, second.evidence.probes) == (None, 0)
    assert "in_background" in codes(first) & codes(second)
    for _ in range(300):
        if not project.objection(budget=1):
            break
        time.sleep(0.2)
    assert project.predict(budget=1, method="recall").wall_s.value > 3


def test_a_job_that_ran_under_a_name_is_forecast_by_it(project):
    run = project.run(command=["sleep", "0.2"], name="nap")

    assert forerun.predict(name="nap").wall_s.value == run.wall_s
    with pytest.raises(forerun.ForerunError, match="Near names: 'nap'"):
        forerun.predict(name="NAP")
