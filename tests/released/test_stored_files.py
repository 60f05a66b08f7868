import csv
import json
import shutil

import pytest


def lacks(old, new, path=""):
    """The places where `new` has lost or changed something of `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [at for key in old for at in lacks(old[key], new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [at for pair in zip(old, new, strict=True) for at in lacks(*pair, f"{path}[]")]
    return [] if old == new else [path]


def records(path):
    """An export's entries by id, each with the files of its fingerprint, which come before it."""
    entries, files, latest = {}, {}, None
    for line in map(json.loads, path.read_text().splitlines()):
        if "marks" in line:
            latest = line["marks"]
        elif "id" in line:
            key = line.get("fingerprint")
            entries[line["id"]] = line | {"files": key and files.setdefault(key, latest)}
    return entries


@pytest.fixture(params=["history.sqlite", "export.jsonl"])
def old_history(request, stored, home, command):
    if request.param == "history.sqlite":
        shutil.copy(stored / request.param, home)
    else:
        command("history", "import", stored / request.param)


def test_every_entry_and_fingerprint_survives(old_history, stored, command, tmp_path):
    command("history", "export", "again.jsonl")

    old, new = records(stored / "export.jsonl"), records(tmp_path / "again.jsonl")
    assert len(old) == 8
    assert lacks(old, new) == []


def test_old_entries_are_shown_and_answer_questions(old_history, command):
    entries = command("history", "list", "--json")["entries"]
    shown = [command("history", "show", entry["id"], "--json") for entry in entries]
    probe = next(entry for entry in shown if entry["command"] == "python3 train.py 100")

    assert sorted(entry["kind"] for entry in shown) == ["import"] * 3 + ["probe"] * 3 + ["run"] * 2
    assert probe["forecast"]["phases"][0]["parts"][0]["iterations"] == 5000
    assert "train.py" in command("history", "show", probe["id"])
    assert 600 <= command("predict", "--name", "align", "--json")["wall_s"]["value"] <= 720


def test_a_machine_profile_opens_whole(stored, command):
    command("machine", "add", stored / "profile.json", "--name", "old-lab")

    old = json.loads((stored / "profile.json").read_text()) | {"name": "old-lab"}
    del old["schema"]
    assert lacks(old, command("machine", "show", "old-lab", "--json")) == []


@pytest.mark.parametrize("kind", ["default", "care-d-64"])
def test_a_model_predicts_as_it_did(kind, stored, command):
    model, rows = stored / f"{kind}.model", stored / "rows.csv"

    printed = command("model", "predict", model, rows, "--calibrate", stored / "runs.csv")

    new = csv.DictReader(line for line in printed.splitlines() if not line.startswith("forerun:"))
    old = csv.DictReader((stored / f"{kind}.predicted.csv").read_text().splitlines())
    for before, now in zip(old, new, strict=True):
        assert before.keys() <= now.keys()
        assert float(now["predicted_s"]) == pytest.approx(float(before["predicted_s"]), rel=0.02)
        assert float(now["low_s"]) < float(now["predicted_s"]) < float(now["high_s"])
