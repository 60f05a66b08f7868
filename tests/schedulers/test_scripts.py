import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.domain.errors import BadFile, UsageError
from forerun.domain.forecast import Shape
from forerun.domain.plans import Plan, Resources
from forerun.schedulers.interface import SchedulerJob
from forerun.schedulers.registry import scheduler_named
from forerun.schedulers.scripts.lsf import LsfScript
from forerun.schedulers.scripts.partitions import NodeKind, Partition
from forerun.schedulers.scripts.pbs import PbsScript
from forerun.schedulers.scripts.reading import read_script
from forerun.schedulers.scripts.slurm import SlurmScript

MIB, GIB = 2**20, 2**30
NEW = Resources(cpus=2, memory_bytes=900 * MIB, time_s=25 * 60)


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.delenv("LSF_ENVDIR", raising=False)

    def read(head, body="./work\n", system=None):
        (tmp_path / "job").write_bytes(os.fsencode(f"#!/bin/bash\n{head}\n{body}"))
        return read_script(tmp_path / "job", system)

    return read


@pytest.mark.parametrize(
    ("head", "cpus", "gib", "minutes"),
    [
        ("#SBATCH -c8 --mem=16G -t 90", 8, 16, 90),
        ("#SBATCH --cpus-per-task 4\n#SBATCH --mem-per-cpu=2gb\n#SBATCH -t 1-12", 4, 8, 2160),
        ("#SBATCH --time='1-0:30' # --time=5\n##SBATCH -c 9\n#SBATCH --mem 2048", 1, 2, 1470),
        ("#SBATCH --time=30:00 --time=2:00:00 --mem=0", 1, None, 120),
        ("#SBATCH --cpus-per-t=3 --time=UNLIMITED --site-option --mem-per-gpu=4G -G2", 3, 8, None),
        ("#SBATCH -N2 --ntasks-per-node=4 --mem-per-cpu=1G", 1, 4, None),
        ("#PBS -l select=1:ncpus=8:mem=16gb\n #PBS -V -l walltime=1:30:00", 8, 16, 90),
        ("#PBS -l nodes=1:ppn=4,pmem=2gb,\\\nwalltime=600", 4, 8, 10),
        ("#PBS -lselect=2:ncpus=8:mpiprocs=4:mem=1gw", 2, 8, None),
        ('#BSUB -n 8 -W 1:30\n#BSUB -R "span[hosts=1] rusage[mem=16GB]"', 8, 16, 90),
        ("#BSUB -n4 -W 30/model -R 'rusage[tmp=5:mem=2G/task]'", 4, 8, 30),
        ("#BSUB -M 2048 -N", 1, 2, None),
    ],
)
def test_amounts_are_read_and_written_back(script, head, cpus, gib, minutes):
    found = script(head)

    assert found.asked == Resources(
        cpus=cpus, memory_bytes=gib and gib * GIB, time_s=minutes and minutes * 60
    )
    assert found.rewritten(found.asked) == found.text


@pytest.mark.parametrize(
    ("head", "rewritten"),
    [
        (
            '#SBATCH\t-c8 -A lab  --mem="16G" # caf\udce9\n\n#SBATCH -t 1-0 -p long',
            '#SBATCH\t-c2 -A lab  --mem="900M" # caf\udce9\n\n#SBATCH -t 00:25:00 -p long',
        ),
        (
            "#SBATCH --mem-per-cpu=4G\n#SBATCH -c 16\n# notes",
            "#SBATCH --mem-per-cpu=450M\n#SBATCH -c 2\n#SBATCH --time=00:25:00\n# notes",
        ),
        (
            "#SBATCH --gres=gpu:a100:1 --cpus-per-gpu=8 --mem-per-gpu=64G -t5",
            "#SBATCH --gres=gpu:a100:1 --cpus-per-gpu=2 --mem-per-gpu=900M -t00:25:00",
        ),
        (
            "#PBS -l select=1:ngpus=1:ncpus=8\n#PBS -l walltime=9:00:00,place=free",
            "#PBS -l select=1:ngpus=1:ncpus=2:mem=900mb\n#PBS -l walltime=00:25:00,place=free",
        ),
        (
            "#PBS -l nodes=1:ppn=8:fast,pmem=2gb",
            "#PBS -l nodes=1:ppn=2:fast,pmem=450mb\n#PBS -l walltime=00:25:00",
        ),
        (
            "#BSUB -n 8 -M 64 -R 'select[mem>64] rusage[mem=64] span[ptile=8]'\n#BSUB -W 600",
            "#BSUB -n 2 -M 900MB -R 'select[mem>900MB] rusage[mem=900MB] span[ptile=2]'\n"
            "#BSUB -W 0:25",
        ),
    ],
)
def test_only_cores_memory_and_time_change(script, head, rewritten):
    body = "cat <<END\n#SBATCH --mem=1G\nEND" if "#SBATCH" in head else "./work"

    assert script(head, body).rewritten(NEW) == f"#!/bin/bash\n{rewritten}\n{body}"


@pytest.mark.parametrize(
    ("head", "shape"),
    [
        ("#SBATCH -N 4 -n 128 --gres=tmp:9,gpu:a100:2", (4, 128, 1, 8, "a100")),
        ("#SBATCH -n 6 --tasks-per-node=2 -c 3 --gpus-per-task=1", (3, 6, 3, 6, None)),
        ("#SBATCH --nodes=-4 --gres=gpu", (1, 1, 1, 1, None)),
        ("#PBS -l select=2:ncpus=8:mpiprocs=4:ngpus=2", (2, 8, 2, 4, None)),
        ("#BSUB -n 16 -R span[ptile=8] -gpu num=2:gmodel=V100", (2, 16, 1, 4, "V100")),
    ],
)
def test_the_shape_is_read(script, head, shape):
    assert tuple(vars(script(head).shape).values()) == shape


