import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.client import ApiClient
from kubernetes.utils import parse_quantity

from forerun.domain.errors import NoFit, UsageError
from forerun.domain.plans import Plan
from forerun.schedulers.interface import SchedulerJob
from forerun.schedulers.registry import scheduler_named
from forerun.schedulers.sizing import thread_variables
from forerun.schedulers.slurm import slurm_options

MIB, GIB = 2**20, 2**30
AWKWARD = (
    "",
    "a b",
    "it's",
    '"',
    "$HOME",
    "$(id)",
    "$$",
    "`id`",
    "a\r\n#SBATCH -n9",
    "y",
    "1e3",
    "é",
)
ECHO = (sys.executable, "-ISc", "import json, sys; print(json.dumps(sys.argv[1:]))")


def plan(**fields):
    usual = {"cpus": 1.5, "memory_bytes": int(1.2 * GIB), "time_limit_s": 100, "forecast": None}
    return Plan(machine="a\nb", environment={"OMP_NUM_THREADS": "1"}, **usual | fields)


def written(plan, system, **fields):
    scheduler, job = scheduler_named(system), SchedulerJob(**fields)
    scheduler.check(job)
    return scheduler.render(plan, job)


def as_model(text, kind):
    """Through the official client's models, which drop any key that they don't know."""
    client, document = ApiClient(), yaml.safe_load(text)
    try:
        model = client.deserialize(json.dumps(document), kind, "application/json")
    except TypeError:  # Older clients take a response.
        model = client.deserialize(SimpleNamespace(data=json.dumps(document)), kind)
    assert client.sanitize_for_serialization(model) == document
    return model


def expanded(word):
    """As Kubernetes does, if every variable exists."""
    return re.sub(r"\$\$|\$\([^)]*\)", lambda found: "$" if found[0] == "$$" else "value", word)


def test_slurm_units():
    assert slurm_options(1.5, GIB // 2, 0.3) == [
        "--cpus-per-task=2",
        "--mem=512M",
        "--time=00:01:00",
    ]
    assert slurm_options(None, 3 * GIB // 2, 93784) == ["--mem=1536M", "--time=1-02:04:00"]
    assert slurm_options(None, 100 * 1024, None) == ["--mem=1M"]


def test_a_cron_job_is_valid_and_has_our_limits():
    job = {
        "system": "k8s",
        "command": AWKWARD[1:],
        "name": "Night: run",
        "image": "a/b:1",
        "schedule": "*/5 2 * * mon",
    }

    cron = as_model(written(plan(gpus=1, shared_memory_bytes=256 * MIB), **job), "V1CronJob")

    job = cron.spec.job_template.spec
    (container,), (volume,) = job.template.spec.containers, job.template.spec.volumes
    limits = container.resources.limits
    assert (cron.metadata.name, cron.spec.schedule) == ("night-run", "*/5 2 * * mon")
    assert (limits["memory"], limits["nvidia.com/gpu"]) == ("1229Mi", "1")
    assert parse_quantity(limits["cpu"]) == 1.5
    assert parse_quantity(container.resources.requests["memory"]) == 1229 * MIB
    assert (job.active_deadline_seconds, job.backoff_limit) == (None, 0)
    assert job.template.spec.active_deadline_seconds == 100 + 900
    assert (volume.empty_dir.medium, volume.empty_dir.size_limit) == ("Memory", "256Mi")
    assert tuple(map(expanded, container.command)) == AWKWARD[1:]


def test_without_an_image_kubernetes_gets_a_containers_fields():
    text = written(plan(cpus=0.07), "k8s", command=("x",))

    assert as_model(text + "\nname: x", "V1Container").resources.limits["cpu"] == "70m"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("$()'\"\\\n :#-y1é\x85\u2028"), min_size=1), st.text(min_size=1))
def test_any_words_survive_a_manifest(words, name):
    job = {"system": "k8s", "command": tuple(words), "name": name, "image": "i"}

    job = as_model(written(plan(), **job), "V1Job")

    assert list(map(expanded, job.spec.template.spec.containers[0].command)) == words
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?", job.metadata.name)


@pytest.mark.parametrize("system", ["slurm", "pbs", "lsf", "docker", "systemd"])
def test_any_words_survive_a_shell(system, tmp_path):
    for program in ("docker", "systemd-run"):
        (tmp_path / program).write_text(f'#!/bin/sh\nexec {ECHO[0]} -ISc "{ECHO[2]}" "$@"\n')
        (tmp_path / program).chmod(0o755)
    image = "i" if system == "docker" else None
    job = {
        "system": system,
        "command": (*ECHO, *AWKWARD),
        "name": "a\nb",
        "image": image,
        "cwd": "/",
    }

    text = written(plan(), **job)

    env = {"PATH": f"{tmp_path}:{os.defpath}"}
    heard = json.loads(subprocess.check_output(["sh", "-c", text], env=env))
    assert tuple(heard[-len(AWKWARD) :]) == AWKWARD
    assert "\r\n" not in text


