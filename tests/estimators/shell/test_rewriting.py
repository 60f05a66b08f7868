"""What is read from a script's text, and which jobs the shell probe takes."""

import os
import subprocess

import pytest

from forerun.domain.workload import Workload
from forerun.estimators.shell.commands import Unreadable, program_index, shell_call
from forerun.estimators.shell.estimator import has_stages
from forerun.estimators.shell.script import rewrite


def read(text):
    return rewrite(text.encode(), "job.sh", key="job.sh", path="job.sh", first_site=0)


def loop_of(text):
    return next(site for site in read(text).sites if site.is_loop)


@pytest.mark.parametrize(
    "text",
    [
        'for f in *.txt\ndo\n  tool "$f" >out &\ndone\nwait',
        "for f in *; do tool ${f:$from:$length}; done",
        "for f; do tool $f; done | sort",
        "while IFS=, read -r a b <&3; do tool $a; done 3<list",
        "i=0; while [ $i -lt 9 ]; do\n  tool $i\n  i=$((i + 1))\ndone",
        "for ((i = 0; i < 9; i++)); do time tool $i; done",
        "time { a; b; }\n. ./lib.sh\nexec c <<E\n$(d)\nE",
    ],
)
def test_a_rewritten_script_is_valid_and_keeps_its_lines(text):
    rewritten = read(text).text

    assert b"__fr_" in rewritten
    assert rewritten.count(b"\n") == text.count("\n") + 1
    assert subprocess.run(["bash", "-n"], input=rewritten).returncode == 0


@pytest.mark.parametrize("word", ["runs/$a/$b/$c", "$a.$b.$c", "$a-$b-$c.x", "${a:$n:$n}"])
def test_a_word_of_several_variables_stays_one_word(word):
    text = f'a=one b=two c=three n=1\nd={word}; env echo "$d" {word}'
    plain = subprocess.check_output(["bash", "-c", text])

    script = read(text)

    hook = b'__fr_run() { shift; "$@"; }; '
    assert subprocess.check_output([b"bash", b"-c", hook + script.text]) == plain
    assert [site.words[0] for site in script.sites] == ["env"]


def test_the_line_after_a_long_pipeline_is_a_stage_of_its_own():
    sites = read("a | b | c -l # count\nd 1 | e >f\nfor x in 1 2; do g; done").sites

    assert [site.where[-1] for site in sites] == list("1112233")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("while ! tool; do other; done", "until a condition holds"),
        ("for x in 1 2 3; do tool && break; done", "stop early"),
        ("tail -f log | while read a; do tool || break; done", "stop early"),
        ("for x in *; do tool && exit 0; done", "end the script"),
        ("while read a && read b; do tool; done", "several lines"),
        ("while read a; do read b; tool; done", "several lines"),
        ("while [ $n -lt $m ]; do m=$(tool); n=$((n + 1)); done", "until a condition holds"),
    ],
)
def test_a_loop_that_cannot_be_sampled_says_why(text, reason):
    assert reason in loop_of(text).unreadable


@pytest.mark.parametrize(
    ("text", "carries"),
    [
        ('for f in *; do tool $f; all="$all $f"; done; merge $all', True),
        ("for f in *; do n=$((n * 2)); tool $n; done", True),
        ("for f in *; do tool $prev $f; prev=$f; done", True),
        ("for f in *; do for g in *; do tool $f; n=$((n + 1)); done; done", False),
        ("for f in *; do out=$f.x; tool $f $out; done", False),
        ('for f in *; do n=$((n + 1)); echo "$n"; tool $f & pids+=($!); done', False),
    ],
)
def test_variables_that_pass_between_iterations_are_found(text, carries):
    assert loop_of(text).carries == carries


def test_a_script_that_is_no_shell_is_refused():
    with pytest.raises(Unreadable, match="could not be parsed"):
        read("a\nfor ) in")


def test_prefixes_and_shell_options_are_seen_through():
    words = "srun -n 1 --exclusive env A=1 timeout 5 bash -euo pipefail -c code name".split()  # noqa: SIM905

    call = shell_call(words[program_index(words) :], "")

    assert (call.shell, call.code) == (("bash", "-euo", "pipefail"), "code")
    assert call.arguments == ("name",)


@pytest.mark.parametrize(
    ("script", "taken"),
    [
        ("set -e; module load x; source v/bin/activate; cd a; mkdir b; srun python x.py", False),
        ("gzip <big | sha256sum", False),
        ("prepare && train", True),
        ("for f in *; do tool $f; done", True),
        ("cd build; make -j4", True),
        ("bash inner.sbatch", True),
        ("Rscript fit.R", True),
        ("R CMD BATCH --no-save fit.R", True),
        ("R --no-save <fit.R", True),
        ("R CMD INSTALL package", False),
        ("python - <<E\nwork()\nE", True),
    ],
)
def test_only_jobs_with_stages_or_tasks_are_taken(tmp_path, script, taken):
    (tmp_path / "job.sbatch").write_text(script)
    (tmp_path / "inner.sbatch").write_text("a; b")
    workload = Workload(command=("bash", "job.sbatch"), cwd=tmp_path, env=dict(os.environ))

    assert has_stages(workload, workload.command) == taken


@pytest.mark.parametrize(
    ("program", "taken"), [("sort", True), ("gzip", False), ("python3", False)]
)
def test_one_program_on_a_large_table_is_followed_to_its_end(tmp_path, program, taken):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**23)
    workload = Workload(command=(program, "big.csv"), cwd=tmp_path, env=dict(os.environ))

    assert has_stages(workload, workload.command) == taken