@pytest.mark.parametrize(
    "head", ["#SBATCH -a 1,5-15:5%2", "#PBS -t 1,5-15:5", '#BSUB -J "fit[1,5-15:5]%2"']
)
def test_an_array_is_read(script, head):
    assert script(head).array == [1, 5, 10, 15]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("#SBATCH --mem=1.5G", "whole units"),
        ("#SBATCH --time=2h", "not a time"),
        ("#SBATCH -c $CORES", "not expanded"),
        ("#SBATCH \u2013-mem=4G", "not an option"),
        ("#SBATCH --mem = 4G", "not an option"),
        ("#SBATCH --job-name='x", "not closed"),
        ("#SBATCH --mem", "no value"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "only one"),
        ("#SBATCH --array=9-1", "array's tasks"),
        ("#SBATCH --array=1-999999999", "at most"),
        ("#SBATCH hetjob", "heterogeneous"),
        ("#PBS -l walltime=1h", "not a time"),
        ("#PBS -l select=1:ncpus=1+2:ncpus=8", "several kinds"),
        ("#BSUB -W 1:30:00", "not a time"),
    ],
)
def test_an_unreadable_directive_is_shown_with_its_line(script, line, cause):
    with pytest.raises(BadFile, match=f"line 3: .*{cause}") as caught:
        script(f"# about\n{line}")

    assert line in caught.value.message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"#!/bin/sh\r\nx\r\n", "dos2unix"),
        ("#!/bin/sh".encode("utf-16"), "UTF-8"),
        (b"#!/bin/sh\n#$ -l h_rt=1\n", "Slurm, PBS and LSF"),
    ],
)
def test_a_file_that_no_scheduler_of_ours_runs_is_refused(tmp_path, data, cause):
    (tmp_path / "job").write_bytes(data)

    with pytest.raises(BadFile, match=cause):
        read_script(tmp_path / "job")


def test_the_directives_name_the_scheduler(script):
    assert script("#PBS -N a\n#SBATCH -J b", system="pbs").name == "a"
    assert "#BSUB -W 0:25\n" in script("", system="lsf").rewritten(NEW)
    assert script("#SBATCH -c2", "cd /\n#SBATCH -c4\n").ignored_lines == [4]
    with pytest.raises(UsageError, match="a script for slurm"):
        script("#SBATCH -c2", system="k8s")


def test_lsf_reads_a_bare_number_in_the_sites_unit(script, tmp_path, monkeypatch):
    (tmp_path / "lsf.conf").write_text("LSF_UNIT_FOR_LIMITS=GB\n")
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))

    assert script("#BSUB -M 64").asked.memory_bytes == 64 * GIB


@pytest.mark.parametrize("system", ["slurm", "pbs", "lsf"])
def test_our_own_scripts_read_back(script, system):
    shape = {"nodes": 2, "tasks": 8, "gpus": 4}
    plan = Plan(machine="m", cpus=1, memory_bytes=GIB, time_limit_s=600, forecast=None, **shape)

    found = script(scheduler_named(system).render(plan, SchedulerJob(command=("x",))))

    assert found.shape == Shape(**shape)
    assert found.asked == Resources(cpus=1, memory_bytes=GIB, time_s=600)


PIECES = [
    *(" -c", " -n", " -N", " --mem", " --mem-per-cpu", " -t", " --gres=gpu", " -G", " -a", " -W"),
    *(
        " -l ",
        "select",
        "nodes",
        "ncpus",
        "ppn",
        "mem",
        "walltime",
        " -R ",
        "rusage[",
        " -M",
        " -J",
    ),
    *("0", "2", "4G", "=", ":", ",", "-", " ", "'", "\\", "#", "]", "[", "/task", "\n#X"),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from([SlurmScript, PbsScript, LsfScript]), st.lists(st.sampled_from(PIECES)))
def test_any_directive_is_refused_or_survives_a_rewrite(kind, pieces):
    text = f"#!/bin/sh\n#X{''.join(pieces)}\n\nwork".replace("#X", kind.prefix)
    try:
        found = kind("job", text)
    except BadFile:
        return

    again = kind("job", found.rewritten(Resources(memory_bytes=960 * MIB, time_s=1500)))

    assert found.rewritten(found.asked) == text
    assert again.asked.time_s == 1500
    assert 960 * MIB <= again.asked.memory_bytes < 2000 * MIB
    assert again.shape == found.shape


def test_a_partition_names_each_limit_that_a_request_is_beyond():
    most = dict.fromkeys(("most_nodes", "most_node_cpus", "most_node_bytes"), float("inf"))
    kinds = (
        NodeKind(cpus=8, memory_bytes=GIB, gpus=1),
        NodeKind(cpus=8, memory_bytes=9 * GIB, gpus=0),
    )
    short = Partition(name="s", is_default=True, is_up=True, most_time_s=600, kinds=kinds, **most)
    wanted = Resources(cpus=2, memory_bytes=2 * GIB, time_s=900)

    assert list(short.objections(Shape(), wanted)) == ["10 min"]
    assert list(short.objections(Shape(gpus=1), wanted)) == ["10 min", "1 GiB a node"]
