"""The lists that forerun works out, against what the real programs run."""

import shutil
import subprocess

import pytest

from forerun.estimators.shell.launchers import make, parallel, snakemake, xargs

LINES = "a b\n  'c d' e\\ f\n\ng\n"


@pytest.mark.parametrize(
    "options", [["-n2"], ["-L", "1"], ["-I", "{}"], ["-i"], ["-d", "\\n", "--max-args=3"], []]
)
def test_xargs_is_read_as_it_reads(options):
    command = ["sh", "-c", 'printf "<%s>" "$@"; echo', "sh", "x{}"]
    real = subprocess.check_output(["xargs", *options, *command], input=LINES, text=True)

    tasks = xargs.tasks_of(LINES, *xargs._options([*options, *command]))

    assert ["".join(f"<{word}>" for word in task.words[4:]) for task in tasks] == real.splitlines()


@pytest.mark.skipif(not shutil.which("parallel"), reason="GNU parallel is not installed")
@pytest.mark.system
@pytest.mark.parametrize("template", ["echo", "echo {1/.} {1//} {2} {#}", "echo {1.}-{1/}"])
def test_parallels_marks_are_filled_as_it_fills_them(template, tmp_path):
    row = ("my dir/a.tar.gz", "it's")
    words = ["parallel", "--will-cite", template, ":::", row[0], ":::", row[1]]

    ours = subprocess.check_output(["sh", "-c", parallel.fill(template, row, 1)])

    assert ours == subprocess.check_output(words, env={"HOME": tmp_path, "PATH": "/usr/bin:/bin"})


def test_makes_graph_goes_through_targets_with_no_recipe():
    recipes = (
        "Makefile:5: update target 'a.o' due to: a.c\ncc -c a.c \\\n -o a.o\n"
        "<builtin>: update target 'b.o' due to: b.c\ncc -c b.c\n"
        "Makefile:2: target 'app' does not exist\ncc -o app a.o b.o\n"
    )
    database = "\n# Files\napp: objects | b.o\nobjects: a.o\na.o: a.c\nb.o: b.c\nb.o: X = 1\n"

    tasks = list(make.tasks_of(recipes, database, "/w", ["sh"]))

    assert [(task.rule, task.needs) for task in tasks] == [
        ("%.o by cc", ()),
        ("%.o by cc", ()),
        ("% by cc", (0, 1)),
    ]


@pytest.mark.parametrize("lead", ["Shell command: ", "\n"])
def test_snakemakes_jobs_are_read_with_or_without_a_label_on_the_command(lead):
    text = (
        "[Mon Jan  5 10:00:00 2026]\nrule cut:\n    input: in/a.txt\n    output: cut/a.txt\n"
        f"    wildcards: s=a\n    threads: 4\n{lead}cut -f1 in/a.txt > cut/a.txt\n\n"
        "[Mon Jan  5 10:00:00 2026]\nlocalrule sum:\n    input: cut/a.txt\n    output: sum.txt\n\n"
        "Job stats:\n"
    )

    cut, total = snakemake.tasks_of(text, "/w", (["snakemake"], ["-c", "4", "all"]), direct=True)

    assert (cut.threads, cut.words[-1].splitlines()[-1]) == (4, "cut -f1 in/a.txt > cut/a.txt")
    assert (total.needs, total.words[:4]) == ((0,), ("snakemake", "sum.txt", "-c", "4"))
