"""Score `--on` on public record tables. A task's true time on one machine stands for its probe."""

import csv
import gzip
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from benchmarks.catalogue import BenchmarkError
from benchmarks.machines.scoring import case, cells
from forerun.domain.estimates import drifting, mean
from forerun.domain.forecast import Forecast
from forerun.domain.machines import CalibrationRun, Hardware, Indices, Profile

Row = dict[str, str]
TASK = ("task_name", "task_runtime", "task_int8", "res_threads", "res_powersave")
MOST_PAIRS, TASKS_A_PAIR, CALIBRATED = 300, 20, 5
LEAST_ROUNDED_S = 5  # for Nextflow's times, which are in whole seconds


def public_rows(path: Path) -> Iterator[list[str]]:
    """Over pairs of machines of different families."""
    machines, rng = _read(path), random.Random(0)
    firsts = {name: next(iter(tasks.values())) for name, tasks in machines.items()}
    profiles = {name: profile for name, row in firsts.items() if (profile := _profile(row))}
    pairs = [
        (a, b)
        for a, b in permutations(sorted(profiles), 2)
        if firsts[a]["meta_family"] != firsts[b]["meta_family"]
        and len(machines[a].keys() & machines[b].keys()) >= 2 * CALIBRATED
    ]
    if not pairs:
        raise BenchmarkError(f"{path} has no two machines with a CPU score and tasks in common.")
    cases = defaultdict(list)
    for pair in rng.sample(pairs, min(len(pairs), MOST_PAIRS)):
        ours, theirs = (machines[name] for name in pair)
        shared = sorted(ours.keys() & theirs.keys())
        rng.shuffle(shared)
        for evidence, count in (("indices alone", 0), (f"{CALIBRATED} other jobs", CALIBRATED)):
            here, there = (
                replace(
                    profiles[name], runs=tuple(_run(t, machines[name][t]) for t in shared[:count])
                )
                for name in pair
            )
            cases[evidence] += [
                case(_probe(ours[task]), here, there, float(theirs[task]["time_s"]))
                for task in shared[CALIBRATED : CALIBRATED + TASKS_A_PAIR]
            ]
    for evidence, found in cases.items():
        yield [path.parent.name, evidence, *cells(found)]


def _read(path: Path) -> dict[str, dict[str, Row]]:
    machines = defaultdict(dict)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        for row in csv.DictReader(file):
            if "task_workflow" not in row or float(row["time_s"]) >= LEAST_ROUNDED_S:
                kept = {name: cell for name, cell in row.items() if not name.startswith("task_op")}
                machines[row["environment"]][" ".join(row.get(name, "") for name in TASK)] = kept
    return machines


def _profile(row: Row) -> Profile | None:
    """By the published benchmarks for each virtual core, or else by the clock."""
    if "hw_john_blowfish_per_s" in row:
        cores = float(row["hw_vcpus"])
        indices = Indices(
            cpu=float(row["hw_john_blowfish_per_s"]) / cores,
            memory=float(row["hw_stream_triad_mb_s"]) / cores / 1000,
            io=float(row["hw_fio_seq_write_mb_s"]),
        )
    elif clock := row.get("hw_cpu_mhz") or row.get("hw_max_ghz"):
        cores, indices = 1, Indices(cpu=float(clock), memory=float(clock), io=None)
    else:
        return None
    ram_bytes = int(float(row.get("hw_ram_gib", 1)) * 2**30)
    hardware = Hardware(
        cpu="", architecture="", system="", cores=cores, host_cores=int(cores), ram_bytes=ram_bytes
    )
    return Profile(name=row["environment"], measured_at_s=0, hardware=hardware, indices=indices)


def _cores(row: Row) -> float:
    return float(row.get("meta_cpu_percent") or 100) / 100


def _run(task: str, row: Row) -> CalibrationRun:
    wall_s = float(row["time_s"])
    return CalibrationRun(task=task, wall_s=wall_s, cpu_s=wall_s * _cores(row))


def _probe(row: Row) -> Forecast:
    cores = _cores(row)
    return Forecast(
        id="",
        machine=row["environment"],
        method="runs",
        confidence="high",
        wall_s=drifting(float(row["time_s"]), under_s=0, over_s=0),
        cpu_cores=mean(cores, cores),
        peak_cpu_cores=cores,
        disk_written_bytes=int(float(row.get("meta_written_bytes") or 0)),
    )