def test_docker_flags():
    text = written(plan(gpus=2, shared_memory_bytes=256 * MIB), "docker")

    assert text.split() == [
        *("--cpus=1.5", "--memory=1229m", "--memory-swap=1229m", "--shm-size=256m", "--gpus=2"),
        "--env=OMP_NUM_THREADS=1",
    ]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_reads_our_properties(tmp_path):
    properties = re.findall(r"-p (\S+)", written(plan(), "systemd", command=("x",)))

    def complaints(*lines):
        (unit := tmp_path / "a.service").write_text("\n".join(["[Service]", *lines, ""]))
        verify = ["systemd-analyze", "verify", unit]
        return "a.service:" in subprocess.run(verify, capture_output=True, text=True).stderr

    assert properties[:2] == ["CPUQuota=150%", "MemoryMax=1229M"]
    assert not complaints("ExecStart=/bin/true", *properties)
    assert complaints("ExecStart=/bin/true", "CPUQuota=1.5")


def test_ray_takes_no_fraction_above_one():
    options = json.loads(written(plan(gpus=2, memory_bytes=2 * GIB), "ray"))

    assert (options["num_cpus"], options["num_gpus"], options["memory"]) == (2, 2, 2147483648)
    assert json.loads(written(plan(cpus=0.5), "ray"))["num_cpus"] == 0.5


@pytest.mark.parametrize("schedule", ["nightly", "0 24 * * *", "* * * *", "0 2 * * 7", "0 2 0 * *"])
def test_a_wrong_schedule_is_refused(schedule):
    with pytest.raises(UsageError, match="schedule"):
        written(plan(), "Kubernetes", image="i", schedule=schedule)


def test_threads_round_down_and_never_rise():
    assert set(thread_variables(2.9, {"MKL_NUM_THREADS": "64"}).values()) == {"2"}
    assert set(thread_variables(0.3, {}).values()) == {"1"}
    own = thread_variables(8, {"OMP_NUM_THREADS": "1"})
    assert (own["MKL_NUM_THREADS"], own["GOMAXPROCS"]) == ("1", "8")


@pytest.mark.parametrize(("version", "limit"), [(239, "-- timeout 100 job"), (252, "MaxSec=100")])
def test_an_old_systemd_gets_its_time_limit_from_timeout(tmp_path, monkeypatch, version, limit):
    (tmp_path / "systemd-run").write_text(f"#!/bin/sh\necho 'systemd {version} ({version}-1)'")
    (tmp_path / "systemd-run").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    text = written(plan(), "systemd", command=("job",))

    assert limit in text and text.count("100") == 1


def test_docker_on_a_jetson_gets_nvidias_runtime():
    forecast = SimpleNamespace(gpus=[SimpleNamespace(name="NVIDIA Jetson AGX Orin Developer Kit")])

    text = written(plan(gpus=1, forecast=forecast), "docker")

    assert "--runtime=nvidia" in text and "--gpus" not in text


@pytest.mark.parametrize(
    ("system", "lines"),
    [
        ("slurm", ["--nodes=4", "--ntasks=128", "--mem=73728M", "--gres=gpu:a100:2"]),
        ("pbs", ["select=4:ncpus=32:mpiprocs=32:ompthreads=1:mem=73728mb:ngpus=2", "'a100'"]),
        ("lsf", ["-n 128", "span[ptile=32]", "mem=73728MB/host", "num=2:gmodel=a100"]),
        ("k8s", ["completions: 4", "cpu: 32000m", 'nvidia.com/gpu: "2"', "'a100'"]),
    ],
)
def test_nodes_tasks_and_cards_are_kept(system, lines):
    wide = plan(cpus=1, memory_bytes=72 * GIB, nodes=4, tasks=128, gpus=8, gpu_type="a100")

    text = written(wide, system, name="flow", image="i" if system == "k8s" else None)

    assert [line for line in lines if line not in text] == []


@pytest.mark.parametrize("system", ["docker", "systemd", "ray"])
def test_several_nodes_are_not_squeezed_into_one(system):
    with pytest.raises(NoFit, match="4 nodes"):
        written(plan(nodes=4, tasks=4), system, name="flow")
