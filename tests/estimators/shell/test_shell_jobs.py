"""Real shells and launchers on jobs that sleep, whose true times are known."""

import math
import shutil
import sys
import textwrap

import pytest

from forerun import ForerunError

pytestmark = [pytest.mark.timing, pytest.mark.usefixtures("isolated")]

# Takes 1 ms for every 20 lines of its input, after a start of 0.2 s, and copies them.
SLOW_COPY = """#!/bin/sh
lines=$(wc -l <"$1"); sleep "$(awk "BEGIN { print 0.2 + $lines / 20000 }")"; cat "$1"
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def script(predict, tmp_path):
    def call(text, shell="bash", budget=10, **options):
        (tmp_path / "job.sh").write_text(textwrap.dedent(text).lstrip("\n"))
        return predict(command=[shell, "job.sh"], budget=budget, **options)

    return call


@pytest.fixture
def inputs(tmp_path):
    """200 files, each of which says how long to sleep: 20 s in all."""
    (tmp_path / "in").mkdir()
    for number in range(200):
        (tmp_path / "in" / f"s{number}.txt").write_text("0.1\n")


def is_near(answer, true_s):
    """A command's start adds milliseconds to its sleep; on a busy machine, any time at all."""
    most = math.inf if "machine_busy" in answer.codes else 1.3
    return 0.85 * true_s < (answer.wall_s.value or 0) < most * true_s


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_later_stages_find_what_a_sampled_loop_would_have_made(script, inputs, tmp_path, shell):
    answer = script(
        """
        set -eu
        work() { read -r pause <"$1"; sleep "$pause"; cp "$1" "out/$2.done"; echo "$2" >>names; }
        mkdir out
        for file in in/*.txt; do
            name=${file##*/}; work "$file" "${name%.txt}"; echo "$name"
        done | sort >printed
        test -f out/s137.done
        test "$(ls out | wc -l) $(wc -l <names) $(wc -l <printed)" = "200 200 200"
        """,
        shell,
    )

    assert answer.method == "shell"
    assert is_near(answer, 20), answer
    assert answer.iterations()["job.sh:4"] == 200
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "job.sh"]


@pytest.mark.parametrize(
    ("text", "true_s"),
    [
        ("seq 500 | while read -r n; do sleep 0.1; done", 50),
        ("seq 800 | xargs -P 8 -I{} sh -c 'sleep 0.1'", 10),
        ("find in -name '*.txt' -exec sh -c 'sleep 0.1' sh {} ';'", 20),
        ("for n in $(seq 300); do sleep 0.2 & ((++k % 3)) || wait; done", 20),
        ("for ((a = 0; a < 20; a++)); do for b in $(seq 20); do sleep 0.1; done; done", 40),
        (
            'for n in $(seq 200); do sleep 0.1; all+=" $n"; done; sh -c "[ \\$# = 200 ]" - $all',
            20,
        ),
        # Bash's `wait -n` loses a slot where two tasks end at once, so these start apart.
        ("for n in $(seq 300); do sleep 0.2 & ((n < 3)) && sleep 0.07 || wait -n; done; wait", 20),
        ("for n in $(seq 400); do sleep 0.2 & ((n % 4)) || wait; done", 20),
        ("for n in $(seq 230); do sleep 0.1; ((n % 20)) || sleep 1; done", 34),
        (
            "seq 200 | awk '{ print $1, $1 % 25 == 7 ? 1 : 0.1 }' |\n"
            "while read -r name pause; do sleep $pause; done",
            27,
        ),
        (
            "for s in $(seq -f s%g 100); do sleep 0.1; echo $s,ok >>list; done\n"
            "for s in $(cut -d, -f1 list | sort -u); do sleep 0.2; done",
            30,
        ),
        (
            "set -e; for n in $(seq 200); do mkdir $n; sleep 0.1 >$n/x; all+=' '$n; done; du $all",
            20,
        ),
        (f"{sys.executable} - <<E\nimport time\nfor n in range(400): time.sleep(0.05)\nE", 20),
        pytest.param("parallel -j 4 sleep ::: $(yes 0.2 | head -400)", 20, marks=needs("parallel")),
    ],
)
def test_a_fan_out_is_replayed_on_its_own_slots(script, inputs, text, true_s):
    answer = script(text)

    assert is_near(answer, true_s), answer


