import csv
import json
import platform
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import forerun
from forerun.domain.forecast import CpuShare, Estimate, Evidence, Forecast, codes
from forerun.domain.machines import CalibrationRun, Card, Hardware, Indices, Profile
from forerun.domain.work_kinds import work_kinds_among
from forerun.history.profiles import Profiles, write_profile
from forerun.machines.composition import cpu_mix
from forerun.machines.cross_machine import carried
from forerun.machines.default.training import train
from forerun.machines.pace import cpu_pace, model_pace
from forerun.machines.quota import under_quota
from forerun.machines.records import from_mappings

HARDWARE = Hardware(cpu="c", architecture="a", system="s", cores=4, host_cores=4, ram_bytes=2**33)
HERE = Profile(
    name="pc", measured_at_s=0, hardware=HARDWARE, indices=Indices(cpu=9, memory=9, io=9)
)
SLOW = replace(HERE, name="pi", indices=Indices(cpu=3, memory=3, io=None))


def around(value):
    return Estimate(value=value, low=value / 1.15, high=value * 1.15)


def job(*curve, **more):
    return Forecast(
        **{"id": "f", "machine": "pc", "method": "leap", "confidence": "high", **more},
        wall_s=around(100),
        cpu_cores=around(sum(cores * share for cores, share in curve)),
        peak_cpu_cores=max(curve)[0],
        ram_bytes=around(2**30),
        evidence=Evidence(cpu_curve=tuple(CpuShare(cores=c, share=s) for c, s in curve)),
    )


def with_runs(profile, **times_s):
    runs = (CalibrationRun(task=task, wall_s=t_s, cpu_s=t_s) for task, t_s in times_s.items())
    return replace(profile, runs=tuple(runs))


def on(forecast, there, here=HERE):
    return carried(forecast, here, there, cpu_pace(here, there, "job", cpu_mix(forecast)), None)


@pytest.mark.parametrize(
    ("curve", "cpus", "wall_s"),
    [
        ([(1, 1)], 0.25, 400),
        ([(1, 1)], 2, 100),
        ([(4, 1)], 2, 200),
        ([(1, 0.5), (0, 0.5)], 0.25, 250),  # Long waits are not slowed.
        ([(0.5, 1)], 0.25, 200),  # Brief ones pass while it is throttled.
    ],
)
def test_time_under_a_quota(curve, cpus, wall_s):
    assert under_quota(job(*curve), cpus, {}).wall_s.value == pytest.approx(wall_s)


def test_measured_quotas_bend_the_curve():
    assert under_quota(job((4, 1)), 0.5, {1: 800}).wall_s.value == pytest.approx(1600)


def test_indices_give_a_wide_range_and_runs_a_narrower_one():
    by_indices = on(job((1, 1)), SLOW)
    by_runs = on(job((1, 1)), with_runs(SLOW, a=5, b=10, c=900), with_runs(HERE, a=1, b=2, c=3))

    assert (by_indices.wall_s.value, by_indices.confidence) == (pytest.approx(300), "low")
    assert by_indices.wall_s.high / by_indices.wall_s.low > 4
    assert (by_runs.wall_s.value, by_runs.confidence) == (pytest.approx(500), "medium")
    assert "3 calibration tasks" in by_runs.warnings[0].message


def test_waiting_is_not_slowed_and_fewer_cores_are():
    small = replace(SLOW, hardware=replace(HARDWARE, cores=1, ram_bytes=2**29))

    assert on(job((1, 0.5), (0, 0.5)), SLOW).wall_s.value == pytest.approx(200)
    assert on(job((2, 1)), small).wall_s.value == pytest.approx(600)
    assert "exceeds_memory" in codes(on(job((2, 1)), small))


def doing(forecast, *kinds):
    return replace(forecast, evidence=replace(forecast.evidence, work_kinds=kinds))


def with_built_in(profile, **times_s):
    usual_s = dict.fromkeys(("python", "objects", "compress", "arrays", "matrices"), 1)
    runs = with_runs(
        profile, **{f"forerun/{n}": t_s for n, t_s in (usual_s | times_s).items()}
    ).runs
    return replace(profile, runs=tuple(replace(run, built_in=True) for run in runs))


