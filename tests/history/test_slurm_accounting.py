import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import forerun
from forerun.domain.forecast import Shape
from forerun.domain.units import MIB

PROGRAMS = ("slurmdbd", "mariadbd", "slurmctld", "slurmd", "sacct", "munged", "ip")
STEPS = """
python=$1
hold='import time; held = b"x" * (100 << 20); time.sleep(3)'
ended() { until [ "$(sacct -nXP -j $1 -o State)" = COMPLETED ]; do sleep 0.3; done; }
first=$(sbatch --parsable -J 'zcat a | wc' -n 2 --gres=gpu:2 --mem=700M -t 7 \
    --wrap "srun $python -c '$hold'")
second=$(sbatch --parsable -J later --mem=50M --wrap 'until [ -f go ]; do sleep 0.2; done')
ended $first
$python -m forerun history import --slurm --json >first.json
touch go
ended $second
$python -m forerun history import --slurm --json >second.json
"""


@pytest.mark.slurm
def test_a_real_sacct_is_asked_for_what_is_new(tmp_path, home):
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        pytest.skip("This needs root, and Slurm with slurmdbd and MariaDB.")
    alone = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("Namespaces can't be made here.")
    cluster = ["bash", Path(__file__).with_name("slurm_accounting.sh")]

    subprocess.run(
        [*alone, *cluster, "sh", "-ec", STEPS, "sh", sys.executable],
        cwd=tmp_path,
        env=os.environ | {"HOME": str(tmp_path), "SLURM_TIME_FORMAT": "relative"},
        check=True,
        timeout=150,
    )

    first, second = (
        json.loads((tmp_path / f"{name}.json").read_text())["files"][0]
        for name in ("first", "second")
    )
    assert (first["added"], first["unfinished"], second["added"]) == (1, 1, 1)
    (run,) = forerun.History().list(name="zcat a | wc")
    assert (run.machine, run.shape) == ("hill", Shape(tasks=2, gpus=2))
    assert (run.requested_bytes, run.requested_s) == (700 * MIB, 420)
    assert 100 * MIB < run.ram_bytes < 200 * MIB < run.node_bytes < 300 * MIB


def test_a_site_that_limits_the_span_is_asked_in_parts(tmp_path, monkeypatch):
    """Root is exempt from MaxQueryTimeRange, so a script stands in for such a site's sacct."""
    (tmp_path / "sacct").write_text(
        "#!/bin/sh\n"
        'start=$(date -d "${5#*=}" +%s); end=$(date -d "${6#*=}" +%s)\n'
        "if [ $((end - start)) -gt 2600000 ]; then\n"
        '    echo "sacct: error: Too wide of a date range in query" >&2; exit 0\nfi\n'
        'echo "${7#*=}" | tr , "|"\n'
        'echo "$start|c|COMPLETED|$start|$end|00:01:00||1|1||||||| two"; echo lines\n'
    )
    (tmp_path / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    history = forerun.History()

    assert history.import_slurm().added == 4
    history.import_slurm()
    newest = history.list(1)[0]
    assert newest.at_s - int(newest.command.split()[1]) < 2 * 86400
