"""A probed batch script stops at a program that fails, and at nothing else."""

import os
import subprocess
from dataclasses import replace

import pytest

from forerun.schedulers.scripts.launch import Launcher
from forerun.schedulers.scripts.reading import read_script

BAD = "sh -c 'exit 3'"


@pytest.fixture(params=["alone", "read by another"])
def start(request, tmp_path):
    """The probe's own start-up file may read ours, and then set a DEBUG trap."""

    def call(body):
        (path := tmp_path / "job.sbatch").write_text(f"#!/bin/bash\n#SBATCH -t 60\n{body}\n")
        env = {"PATH": os.environ["PATH"]}
        job = Launcher(read_script(path), (), tmp_path, env, tmp_path / "stand-ins").job(1, None)
        if request.param != "alone":
            (other := tmp_path / "rc").write_text(
                f". {job.env['BASH_ENV']}\nset -T; trap 'case a in esac' DEBUG\n"
            )
            job = replace(job, env={**job.env, "BASH_ENV": str(other)})
        return subprocess.run(
            job.command, cwd=job.cwd, env=job.env, capture_output=True, text=True, timeout=30
        )

    (tmp_path / "step.sh").write_text(f"{BAD}\necho done\n")
    return call


@pytest.mark.parametrize("after", ["", "\necho done"])
@pytest.mark.parametrize(
    "body",
    [
        BAD,
        f"step() {{\n{BAD}\necho done\n}}\nstep",
        f"(cd . ; {BAD}; echo done)",
        f"{BAD} | gzip > out.gz",
        f"echo a |\n  {BAD} \\\n  | tee log",
        f"trap 'echo bye' EXIT\n{BAD} 2>&1 | tee log",
        f"{{ {BAD}; echo done; }} | tee log",
        f"cd . && {BAD} && echo next",
        f"for i in 1 2; do {BAD} $i & done\nwait",
        f"{BAD} &\nsleep 0.2\nwait",
        f'echo "result: $({BAD})"',
        f"result=$({BAD})",
        f"seq 2 | while read n; do {BAD}; echo $n; done",
        "bash step.sh",
        f"set -eux\n{BAD} | wc -l",
    ],
)
def test_a_program_that_fails_ends_the_script(start, body, after):
    done = start(body + after)

    assert done.returncode
    assert f"`{BAD}" in done.stderr and "failed with status 3" in done.stderr


@pytest.mark.parametrize("options", ["", "set -eu\n"])
@pytest.mark.parametrize(
    "body",
    [
        f"{BAD} || true",
        f"{BAD} | wc -l || true",
        f"{BAD} && echo yes ||\n  echo no",
        f"if {BAD} && true; then :; fi",
        f"if true &&\n  {BAD}\nthen :; fi",
        f"! {BAD}",
        f"ready() {{\n{BAD}\n}}\nif ready; then :; fi",
        f"for i in 1; do {BAD} && continue; done",
        f"version=$({BAD}) || version=none",
        f"({BAD}; true) || true",
        f"{BAD} || true &\nwait",
        f"{BAD} &\nwait $! || true\nwait",
        "bash step.sh || true",
        "[ -f absent ] && echo there\nseq 3 | sort | wc -l",
        "grep absent job.none | sort | wc -l",
        "count=$(grep -c [z]zz job.sbatch | cat)",
        "yes | head -1",
        "sleep 20 &\nkill $!\nwait",
        "exec > >(cat) 2>&1\ntrue &\nwait $!",
        "mkdir -p made && cd $_\n[[ $PWD =~ (made) ]]\ntest ${BASH_REMATCH[1]} = made || exit 5",
        "(exit 4) | true || true\ntest ${PIPESTATUS[0]} = 4 || exit 5",
        'test -d "$TMPDIR" -a -d "$SLURM_TMPDIR" || exit 5',
        "IFS=,\nwhile read -r a; do grep -q zz <<<$a && break; done < step.sh",
    ],
)
def test_a_failure_that_the_script_allows_for_passes(start, body, options):
    done = start(f"{options}{body}\necho done")

    assert (done.returncode, done.stdout[-5:]) == (0, "done\n"), done.stderr
