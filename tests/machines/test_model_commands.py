import json
from pathlib import Path

import numpy as np
import pytest

from forerun.domain.errors import ForerunError
from forerun.domain.scores import Protocol
from forerun.machines import evaluation, methods, saved
from forerun.machines.paper.ratio import RatioOutlook
from forerun.machines.reading import read_records
from forerun.machines.records import from_mappings


@pytest.mark.parametrize(
    "method", ["default", pytest.param("care-d-64", marks=pytest.mark.trainer)]
)
def test_train_then_predict_in_order_without_torch(desk, rows, method):
    if method != "default":
        pytest.importorskip("torch")
    desk.write("known.csv", rows[:120] if method == "default" else rows[:60])
    desk.write("runs.csv", rows[120:123])
    desk.write("rows.csv", asked := rows[149:123:-1])
    desk.call("model", "train", "known.csv", "-o", "m", "--method", method)
    Path("torch.py").write_text("raise ImportError")

    said = desk.table("model", "predict", "m", "rows.csv", "--calibrate", "runs.csv")

    assert [row["task_name"] for row in said] == [row["task_name"] for row in asked]
    assert all(float(r["low_s"]) < float(r["predicted_s"]) < float(r["high_s"]) for r in said)
    errors = [abs(float(row["predicted_s"]) / float(row["time_s"]) - 1) for row in said]
    assert np.median(errors) < 0.5


def test_suggest_prints_rows_to_run_and_formulas_stay_text(desk, rows):
    desk.write("known.csv", rows[:120])
    desk.write("rows.csv", [{**row, "note": "=1+1"} for row in rows[120:150]])
    desk.call("model", "train", "known.csv", "-o", "m")

    assert [r["note"] for r in desk.table("model", "suggest", "m", "rows.csv", "-k", 2)] == [
        "'=1+1"
    ] * 2


@pytest.mark.parametrize(
    ("form", "odd"),
    [("{}M", "3000k"), ("{} GiB", "3072MiB"), ("{}_000_000", "#N/A"), ("{}", "?"), ("{}", "auto")],
)
def test_a_size_counts_as_a_number_however_it_is_written(desk, form, odd):
    def row(size):
        return {"environment": "m", "task_size": odd if size == 3 else form.format(size)}

    desk.write("known.csv", [row(size) | {"time_s": 10 * size} for size in (1, 2, 3, 4, 6, 10, 12)])
    desk.write("rows.csv", [row(8)])
    desk.call("model", "train", "known.csv", "-o", "m")

    (said,) = desk.table("model", "predict", "m", "rows.csv")

    assert float(said["predicted_s"]) == pytest.approx(80, rel=0.15)


def test_a_table_as_users_save_it():
    Path("a").write_text("environment,task_name,res_cpus,time_s\npi,fft,0.5,2.5\npc,fft,1,1\n")
    Path("b").write_text(
        "\ufeffRuns\n\nRun Time; Host ;Task Name;RES_CPUS\n2,5;pi;fft;0,5\n;;;\n1;pc;fft;1.0\n"
    )
    clean = read_records(Path("a"), {})
    saved_ = read_records(Path("b"), {"run_time": "time_s", "host": "environment"})

    assert repr(saved_) == repr(clean)


@pytest.mark.parametrize(("cell", "word"), [("0", "zero"), ("-1", "negative")])
def test_a_bad_time_is_named_by_its_line(cell, word):
    Path("a").write_text(f"environment,time_s\npi,2\npc,{cell}\n")

    with pytest.raises(ForerunError, match=f"line 3: time_s .*{word}"):
        read_records(Path("a"), {})


def test_a_damaged_or_newer_model_is_refused(rows, monkeypatch):
    model = methods.trainer("default", "absolute")(from_mappings(rows[:60]), 0)
    whole = saved.model_bytes(model)
    for data in (b"", whole[:-9], whole[:-9] + bytes(9), b"\x80\x04N."):
        Path("m").write_bytes(data)
        with pytest.raises(ForerunError, match="damaged"):
            saved.load(Path("m"))
    with monkeypatch.context() as newer:
        newer.setattr(saved, "VERSION", saved.VERSION + 1)
        Path("m").write_bytes(saved.model_bytes(model))
    with pytest.raises(ForerunError, match="Upgrade"):
        saved.load(Path("m"))


def test_the_papers_factor_is_the_mean_ratio():
    said = RatioOutlook(np.log([1, 2, 10])).given(np.array([0, 1]), np.array([2.0, 8.0]))

    assert said.value_s == pytest.approx([3, 6, 30])


def test_the_protocol_hides_the_family_and_the_tested_configurations(rows):
    records = from_mappings(
        [{**r, "meta_family": str(int(r["environment"][1:]) // 2)} for r in rows * 2]
    )
    for _, own, others in evaluation.folds(records, Protocol(folds=3)):
        assert records.take(own).machines.keys[0][1] not in [
            k[1] for k in records.take(others).machines.keys
        ]
    mine = records.take(own)

    class Spy:
        def given(self, runs, _):
            return runs

    for _, count, test, runs in evaluation.trials(
        Spy(), mine, Protocol(), np.random.default_rng(0)
    ):
        assert (len(test), len(runs)) == (30, min(count, 15))
        assert not set(mine.tasks.codes[runs]) & set(mine.tasks.codes[test])


@pytest.mark.trainer
def test_every_model_is_evaluated_and_plotted(desk, rows):
    for module in ("torch", "sklearn", "lightgbm", "xgboost", "matplotlib"):
        pytest.importorskip(module)
    desk.write("known.csv", rows[:150])
    names = [name for name in methods.EVERY if not name.startswith("care-d-")]
    options = ("--folds", 1, "--draws", 3, "--runs", "0,5", "--methods", ",".join(names))

    desk.call("model", "evaluate", "known.csv", "-o", "out", *options)

    scores = {
        m["name"]: m["scores"][1]
        for m in json.loads(Path("out/scores.json").read_text())["methods"]
    }
    assert len(scores) == 16 and all(score["r2"] is not None for score in scores.values())
    assert scores["default"]["within_10"] > scores["ridge"]["within_10"]
    assert len([p for p in Path("out").glob("*.png") if p.read_bytes()[1:4] == b"PNG"]) == 3


def test_the_history_can_be_trained_on(desk, rows):
    desk.write("known.csv", rows[:90])
    desk.call("history", "import", "known.csv")

    assert (
        "90 runs of 30 tasks on 3 machines"
        in desk.call("model", "train", "--history", "-o", "m").stdout
    )