def test_each_kind_of_work_is_carried_by_its_own_ratio():
    here = with_built_in(HERE)
    board = with_built_in(SLOW, python=2, objects=2, compress=3, arrays=3, matrices=16)

    def wall(cores, *kinds):
        return on(doing(job((cores, 1)), *kinds), board, here).wall_s

    script, program = wall(1, "interpreter"), wall(1, "compiled")
    serial, threaded = (wall(cores, "blas", "interpreter", "memory") for cores in (1, 3))

    assert (script.value, program.value) == pytest.approx((200, 300))
    assert serial.value == pytest.approx(100 * (16 + 2 + 3) / 3)
    assert serial.value < threaded.value < 1600
    assert serial.low < 200 and serial.high > 1600  # It may be all of either kind.
    assert script.high / script.low < 3


def test_only_the_waits_that_writing_explains_follow_the_disk():
    card = replace(HERE, name="sd", indices=replace(HERE.indices, io=0.9))

    def wall(busy, written_mb):
        forecast = job((1, busy), (0, 1 - busy), disk_written_bytes=written_mb * 10**6)
        return on(forecast, card).wall_s

    assert wall(0.5, 0).value == pytest.approx(100)
    assert wall(0.5, 180).value == pytest.approx(80 + 20 * 10)
    assert wall(0.5, 900).value == pytest.approx(50 + 50 * 10)
    assert wall(0.5, 900).low < 100
    assert wall(1, 900).value == pytest.approx(100)  # The file cache holds that much,
    assert wall(1, 9000).value > 7000  # but not this.


@pytest.mark.parametrize(
    ("paths", "kinds"),
    [
        ([], ""),
        (
            ["/bin/sh", "/usr/bin/python3.11", "/usr/lib/libz.so.1", "/data/bin/a.csv"],
            "interpreter",
        ),
        (["/v/bin/python", "/v/site-packages/lxml/etree.so"], "compiled interpreter"),
        (["/v/bin/python", "/usr/bin/samtools"], "compiled interpreter"),
        (["/v/bin/python", "/v/site-packages/libtorch_cpu.so"], "blas interpreter memory"),
        (["/home/me/solver", "/usr/lib/libopenblas.so.0"], "blas compiled"),
    ],
)
def test_a_jobs_files_show_its_kinds_of_work(paths, kinds):
    assert " ".join(work_kinds_among(paths)) == kinds


@pytest.mark.system
def test_a_probe_records_the_kinds_of_work(measured):
    def kinds(*command):
        forerun.predict(command)
        return forerun.predict(command).evidence.work_kinds  # The history keeps them.

    nap = "import time; time.sleep(1)"
    assert kinds(sys.executable, "-c", nap) == ("interpreter",)
    assert kinds(sys.executable, "-c", f"import numpy; {nap}") == ("blas", "interpreter", "memory")
    assert kinds("timeout", "9", "sleep", "1") == ("compiled",)


def test_no_figure_is_invented_for_another_gpu():
    def with_gpu(profile, name):
        card = Card(name=name, memory_bytes=2**34, unified=False)
        return replace(profile, hardware=replace(HARDWARE, gpus=(card,)))

    training = job((1, 1), gpu_fraction=around(0.8), vram_bytes=around(2**30))
    here = with_gpu(HERE, "A")
    for there in (SLOW, with_gpu(SLOW, "B")):
        said = on(training, there, here)
        assert said.wall_s.value is None and "gpu_unknown" in codes(said)
    assert on(training, with_gpu(SLOW, "A"), here).wall_s.value == pytest.approx(140)


def test_a_model_carries_a_job_that_it_knows(rows):
    times_s = {row["environment"]: row["time_s"] for row in rows if row["task_name"] == "t4"}
    machines = replace(HERE, name="m0"), replace(HERE, name="m1")

    pace = model_pace(train(from_mappings(rows)), *machines, "t4")

    assert pace.whole and pace.ratio == pytest.approx(times_s["m1"] / times_s["m0"], rel=0.01)


@pytest.fixture
def measured(home):
    """This machine, without the seconds that measuring it takes."""
    from forerun.sandbox.backends import check_backends
    from forerun.telemetry.description import describe

    if sys.platform != "linux" or not any(status.works for status in check_backends()):
        pytest.skip("no sandbox works here")
    Profiles(home).put(replace(HERE, name=platform.node(), hardware=describe()))


