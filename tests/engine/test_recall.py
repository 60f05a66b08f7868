import os
import sqlite3
import subprocess
import sys

import pytest

import forerun


def codes(result):
    return {warning.code for warning in result.warnings}


@pytest.fixture(params=[pytest.param("predict", marks=pytest.mark.timing), "run"])
def learn(request, project):
    """Both must see what the job depends on. A probe that other work slowed is not recalled."""
    return getattr(project, request.param)


@pytest.mark.timing
def test_the_same_job_is_answered_without_a_probe(project):
    project.with_epochs()
    first, second = project.predict("--epochs", 900), project.predict("--epochs", 900)

    assert (first.method, second.method, second.evidence.probes) == ("leap", "recall", 0)
    assert (second.wall_s, second.ram_bytes) == (first.wall_s, first.ram_bytes)
    assert second.evidence.entries == (first.id,)
    assert project.predict("--epochs", 900, fresh=True).method == "leap"


@pytest.mark.parametrize(
    "changed", ["job.py", "pkg/helper.py", "settings.json", "data/a/1.txt", "data/b/new.txt"]
)
def test_a_change_to_what_the_job_used_is_never_served_the_old_answer(project, learn, changed):
    project.write("pkg/helper.py", "SIZE = 1\n")
    project.write("settings.json", "{}")
    project.write("data/a/1.txt", "one")
    project.write("notes.txt", "")
    project.write(
        "job.py",
        """
        import os, pathlib, pkg.helper
        open("sett" + "ings.json").read()
        [path.read_text() for path in pathlib.Path("da" + "ta").rglob("*.txt")]
        os.makedirs("out", exist_ok=True)
        open("out/log.txt", "a").write("done")
        open("out/log.txt").read()
        """,
    )
    project.write("out/log.txt", "")
    learn()
    project.write("notes.txt", "This is nothing to the job.")
    project.write("out/log.txt", "Nor is its own output.")
    os.utime(project.folder / "job.py")
    assert project.objection() is None

    project.write(changed, "# changed")

    assert changed.partition("/")[0] in project.objection()


