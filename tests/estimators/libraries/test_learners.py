"""scikit-learn, the boosters and Optuna, at sizes that no probe could run whole."""

import pytest

pytestmark = [pytest.mark.trainer, pytest.mark.timing]

DATA = "import numpy\nx = numpy.random.default_rng(0).random((3000, 5)); y = x[:, 0] > x[:, 1]\n"


def leapt(answer, iterations):
    """A few more may come from other work on the same line, such as binning each feature."""
    most = max(filter(None, answer.iterations().values()))
    return answer.wall_s.value and answer.method == "leap" and 0 <= most - iterations < 20


@pytest.mark.parametrize(
    ("model", "size", "count"),
    [
        ("neural_network.MLPClassifier(max_iter={0}, n_iter_no_change={0})", "n_iter_", 20000),
        ("ensemble.RandomForestClassifier({}, n_jobs=2)", "estimators_.__len__()", 3000),
        ("ensemble.GradientBoostingClassifier(n_estimators={})", "n_estimators_", 8000),
        ("ensemble.HistGradientBoostingClassifier(max_iter={})", "n_iter_", 300000),
    ],
)
def test_a_model_is_whole_after_its_fit(predict, model, size, count):
    pytest.importorskip("sklearn")
    job = f"from sklearn import ensemble, neural_network\nmodel = {model.format(count)}.fit(x, y)\n"

    answer = predict(
        DATA + job + f"check(model.{size} == {count}); model.predict(x[:2])", budget=15
    )

    assert leapt(answer, count)


def test_a_grid_search_tries_each_candidate(predict):
    pytest.importorskip("sklearn")
    answer = predict("""
        from sklearn import base, model_selection
        class Sleeper(base.BaseEstimator):
            def __init__(self, pause_s=0): self.pause_s = pause_s
            def fit(self, x): time.sleep(self.pause_s)
            def score(self, x): return -self.pause_s
        grid = {"pause_s": [0.01, 1.5, 0.01, 0.01, 0.3, 0.01]}
        search = model_selection.GridSearchCV(Sleeper(), grid, cv=100).fit([[0]] * 100)
        check(search.best_params_ == {"pause_s": 0.01})
    """, budget=15)  # fmt: skip

    assert answer.is_about(184)
    dearest = answer.phases[0].parts[0]
    assert dearest.where == "pause_s=1.5" and dearest.wall_s == pytest.approx(150, rel=0.1)


BOOSTERS = {
    "lightgbm": "model = lightgbm.train({'verbose': -1, 'learning_rate': 1e-3}, "
    "lightgbm.Dataset(x, y), 3000, callbacks=[lambda _: time.sleep(0.02)])\n"
    "check(model.num_trees() == 3000); model.predict(x[:9])",
    "xgboost": "def slow(p, _): time.sleep(0.02); return p.ravel() - y, numpy.ones(len(y))\n"
    "model = xgboost.train({}, xgboost.DMatrix(x, y), 3000, obj=slow)\n"
    "check(model.num_boosted_rounds() == 3000); model.predict(xgboost.DMatrix(x[:9]))",
}


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_booster_ends_with_all_its_trees(predict, library):
    pytest.importorskip(library)

    assert leapt(predict(f"{DATA}import {library}\n{BOOSTERS[library]}", budget=12), 3000)


@pytest.mark.parametrize(
    ("limit", "sleep_s"),
    [("n_trials=600", 60), ("timeout=200", 200), ("n_trials=900, n_jobs=2", 45)],
)
def test_optuna(predict, limit, sleep_s):
    pytest.importorskip("optuna")
    answer = predict(f"""
        import optuna
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
        study.optimize(lambda trial: time.sleep(0.1) or trial.suggest_float("x", 0, 1), {limit})
        check(len(study.trials) > 500)
    """, budget=8)  # fmt: skip

    assert answer.is_about(sleep_s)


def test_an_optuna_grid_ends_with_its_last_point(predict):
    pytest.importorskip("optuna")
    answer = predict("""
        import optuna
        study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": range(300)}))
        study.optimize(lambda trial: time.sleep(0.2) or trial.suggest_int("x", 0, 299), 9000)
    """, budget=8)  # fmt: skip

    assert answer.is_about(60)


def test_a_study_that_prunes_may_take_far_less(predict):
    pytest.importorskip("optuna")
    answer = predict("""
        import optuna
        def objective(trial):
            time.sleep(0.1)
            return float(trial.should_prune())
        optuna.create_study(sampler=optuna.samplers.RandomSampler()).optimize(objective, 900)
    """, budget=8)  # fmt: skip

    assert answer.confidence == "low"
    assert "pruned_trials" in answer.codes


def test_a_cross_validation_of_a_booster_whose_rounds_get_cheaper(predict):
    pytest.importorskip("sklearn")
    pytest.importorskip("lightgbm")
    job = """
from lightgbm import LGBMRegressor
from sklearn.model_selection import cross_val_score
pause = lambda state: time.sleep(0.1 * state.model.current_iteration() ** -0.3)
model = LGBMRegressor(n_estimators=2000, num_leaves=2, learning_rate=1e-3, n_jobs=1, verbose=-1)
check(len(cross_val_score(model, x, y, cv=5, params={"callbacks": [pause]})) == 5)
"""
    answer = predict(DATA + job, budget=24)

    true_s = 5 * sum(0.1 * n**-0.3 for n in range(1, 2001))
    assert answer.wall_s.value == pytest.approx(true_s, rel=0.3)
    assert "cheaper_rounds" in answer.codes