def needs_limits(**limits):
    from forerun.sandbox.cgroup import JobCgroup

    with JobCgroup(**limits) as group:
        if group.unenforced:
            pytest.skip(f"no cgroup can limit {group.unenforced[0]} here")


@pytest.mark.system
def test_a_profile_travels_to_another_machine(desk, tmp_path):
    desk.call("machine", "calibrate", "--name", "nap", "-o", "p.json", "--", "sleep", "0.2")
    other = {"FORERUN_HOME": str(tmp_path / "other")}

    desk.call("machine", "add", "p.json", status=2, **other)
    desk.call("machine", "add", "p.json", "--name", "../board", **other)

    (listed,) = json.loads(desk.call("machine", "list", "--json", **other).stdout)["machines"]
    assert (listed["name"], listed["runs"][0]["task"]) == ("../board", "nap")
    assert listed["indices"] == json.loads(Path("p.json").read_text())["indices"]
    for cpu, status in (("A78", 0), ("A78", 0), ("A76", 2)):  # Boards often share a host name.
        board = listed | {"name": "ubuntu", "hardware": listed["hardware"] | {"cpu": cpu}}
        Path("p.json").write_text(json.dumps(json.loads(Path("p.json").read_text()) | board))
        desk.call("machine", "add", "p.json", status=status, **other)
    Path("p.json").write_text('{"format": "forerun-machine", "schema": 2}')
    assert "newer forerun" in desk.call("machine", "add", "p.json", status=1).stderr


@pytest.mark.timing
def test_predict_on_other_machines(desk, measured):
    for profile in (HERE, SLOW):
        write_profile(Path("p.json"), profile)
        desk.call("machine", "add", "p.json")
    busy = (sys.executable, "-c", "sum(range(30_000_000))")

    said = desk.call("predict", "--json", "--on", "pc", "--on", "pi", "--", *busy).stdout

    pc, pi = json.loads(said)["forecasts"]
    assert (pc["machine"], pi["machine"]) == ("pc", "pi")
    assert pi["evidence"]["probes"] == 0
    assert 1.3 < pi["wall_s"]["value"] / pc["wall_s"]["value"] < 3.01
    assert "machine add" in desk.call("predict", "--on", "mars", "--", *busy, status=1).stderr


@pytest.mark.timing
def test_one_probe_serves_other_quotas(measured):
    command = [sys.executable, "-c", "for _ in range(3000): sum(range(1_000_000))"]
    tenth = forerun.predict(command, cpus=0.1, budget=5)
    fifth = forerun.predict(command, cpus=0.2, budget=5)

    assert "other_quota" in codes(tenth) and tenth.evidence.cpu_curve
    assert tenth.cpu_cores.value == pytest.approx(0.1, rel=0.1)
    assert fifth.evidence.probes == 0
    assert tenth.wall_s.value / fifth.wall_s.value == pytest.approx(2, rel=0.1)


def collected():
    with open("r.csv") as file:
        return list(csv.DictReader(file))


@pytest.mark.system
def test_collect_enforces_its_levels_and_resumes(desk, measured):
    needs_limits(cpus=0.5, memory_bytes=2**26)
    code = "import time; open('out', 'w'); b'x' * 10**8\nwhile time.process_time() < 0.4: pass"
    collect = ("model", "collect", "-o", "r.csv", "--memory", "32M,1G", "--cpus")

    desk.call(*collect, "1", "--", sys.executable, "-c", code)
    again = desk.call(*collect, "25%,100%", "--", sys.executable, "-c", code)

    assert [(r["res_cpus"], r["res_memory_gib"]) for r in collected()] == [
        ("1", "1"),
        ("0.25", "1"),
    ]
    assert float(collected()[1]["time_s"]) > 1.2
    assert "stopped (memory)" in again.stderr and not Path("out").exists()


@pytest.mark.system
def test_collect_limits_the_disk(desk, measured):
    needs_limits(io_bytes_s=2**20)
    write = "dd if=/dev/zero of=out bs=256K count=8 oflag=direct"

    desk.call("model", "collect", "-o", "r.csv", "--cpus", "1", "--io", "1M", "--", *write.split())

    assert float(collected()[0]["time_s"]) > 1.2
