import json
import re

import pytest

import forerun
from forerun.domain.forecast import Shape
from forerun.domain.units import GIB, MIB

QSTAT = """\
Job Id: 71.head.example.org
    Job_Name = flow
    resources_used.cput = 60:00:00
    resources_used.mem = 41943040kb
    resources_used.walltime = 01:00:00
    job_state = F
    mtime = Mon Mar  2 12:00:00 2026
    Resource_List.nodect = 2
    Resource_List.select = 2:ncpus=32:mpiprocs=16:ngp
\tus=1:mem=64gb
    Resource_List.walltime = 02:00:00
    Exit_status = 0

Job Id: 72.head.example.org
    Job_Name = waiting
    job_state = Q
"""
QSTAT_JSON = {
    "pbs_version": "2022.1",
    "Jobs": {
        "71.head.example.org": {
            "Job_Name": "flow",
            "resources_used": {"cput": "60:00:00", "mem": "41943040kb", "walltime": "01:00:00"},
            "job_state": "F",
            "mtime": "Mon Mar  2 12:00:00 2026",
            "Resource_List": {
                "mem": "128gb",
                "mpiprocs": 32,
                "ncpus": 64,
                "ngpus": 2,
                "nodect": 2,
                "walltime": "02:00:00",
            },
            "Exit_status": 0,
        }
    },
}
LOG = (
    "03/02/2026 10:00:00;Q;71.head.example.org;queue=workq\n"
    "03/02/2026 12:00:00;E;71.head.example.org;user=u jobname=flow end=1772452800 "
    "Resource_List.select=2:ncpus=32:mpiprocs=16:ngpus=1:mem=64gb Resource_List.walltime=02:00:00 "
    "Exit_status=0 resources_used.cput=216000 resources_used.mem=40gb "
    "resources_used.walltime=01:00:00\n"
)
REPORT = """\
Sender: LSF System <lsfadmin@n1>
Subject: Job 55[3]: <fit[1-9]> in cluster <hill> Done

Job was executed on host(s) <4*n1>, in queue <long>, as user <u> in cluster <hill> at Mon Mar  2 11:00:00 2026
                            <4*n2>
</home/u> was used as the home directory.
Started at Mon Mar  2 11:00:00 2026
Terminated at Mon Mar  2 12:00:00 2026

Your job looked like:

------------------------------------------------------------
#BSUB -gpu "num=1"
#BSUB -W 2:00
------------------------------------------------------------

Successfully completed.

Resource usage summary:

    CPU time :                                   7200.00 sec.
    Max Memory :                                 4096 MB
    Total Requested Memory :                     16384.00 MB
    Max Swap :                                   -
    Run time :                                   3600 sec.
"""  # noqa: E501
BACCT = """\
Accounting information about jobs that are:
  - submitted by users u,
------------------------------------------------------------------------------

Job <55[3]>, Job Name <fit[3]>, User <u>, Project <default>, Status <DONE>, Que
                     ue <long>, Command <./fit>
Mon Mar  2 10:59:00: Submitted from host <login>, CWD <$HOME>;
Mon Mar  2 11:00:00: Dispatched 8 Task(s) on Host(s) <4*n1> <4*n2>, Effective R
                     ES_REQ <rusage[ngpus_physical=1.00/host]>;
Mon Mar  2 12:00:00: Completed <done>.

Accounting information about this job:
     CPU_T     WAIT     TURNAROUND   STATUS     HOG_FACTOR    MEM    SWAP
   7200.00       60           3660     done         1.9672     4G      0M
"""
BJOBS = {
    "JOBID": "55",
    "JOB_NAME": "fit[3]",
    "STAT": "DONE",
    "EXEC_HOST": "4*n1:4*n2",
    "RUN_TIME": "3600 second(s)",
    "CPU_USED": "7200.0 second(s)",
    "MAX_MEM": "4 Gbytes",
    "GPU_NUM": "1",
    "FINISH_TIME": "Mar  2 12:00 L",
    "RUNTIMELIMIT": "120.0/n1",
}


@pytest.mark.parametrize("text", [QSTAT, json.dumps(QSTAT_JSON, indent=4), LOG])
def test_pbs(read, text):
    (run,) = read(text)

    assert (run.name, run.machine, run.wall_s, run.cpu_cores) == ("flow", "head", 3600, 60)
    assert run.shape == Shape(nodes=2, tasks=32, cpus_per_task=2, gpus=2)
    assert (run.ram_bytes, run.requested_bytes, run.requested_s) == (20 * GIB, 128 * GIB, 7200)
    assert len(read(QSTAT, LOG)) == 1


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("status=0", "status=-27", "out_of_memory"),
        ("status=0", "status=-29", "timeout"),
        ("walltime=02:00:00 Exit_status=0", "walltime=00:59:00 Exit_status=-11", "timeout"),
        ("status=0", "status=271", "failed"),
        (";E;", ";R;", "lower_bound"),
    ],
)
def test_how_a_pbs_job_ended(read, old, new, status):
    assert read(LOG.replace(old, new))[0].status == status


@pytest.mark.parametrize(
    "text",
    [
        "the job's output\n" * 100 + REPORT,
        BACCT,
        BACCT.replace("\n", "  \n").replace(" <", "\u00a0<"),
        json.dumps({"COMMAND": "bjobs", "RECORDS": [BJOBS, {"JOBID": "9", "ERROR": "not found"}]}),
        "|".join(BJOBS) + "\n" + "|".join(BJOBS.values()),
    ],
)
def test_lsf(read, text):
    (run,) = read(text)

    assert (run.name, run.status, run.wall_s, run.cpu_cores) == ("fit", "finished", 3600, 2)
    assert (run.shape, run.ram_bytes) == (Shape(nodes=2, tasks=8, gpus=2), 2 * GIB)
    assert run.command == "job 55[3]" and run.at_s


def test_torques_cores_are_those_that_it_placed(read):
    (run,) = read(re.sub(r"Resource_List.select=\S+", "exec_host=a/0-3,6+a/7", LOG))

    assert run.requested_cpus == 6


def test_an_lsf_job_killed_at_its_memory_limit_needs_more(read):
    read(REPORT.replace("Successfully completed.", "TERM_MEMLIMIT: job killed.\nExited."))
    ram = forerun.predict(name="fit").ram_bytes

    assert (ram.value, ram.low) == (None, 8192 * MIB)


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (QSTAT.replace("41943040kb", "lots"), "line 1: resources_used.mem 'lots' is not a size"),
        ("output\n" * 100 + REPORT.replace("4096 MB", "x"), "line 102: Max Memory 'x'"),
        (BACCT[:-60], "line 5: .* cut short"),
        ("JOBID|STAT|RUN_TIME\n1|DONE.|5\n", "line 2: stat .* is not a state"),
        ("JOBID|STAT\n1|DONE\n", "line 2: there is no run_time"),
    ],
)
def test_a_bad_record_is_named(read, bad, complaint):
    with pytest.raises(forerun.ForerunError, match=complaint):
        read(bad)
