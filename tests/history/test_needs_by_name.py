import json
import sqlite3
import time
from contextlib import closing

import pytest

import forerun
from forerun.domain.forecast import Shape, codes
from forerun.domain.units import GIB, MIB
from forerun.history import database
from forerun.history.plans import outgrown, remember_plan

GPU = """\
JobID|JobName|State|Elapsed|AllocCPUS|TotalCPU|ReqMem|MaxRSS|AllocTRES|TRESUsageInTot
41|tune|COMPLETED|02:00:00|4|02:10:00|32G||billing=4,cpu=4,gres/gpu=2,mem=32G,node=1|
41.batch|batch|COMPLETED|02:00:00|4|02:10:00||10G||gres/gpumem=30G,gres/gpuutil=180,mem=10G
"""
MPI = """\
JobID|JobName|State|NNodes|NTasks|AllocCPUS|ReqMem|MaxRSS|Elapsed|Timelimit|TotalCPU
810|flow|COMPLETED|4||128|400G||01:00:00|02:00:00|5-06:00:00
810.batch|batch|COMPLETED|1|1|32||20M|01:00:00||00:00:01
810.0|flow|COMPLETED|4|128|128||2G|01:00:00||5-05:59:59
"""
REQUEUED = """\
JobID|JobName|State|End|Elapsed|Timelimit|AllocCPUS|TotalCPU|ReqMem|MaxRSS
900|fit|REQUEUED|2026-03-02T12:00:00|01:30:00|02:00:00|1|01:29:00|16G|
900.batch|batch|CANCELLED|2026-03-02T12:00:00|01:30:00||1|01:29:00||13G
900|fit|COMPLETED|2026-03-02T13:00:00|00:10:00|02:00:00|1|00:09:50|16G|
900.batch|batch|COMPLETED|2026-03-02T13:00:00|00:10:00||1|00:09:50||3G
"""
TRACE = "task_id,name,status,exit,realtime,peak_rss,memory\n"


@pytest.mark.parametrize(
    ("gpus", "kind"), [("gres/gpu=2", None), ("gres/gpu:a100=2,gres/gpu=2", "a100")]
)
def test_a_job_keeps_its_gpus(read, gpus, kind):
    read(GPU.replace("gres/gpu=2", gpus))
    forecast = forerun.predict(name="tune")

    assert forecast.shape == Shape(cpus_per_task=4, gpus=2, gpu_type=kind)
    assert (forecast.vram_bytes.value, forecast.gpu_fraction.value) == (30 * GIB, 0.9)


@pytest.mark.parametrize("asked", ["400G", "100Gn", "3200Mc"])
def test_a_job_keeps_its_nodes_and_tasks(read, asked):
    (run,) = read(MPI.replace("400G", asked))
    forecast = forerun.predict(name="flow")

    assert (run.requested_bytes, forecast.shape) == (400 * GIB, Shape(nodes=4, tasks=128))
    assert forecast.ram_bytes.value == 64 * GIB < 71 * GIB < forecast.ram_bytes.high < 72 * GIB


@pytest.mark.parametrize(("second_start", "held_gib"), [("10:00:00", 6), ("10:30:00", 4)])
def test_steps_that_ran_side_by_side_add_up(read, second_start, held_gib):
    read(
        "JobID|JobName|State|Start|Elapsed|MaxRSS|AllocTRES\n"
        "1|two|COMPLETED|2026-01-01T10:00:00|01:00:00||cpu=2,node=1\n"
        "1.0|a|COMPLETED|2026-01-01T10:00:00|00:30:00|4G|\n"
        f"1.1|b|COMPLETED|2026-01-01T{second_start}|00:30:00|2G|\n"
    )

    assert forerun.predict(name="two").ram_bytes.value == held_gib * GIB


def test_a_requeued_job_needs_what_all_its_attempts_did(read):
    read(REQUEUED)
    forecast = forerun.predict(name="fit")

    assert (forecast.wall_s.value, forecast.ram_bytes.value) == (6000, 13 * GIB)


def test_a_requeued_job_that_has_not_finished_is_a_lower_bound(read):
    read("".join(REQUEUED.splitlines(keepends=True)[:3]))
    wall, ram = (forecast := forerun.predict(name="fit")).wall_s, forecast.ram_bytes

    assert (wall.value, wall.low, ram.value, ram.low) == (None, 5400, None, 13 * GIB)


