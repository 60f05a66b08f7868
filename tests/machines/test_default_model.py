import itertools

import numpy as np
import pytest

from forerun.machines import run_selection, saved
from forerun.machines.default.cross_validation import Trial, fit_simple
from forerun.machines.default.hardware_prior import Expectation
from forerun.machines.default.posterior import Belief
from forerun.machines.default.prior import Part, Prior
from forerun.machines.default.training import train
from forerun.machines.interface import predict
from forerun.machines.records import from_mappings


def errors(model, asked, runs=None):
    said = predict(model, from_mappings(asked), runs and from_mappings(runs))
    return np.abs(said.value_s / [row["time_s"] for row in asked] - 1), said


@pytest.fixture
def split(rows):
    return train(from_mappings(rows[:-30])), rows[-30:]


def test_three_runs_tell_how_a_machine_departs_kind_by_kind(split):
    model, new = split

    assert np.median(errors(model, new[3:], new[:3])[0]) < 0.06
    assert np.median(errors(model, new[3:], new[:9:3])[0]) > 0.08  # all of one kind


def test_ranges_narrow_with_runs_and_hold(split):
    model, new = split
    before, after = errors(model, new[6:])[1], errors(model, new[6:], new[:6])[1]
    true_s = [row["time_s"] for row in new[6:]]

    assert (after.high_s / after.low_s < before.high_s / before.low_s / 1.5).all()
    assert np.mean((after.low_s < true_s) & (true_s < after.high_s)) > 0.7


@pytest.mark.parametrize("bad", range(5))
def test_one_bad_run_is_outvoted(split, bad):
    model, new = split
    runs = [
        {**row, "time_s": row["time_s"] * (20 if n == bad else 1)} for n, row in enumerate(new[:5])
    ]

    assert np.median(errors(model, new[5:], runs)[0]) < 0.2


def test_the_chosen_runs_cover_the_kinds(split):
    model, new = split
    chosen = run_selection.runs_to_make(model, from_mappings(new), None, 3)

    assert len({new[at]["task_kind"] for at in chosen}) == 3


def test_an_unseen_task_is_placed_by_its_features(rows):
    unseen = [row for row in rows if row["task_name"] == "t7"]
    model = train(from_mappings([row for row in rows if row not in unseen]))

    assert np.median(errors(model, unseen)[0]) < 0.2


def test_a_task_known_by_name_alone_gets_a_wide_range(rows):
    bare = [{key: row[key] for key in ("environment", "task_name", "time_s")} for row in rows]
    model = train(from_mappings(bare))
    said = predict(
        model, from_mappings([{"environment": "m1", "task_name": n} for n in ("t1", "x")])
    )

    assert said.high_s[0] / said.low_s[0] < 1.5 and said.high_s[1] / said.low_s[1] > 8


@pytest.mark.parametrize("machine", ["m0", "new"])
def test_more_cpu_is_never_slower(machine):
    rng = np.random.default_rng(0)
    cells = [(m, t, q) for m in range(3) for t in range(3) for q in (0.1, 0.25, 0.5, 1.0)]
    rows = [
        {"environment": f"m{m}", "task_name": f"t{t}", "res_cpus": q}
        | {"time_s": (1 + m) * (1 + t) / q * rng.uniform(0.97, 1.03)}
        for m, t, q in cells
    ]
    quotas = np.geomspace(0.02, 4, 60).tolist()
    asked = [{"environment": machine, "task_name": "t1", "res_cpus": q} for q in quotas]
    said_s = predict(train(from_mappings(rows)), from_mappings(asked)).value_s

    assert (np.diff(said_s) <= 1e-9).all()
    assert said_s[0] / said_s[-1] == pytest.approx(50, rel=0.15)


@pytest.mark.parametrize(("machines", "tasks"), [(1, 1), (1, 9), (2, 2), (5, 1)])
def test_the_smallest_tables_give_finite_ranges(machines, tasks):
    rows = [
        {"environment": f"m{m}", "task_name": f"t{t}", "time_s": 1.0 + m + t + repeat / 10}
        for m in range(machines)
        for t in range(tasks)
        for repeat in range(4)
    ]
    asked = from_mappings([rows[0], {**rows[0], "environment": "new"}])
    said = predict(train(from_mappings(rows)), asked)

    assert said.value_s[0] == pytest.approx(1.15, rel=0.05)
    assert (said.low_s < said.value_s).all() and said.high_s[1] / said.low_s[1] > 3