def test_a_loop_that_may_break_is_forecast_to_its_end(script):
    answer = script("for n in $(seq 400); do sleep 0.1 || break; done")

    assert is_near(answer, 40), answer
    assert "early_exit" in answer.codes
    assert answer.early_stop.where == "job.sh:1"


@pytest.mark.parametrize("last", [3, 30])
def test_a_loop_that_does_break_is_measured_up_to_there(script, last):
    answer = script(f"for n in $(seq 900); do sleep 0.1; ((n < {last})) || break; done; sleep 1")

    assert is_near(answer, 1 + last / 10), answer
    assert answer.method == "complete"


def test_a_loop_over_the_files_of_a_stage_that_leapt_gives_a_bound(script, tmp_path):
    (tmp_path / "first.py").write_text(
        "import time\nfor n in range(600):\n    time.sleep(0.05); open(f'{n}.part', 'w').close()\n"
    )

    answer = script(f"{sys.executable} first.py; for f in *.part; do sleep 0.01; done")

    assert answer.wall_s.value is None
    assert "short_file" in answer.codes


def test_memory_is_that_of_the_tasks_that_run_together(script):
    task = f"{sys.executable} -I -c 'import time; kept = b\"x\" * 2**26; time.sleep(0.3)'"

    answer = script(f"seq 100 | xargs -P 6 -I{{}} {task}")

    assert 6 * 64 < answer.ram_mib < 6 * 85


@needs("make")
def test_make_is_timed_by_rule(predict, inputs, tmp_path):
    (tmp_path / "Makefile").write_text(
        "export PAUSE = 0.1\n"
        "sum: $(patsubst %.txt,%.out,$(wildcard in/*.txt))\n\tcat $^ >$@; sleep 1\n"
        "%.out: %.txt\n\t@sleep $$PAUSE; cp $< $@\n"
    )

    answer = predict(command=["make", "-j2"], budget=10)

    assert is_near(answer, 11), answer
    assert answer.iterations()["%.out by cp"] == 200


@needs("make")
@pytest.mark.parametrize("slots", [1, 3])
def test_inner_makes_do_their_work_on_the_outer_ones_slots(predict, tmp_path, slots):
    (tmp_path / "Makefile").write_text(".PHONY: a b\nall: a b\na b:\n\t$(MAKE) -C $@\n")
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "Makefile").write_text(
            "all: $(shell seq -f %g.x 90)\n%.x:\n\tsleep 0.2\n"
        )

    answer = predict(command=["make", f"-j{slots}"], budget=15)

    assert is_near(answer, 36 / slots), answer


@needs("snakemake")
def test_snakemake_is_timed_by_rule(predict, tmp_path):
    (tmp_path / "Snakefile").write_text(
        'rule gather:\n input: expand("{n}.txt", n=range(100))\n output: "all.csv"\n'
        ' run: open(output[0], "w").write("".join(open(path).read() for path in input))\n'
        'rule work:\n output: "{n}.txt"\n threads: 2\n message: "Working"\n'
        ' shell: "sleep 1; date >{output}"\n'
    )

    answer = predict(command=["snakemake", "--cores", "4"], budget=40)

    assert is_near(answer, 58), answer  # With its own time for each job.
    assert answer.iterations()["work"] == 100


def test_stages_behind_a_long_one_are_reached_on_shortened_data(script, tmp_path):
    (tmp_path / "slow").write_text(SLOW_COPY)
    (tmp_path / "slow").chmod(0o755)
    (tmp_path / "a.fq").write_text("@r\nACGT\n+\nIIII\n" * 100_000)

    answer = script("PATH=.:$PATH; slow a.fq >b.bin && slow b.bin | wc -l; sleep 0.3", budget=16)

    assert is_near(answer, 40), answer
    assert "shortened_input" in answer.codes
    assert (tmp_path / "a.fq").stat().st_size == 1_500_000