@pytest.mark.parametrize("state", ["CANCELLED by 7", "FAILED", "PREEMPTED"])
def test_the_limits_cover_another_job_that_was_stopped(read, state):
    read(REQUEUED.replace("900", "899", 2).replace("REQUEUED", state))
    forecast = forerun.predict(name="fit")

    assert forecast.wall_s.high >= 5400 and forecast.ram_bytes.high > 13 * GIB
    assert "known_bound" in codes(forecast)


@pytest.mark.parametrize("others", [2, 100])
def test_a_task_killed_at_its_request_needs_more_whatever_the_others_used(read, others):
    rows = [f"{n},A ({n}),COMPLETED,0,1m,1 GB,8 GB\n" for n in range(others)]
    read(TRACE + "".join(rows) + "999,A (x),FAILED,137,20s,-,8 GB\n")
    ram = forerun.predict(name="A").ram_bytes

    assert ram.high > 8 * GIB if ram.high else ram.low == 8 * GIB


def test_a_retry_that_finished_closes_the_bound(read):
    read(TRACE + "1,A (x),FAILED,137,20s,-,8 GB\n2,A (x),COMPLETED,0,1m,7 GB,16 GB\n")

    assert 8 * GIB < forerun.predict(name="A").ram_bytes.high <= 16 * GIB


def test_no_plan_follows_from_a_record_of_only_the_launcher(read):
    read("s\tmax_rss\tio_in\tio_out\tcpu_time\n5400\t30.1\t0\t0\t0.01\n", name="align.tsv")
    forecast = forerun.predict(name="align")

    assert (forecast.wall_s.value, forecast.ram_bytes, forecast.cpu_cores) == (5400, None, None)
    with pytest.raises(forerun.ForerunError, match="only a launcher"):
        forerun.plan(name="align", cpus=1)


def test_a_job_is_matched_to_its_plan_and_its_death_is_known(read, home):
    read(REQUEUED)
    forecast = forerun.predict(name="fit")
    asked = {"cpus": 1, "memory_bytes": 1234 * MIB, "time_s": 4260}
    remember_plan(home, forecast, job_name=None, script="/x/job.sh", **asked)
    soon = round(time.time()) + 9000
    entries = read(
        "JobID|JobName|State|End|Elapsed|Timelimit|AllocCPUS|ReqMem\n"
        f"1|new.sh|COMPLETED|{soon}|01:00:00|01:11:00|2|1234M\n"
        f"2|new.sh|OUT_OF_MEMORY|{soon}|00:01:00|01:11:00|1|1234M\n"
        f"3|other|COMPLETED|{soon}|01:00:00|01:11:00|1|1235M\n"
        f"4|before|COMPLETED|{soon - 90000}|01:00:00|01:11:00|1|1234M\n"
    )

    assert [entry.forecast is not None for entry in entries[-4:]] == [True, True, False, False]
    assert forerun.History().accuracy()[0].wall_bias == pytest.approx(6000 / 3600 - 1)
    assert outgrown(home, "/x/job.sh").memory_bytes == 1234 * MIB
    assert outgrown(home, "/x/other.sh").memory_bytes is None


OLD = {"id": "a", "kind": "import", "status": "finished", "machine": "slurm", "source": "sacct"}
OLD |= {"name": "train_mod+", "command": "job 7_2", "wall_s": 60.0, "ram_bytes": GIB}
OLD_DETAILS = {"features": {"all_tasks_bytes": str(4 * GIB)}}


@pytest.mark.parametrize("stored", ["file", "export"])
def test_version_1_is_migrated(read, home, stored):
    if stored == "export":
        read('{"forerun_history": 1}\n' + json.dumps(OLD | OLD_DETAILS))
    else:
        home.mkdir(exist_ok=True)
        with closing(sqlite3.connect(home / database.FILE_NAME)) as sql, sql:
            sql.executescript(";".join([*database.MIGRATIONS[0], "PRAGMA user_version = 1"]))
            insert = f"INSERT INTO entries ({', '.join(OLD)}, details) VALUES ({'?, ' * len(OLD)}?)"
            sql.execute(insert, [*OLD.values(), json.dumps(OLD_DETAILS)])
    (run,) = forerun.History().list()
    forecast = forerun.predict(name="train_mod+ (job 7)")

    assert (run.ram_bytes, run.node_bytes, run.features) == (GIB, 4 * GIB, {})
    assert forecast.ram_bytes.value == 4 * GIB and "several_tasks" in codes(forecast)


def test_an_export_keeps_the_shape(read, tmp_path):
    entries = read(GPU, MPI)
    forerun.History().export(tmp_path / "all.jsonl")
    (copy := forerun.History(tmp_path / "copy")).import_files(tmp_path / "all.jsonl")

    assert copy.list()[::-1] == entries
