"""The history's real runs and the machines' calibration runs, as records to train on."""

from collections.abc import Iterator
from pathlib import Path

from forerun.domain.errors import ForerunError
from forerun.domain.history import Entry
from forerun.domain.machines import Profile
from forerun.domain.units import GIB
from forerun.history.interface import Selection
from forerun.history.profiles import Profiles
from forerun.history.store import Store
from forerun.machines.profile_rows import hardware_cells, run_rows
from forerun.machines.reading import value_of
from forerun.machines.records import FAMILY, MACHINE, PREFIXES, TIME, Records, Value, from_mappings


def history_records(home: Path) -> Records:
    profiles = {profile.name: profile for profile in Profiles(home).every()}
    with Store(home) as store:
        rows = [*_rows(store, profiles)]
    rows += [row for profile in profiles.values() for row in run_rows(profile)]
    if not rows:
        message = "The history has no real runs. `forerun run` and `history import` add them."
        raise ForerunError("too_few_runs", message)
    return from_mappings(rows)


def _rows(store: Store, profiles: dict[str, Profile]) -> Iterator[dict[str, Value]]:
    hardware = {name: hardware_cells(profile) for name, profile in profiles.items()}
    for kind in ("run", "import"):
        for entry in store.every(Selection(kind=kind)):
            if entry.status == "finished" and entry.wall_s:
                yield hardware.get(entry.machine, {}) | _row(entry)


def _row(entry: Entry) -> dict[str, Value]:
    row: dict[str, Value] = {MACHINE: entry.machine, TIME: entry.wall_s}
    if entry.source == "records":
        kept = (name for name in entry.features if name.startswith((*PREFIXES, FAMILY)))
        return row | {name: value_of(entry.features[name]) for name in kept}
    return row | {
        "task_name": entry.name or entry.command,
        "res_cpus": entry.requested_cpus and float(entry.requested_cpus),
        "res_memory_gib": entry.requested_bytes and entry.requested_bytes / GIB,
    }