def test_a_changed_library(project, learn, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = (tmp_path / "env").glob("lib/python*/site-packages")
    (packages / "solver").mkdir()
    (packages / "solver" / "__init__.py").write_text("from . import core\n")
    (packages / "solver" / "core.py").write_text("STEPS = 1\n")
    project.write("job.py", "import solver\n")
    command = [tmp_path / "env" / "bin" / "python", "job.py"]
    learn(command=command)
    (packages / "unused.py").write_text("")
    assert project.objection(command=command) is None

    (packages / "solver" / "core.py").write_text("STEPS = 1000\n")

    assert "core.py changed" in project.objection(command=command)


def test_files_that_another_program_reads(project, learn, tmp_path):
    (tmp_path / "far.txt").write_text("a\n")
    project.write("part7.txt", "b\n")
    project.write("job.sh", f"n=7; cat {tmp_path}/far.txt part$n.txt > all.txt\n")
    for path in (tmp_path / "far.txt", project.folder / "part7.txt"):
        learn(command=["sh", "job.sh"])
        assert project.objection(command=["sh", "job.sh"]) is None
        path.write_text("more\n")
        assert f"{path.name} changed" in project.objection(command=["sh", "job.sh"])


def test_a_database_that_is_only_read_is_an_input(project, learn):
    with sqlite3.connect(project.folder / "x1.db") as database:
        database.execute("CREATE TABLE t (a)")
    project.write(
        "job.py", "import sqlite3\nsqlite3.connect('x' + '1.db').execute('SELECT * FROM t')"
    )
    learn()
    assert project.objection() is None

    with database:
        database.execute("INSERT INTO t VALUES (1)")

    assert "changed" in project.objection()


def test_variables_and_optional_files(project, learn, monkeypatch):
    project.write("job.py", "import os\nos.environ.get('STEPS'), os.path.exists('extra.cfg')\n")
    learn()
    monkeypatch.setenv("UNRELATED", "1")
    assert project.objection() is None

    for name in ("STEPS", "OPENBLAS_NUM_THREADS"):
        assert name in project.objection(env={**os.environ, name: "7"})
    assert "not in the history" in project.objection(gpus=0)
    project.write("extra.cfg", "")
    assert "extra.cfg is new" in project.objection()


def test_names_that_the_job_makes_up(project, learn):
    project.write(
        "job.py",
        """
        import os
        settings = [name for name in os.environ if name.startswith("APP_")]
        os.path.exists(f"flags/{len(settings)}.on")
        """,
    )
    learn()
    assert project.objection() is None

    assert "APP_*" in project.objection(env={**os.environ, "APP_STEPS": "7"})
    project.write("flags/other.txt", "")
    assert "flags is new" in project.objection()
    learn()
    project.write("flags/0.on", "")
    assert "flags changed" in project.objection()


def test_a_checkpoint_that_the_job_resumed_from_and_advanced(project):
    project.write("state.txt", "0")
    project.write("job.py", "n = open('state.txt').read()\nopen('state.txt', 'w').write(n + '0')\n")
    project.run()

    assert "state.txt changed while the job ran" in project.objection()


@pytest.mark.timing
def test_more_epochs_are_scaled_by_the_loop(project):
    project.with_epochs("time.sleep(0.3)\n")
    probed, scaled = project.predict("--epochs", 500), project.predict("--epochs", 5000)

    assert (scaled.method, scaled.confidence, codes(scaled)) == ("recall", "medium", {"scaled"})
    assert 8.5 < scaled.wall_s.value / probed.wall_s.value < 10.5
    assert max(phase.iterations or 0 for phase in scaled.phases) == 5000
    assert scaled.ram_bytes == probed.ram_bytes


@pytest.mark.timing
def test_a_count_that_also_sizes_something_is_not_scaled(project):
    project.with_epochs("table = bytearray(args.epochs**2)\n")
    project.predict("--epochs", 500)

    assert project.objection("--epochs", 5000)


@pytest.mark.timing
def test_another_batch_size_needs_a_probe_until_its_effect_is_known(project):
    project.with_epochs()
    small = project.predict("--epochs", 900, "--batch", 32)
    assert project.objection("--epochs", 900, "--batch", 33)
    large = project.predict("--epochs", 900, "--batch", 128)

    between = project.predict("--epochs", 900, "--batch", 64)

    assert (large.method, between.method) == ("leap", "recall")
    assert 1.3 * large.wall_s.value < between.wall_s.value < small.wall_s.value / 1.3
    assert project.objection("--epochs", 900, "--batch", 2048)


@pytest.mark.timing
def test_a_grown_dataset_is_scaled_once_two_sizes_are_known(project):
    project.write("job.py", "import time\ntime.sleep(len(open('rows.csv').read()) / 1e6)\n")
    for size in (200_000, 800_000):
        project.write("rows.csv", "x" * size)
        assert project.objection()
        last = project.run()
    project.write("rows.csv", "x" * 400_000)

    forecast = project.predict(method="recall")

    assert "scaled" in codes(forecast)
    assert forecast.wall_s.value < 0.85 * last.wall_s


def test_the_papers_knn_takes_the_mean_of_the_nearest(project):
    project.write("job.py", "")
    times_s = [project.run("--samples", n).wall_s for n in (100, 200, 300, 9000)]

    forecast = project.predict("--samples", 150, method="knn")

    assert forecast.wall_s.value == pytest.approx(sum(times_s[:3]) / 3)
    assert (forecast.confidence, codes(forecast)) == ("low", {"knn"})


def test_no_secret_is_stored(project, home):
    project.write(
        "job.py", "import os\nfor _ in ['hf_abcdefghijklmnopqrstuv']: os.environ['DB_PASS']"
    )
    secrets = ["tok-12345678", "hunter2x", "pw-in-url", "env-secret-1", "hf_abcdefghijklmnopqrstuv"]
    words = [
        "--api-key",
        secrets[0],
        f"--password={secrets[1]}",
        f"https://me:{secrets[2]}@x.test/",
    ]
    words += [f"--note=uses {secrets[3]}", "--max-tokens", "512"]
    env = {**os.environ, "DB_PASS": secrets[3]}
    project.predict(*words, env=env)
    project.run(*words, env=env)

    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    stored += "".join(forerun.History().export_lines()).encode()  # Fingerprints are compressed.
    assert b"--max-tokens 512" in stored
    assert [secret for secret in secrets if secret.encode() in stored] == []
    assert project.objection(*words, env=env) is None


def test_a_history_that_is_off_or_damaged_costs_no_answer(project, home):
    project.write("job.py", "")
    assert project.predict(history=False).wall_s.value and not any(home.iterdir())

    (home / "history.sqlite").write_text("not a database, and not ours to replace" * 9)

    assert "history_unavailable" in codes(project.predict())
    assert (run := project.run()).exit_code == 0 and "history_unavailable" in codes(run)
    assert (home / "history.sqlite").read_text().startswith("not a database")
