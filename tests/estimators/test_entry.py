"""Getting into the job's interpreter, and being a good guest there."""

import os
import subprocess
import sys

import pytest

from forerun import ForerunError

pytestmark = pytest.mark.timing
LOOP = "import time\nfor step in range(6000):\n    time.sleep(0.01)\n"


def test_a_module_run_with_m(predict, python, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__main__.py").write_text(LOOP)

    answer = predict(command=[python, "-m", "tool"])

    assert answer.iterations()["tool/__main__.py:2"] == 6000


def test_source_given_with_c(predict):
    assert predict(command=[sys.executable, "-u", "-c", LOOP, "argument"]).is_about(60)


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        ("sh", "export PYTHONPATH=.; python3 job.py; PYTHONPATH=lib python3 job.py"),
        ("bash", f"set -eu; export PYTHONPATH=.; {sys.executable} job.py; python3 job.py"),
    ],
)
def test_a_shell_script_that_sets_its_own_path(predict, tmp_path, shell, line):
    (tmp_path / "job.py").write_text(LOOP)
    (tmp_path / "run.sh").write_text(line)
    env = os.environ | {"PATH": os.path.dirname(sys.executable) + ":" + os.environ["PATH"]}

    answer = predict(command=[shell, "run.sh"], env=env, budget=4)

    assert [stage.parts[0].iterations for stage in answer.phases if stage.parts] == [6000, 6000]
    assert answer.is_about(120)


def test_a_loop_over_child_pythons(predict, tmp_path):
    (tmp_path / "child.py").write_text(LOOP)

    answer = predict("""
        import subprocess
        for seed in range(50):
            subprocess.run([sys.executable, "child.py"], check=True)
    """, budget=8)  # fmt: skip

    assert answer.is_about(3000)


def test_a_python_that_shuts_us_out_is_reported(predict, tmp_path):
    (tmp_path / "job.py").write_text(LOOP)

    answer = predict(command=[sys.executable, "-I", "job.py"], budget=2.5)

    assert answer.wall_s.value is None
    assert "python_not_entered" in answer.codes


SELF_PORTRAIT = """\
import sys, os
def evens(limit):
    n = 0
    while n < limit:
        yield n
        n += 2
    else:
        yield "done"
class Table:
    rows = [str(n) for n in range(3)]
    squares = {n: pow(n, 2) for n in range(3)}
log = []
for n in evens(5):
    while (m := len(log)) < 2:
        log.append(m)
        continue
    else:
        log.append(n)
for n in []:
    pass
else:
    log.append(sum(pow(n, 3) for n in range(4)))
print(__name__, sys.argv, os.path.basename(__file__), __doc__, log, Table.rows, Table.squares)
print(sys.path[0] == os.getcwd(), len(sys.path), sorted(globals()), os.environ.get("THEIRS"))
def fail():
    for n in range(3):
        for part in n:
            pass
fail()
"""


def test_the_job_sees_what_plain_python_shows_it(predict, python, tmp_path):
    (tmp_path / "job.py").write_text(SELF_PORTRAIT)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "sitecustomize.py").write_text("import os; os.environ['THEIRS'] = 'ran'")
    command = [python, "-u", "job.py", "--flag"]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "lib")}
    plain = subprocess.run(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )

    with pytest.raises(ForerunError) as failure:
        predict(command=command, env=env)

    def lines(text):  # The marks under a line are drawn from columns, which may differ.
        return [line for line in text.splitlines() if line.strip(" ^~")]

    assert failure.value.code == "job_failed"
    assert lines(failure.value.message)[1:] == lines(plain.stdout)


def test_a_syntax_error_is_the_jobs_own(predict):
    with pytest.raises(ForerunError, match="SyntaxError"):
        predict("for x in:")


@pytest.mark.parametrize("way", ["namespaces", "landlock"])
def test_a_leaping_job_leaves_no_trace(predict, tmp_path, way):
    (tmp_path / "helper.py").write_text(LOOP.replace("time.sleep", "open('best', 'w'); time.sleep"))
    (tmp_path / "best").write_text("good")

    try:
        answer = predict("import helper", sandbox=way)
    except ForerunError as error:
        assert error.code == "no_sandbox"
        pytest.skip(error.message)

    assert answer.iterations()["helper.py:2"] == 6000
    assert (tmp_path / "best").read_text() == "good"
    assert sorted(os.listdir(tmp_path)) == ["best", "helper.py", "job.py"]