@pytest.mark.parametrize("machine", ["m0", "new"])
@pytest.mark.parametrize("blank", ["res_cpus", "res_precision", "task_size"])
def test_a_cell_left_empty_widens_the_range_to_all_that_it_could_be(blank, machine):
    cells = itertools.product(range(4), (0.1, 0.25, 0.5, 1.0), ("half", "full"), (1.0, 3.0, 9.0))
    rows = [
        {"environment": f"m{m}", "res_cpus": cpus, "res_precision": precision, "task_size": size}
        | {"time_s": (1 + m / 10) * size / cpus * (4 if precision == "full" else 1)}
        for m, cpus, precision, size in cells
    ]
    whole = rows[0] | {"environment": machine}
    kept = [key for key in rows[0] if key not in (blank, "time_s")]
    true_s = [row["time_s"] for row in rows if all(row[key] == rows[0][key] for key in kept)]
    true_s = np.multiply(true_s, 1.15 if machine == "new" else 1)  # an average machine
    asked = [whole | {blank: None}, whole]

    said = predict(train(from_mappings(rows)), from_mappings(asked))

    assert said.low_s[0] < 1.1 * min(true_s) and said.high_s[0] > max(true_s) / 1.1
    assert said.high_s[1] / said.low_s[1] < said.high_s[0] / said.low_s[0] / 1.5


def test_empty_cells_whose_effects_oppose_each_other_do_not_cancel():
    rows = [
        {"environment": f"m{m}", "res_cpus": cpus, "task_size": size, "time_s": size / cpus}
        for m, cpus, size in itertools.product(range(4), (1.0, 2.0, 4.0), (1.0, 2.0, 4.0))
    ]
    asked = [rows[0] | {"res_cpus": None, "task_size": None}]

    said = predict(train(from_mappings(rows)), from_mappings(asked))

    assert said.low_s[0] < 0.3 and said.high_s[0] > 3.5


@pytest.mark.system
def test_options_are_learnt_where_each_machine_ran_its_own_settings(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for m in range(5):
        for on in rng.integers(2, size=(90, 12)):
            work_s = (1 + 2 * on[0] * on[1]) * (1 + on[2] * (1 - on[3])) * 1.3 ** on[4:7].sum()
            options = {f"task_{at}": float(flag) for at, flag in enumerate(on)}
            rows.append({"environment": f"m{m}", **options, "time_s": 1.3**m * work_s})
    (tmp_path / "m").write_bytes(saved.model_bytes(train(from_mappings(rows[:-90]))))

    missed, _ = errors(saved.load(tmp_path / "m"), rows[-85:], rows[-90:-85])

    assert np.mean(missed < 0.1) > 0.9


def test_a_machine_that_is_easy_to_predict_says_nothing_of_an_unseen_task():
    rows = [
        {"environment": f"m{m}", "task_name": f"t{t}", "time_s": (1 + m / 10) * 1.5**t}
        for m, t in itertools.product(range(7), range(12))
    ]
    model, runs = train(from_mappings(rows[:-12])), rows[-12:-2]

    said = predict(
        model, from_mappings([rows[-1], rows[-1] | {"task_name": "x"}]), from_mappings(runs)
    )

    assert said.high_s[0] / said.low_s[0] < 1.5 and said.high_s[1] / said.low_s[1] > 8


def test_runs_at_settings_that_nobody_has_run_still_tell_the_speed():
    rng, rows = np.random.default_rng(0), []
    effects = rng.normal(0, 0.3, (2, 12))
    for m, program in itertools.product(range(7), range(2)):
        for on in rng.integers(2, size=(60, 12)):
            options = {f"task_{at}": float(flag) for at, flag in enumerate(on)}
            time_s = 1.4**m * np.exp(program + on @ effects[program] + rng.normal(0, 0.02))
            rows.append(
                {"environment": f"m{m}", "task_name": f"p{program}", **options, "time_s": time_s}
            )
    model, new = train(from_mappings(rows[:-120])), rows[-120:]

    missed, said = errors(model, new[1::2], new[::26])
    stranger = errors(model, [new[1] | {"task_name": "other"}], new[::26])[1]

    assert np.mean(missed < 0.1) > 0.9
    assert np.median(said.high_s / said.low_s) < 2 < stranger.high_s[0] / stranger.low_s[0]


def test_the_trials_and_then_the_runs_choose_between_one_factor_and_the_full_model():
    rng, count = np.random.default_rng(0), 60
    features = rng.normal(size=(count, 8))
    expected = Expectation(np.ones(1), np.ones(1), np.zeros((1, 1)), 0.0, 1.0)
    parts = [Part(features), Part(np.ones((count, 1)), np.arange(count))]
    prior = Prior(np.zeros(count), np.zeros((1, count)), expected, parts)
    variances = np.array([0.05, 1e-4])  # These expect machines to differ row by row.

    def trials(departure):
        logs = (features[:, 0] * departure + rng.normal(0, 0.05, count) for _ in range(6))
        return [Trial(prior, 0.7 + each) for each in logs]

    simple = fit_simple(trials(0), variances, rng)
    full = Belief.of(prior, variances)
    runs = np.arange(20)

    def error(belief, departure, count):
        logs = trials(departure)[0].logs
        return np.median(np.abs(belief.after(runs[:count], logs[:count])[0] - logs)[20:])

    assert simple.chance > 0
    assert np.mean([error(full.against(simple), 0, 5) - error(full, 0, 5) for _ in range(40)]) < 0
    assert error(full.against(simple), 0.5, 20) < 0.1  # One factor would miss by 0.3.