def test_a_python_stage_hands_on_a_table_of_full_length(script, tmp_path):
    (tmp_path / "first.py").write_text(
        "import time\nwith open('t.csv', 'w') as file:\n    for n in range(3000):\n"
        "        time.sleep(0.01)\n        print(n, 'x' * 400, sep=',', file=file, flush=True)\n"
    )
    (tmp_path / "second.py").write_text(
        "import time\nfor line in open('t.csv').readlines():\n    time.sleep(0.01)\n"
    )

    answer = script(f"{sys.executable} first.py && {sys.executable} second.py")

    assert is_near(answer, 60), answer


def test_a_loop_that_cannot_be_read_gives_a_bound_and_names_what_follows(script):
    answer = script("until [ -f ready ]; do env true; sleep 0.2; done\nreport --all", budget=1.5)

    assert answer.wall_s.value is None
    assert "until a condition holds" in answer.warnings[0].message
    assert "Not reached: `report --all` (job.sh:2)" in answer.warnings[0].message


def test_a_stage_that_fails_on_stand_ins_gives_a_bound(script):
    answer = script(
        "for n in $(seq 200); do sleep 0.1; echo $n >$n.id; done\n"
        "cat *.id | awk 'seen[$0]++ { exit 3 }'\ntrue"
    )

    assert answer.wall_s.value is None
    assert "stage_failed" in answer.codes


def test_a_scripts_own_failure_is_reported_with_its_line(script):
    with pytest.raises(ForerunError, match="line 2: no-such-tool"):
        script("set -e\nfor n in 1 2 3; do no-such-tool $n; done")


@needs("Rscript")
def test_r_loops_are_sampled_and_their_results_filled_in(predict, tmp_path):
    (tmp_path / "job.R").write_text(
        textwrap.dedent("""\
        x <- numeric(400); rows <- NULL; kept <- list()
        for (i in 1:400) {
          Sys.sleep(i / 8000)
          x[i] <- i; rows <- rbind(rows, data.frame(i)); kept[[length(kept) + 1]] <- i
        }
        slow <- sapply(1:200, function(n) { Sys.sleep(0.05); n })
        forked <- parallel::mclapply(1:800, function(n) Sys.sleep(0.05), mc.cores = 4)
        stopifnot(x > 0, nrow(rows) == 400, length(kept) == 400, slow > 0, length(forked) == 800)
        stopifnot(commandArgs(TRUE) == "one", "--file=job.R" %in% commandArgs())
        """)
    )

    answer = predict(command=["Rscript", "job.R", "one"], budget=12)

    assert answer.method == "r"
    assert is_near(answer, 30), answer
    assert answer.iterations()["job.R:7"] == 800


@needs("Rscript")
@pytest.mark.parametrize(
    "command", ["R CMD BATCH --no-save job.R", "R --no-save <job.R", 'Rscript -e "$(cat job.R)"']
)
def test_r_is_entered_however_it_is_started_and_periodic_work_is_counted(script, tmp_path, command):
    (tmp_path / "job.R").write_text(
        "for (i in 1:400) { Sys.sleep(0.1); if (i %% 50 == 0) Sys.sleep(1) }"
    )

    assert is_near(answer := script(command, budget=15), 48), answer


@needs("Rscript")
@pytest.mark.parametrize(
    ("text", "code"),
    [
        (
            "x <- sapply(1:400, function(n) { Sys.sleep(0.05); n })\n"
            "for (n in unique(x)) Sys.sleep(0.1)",
            "short_result",
        ),
        ("repeat Sys.sleep(0.1)", "unreadable_loop"),
    ],
)
def test_r_work_that_cannot_be_counted_gives_a_bound(predict, tmp_path, text, code):
    (tmp_path / "job.R").write_text(text)

    answer = predict(command=["Rscript", "job.R"], budget=6)

    assert answer.wall_s.value is None
    assert code in answer.codes
