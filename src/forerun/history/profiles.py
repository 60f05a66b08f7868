"""The machine profiles that the user has, one JSON file each."""

import math
from pathlib import Path

import msgspec

from forerun.domain.errors import ForerunError
from forerun.domain.machines import PROFILE_FORMAT, PROFILE_VERSION, Profile
from forerun.domain.text_files import read_text
from forerun.domain.units import MIB
from forerun.history.rows import digest
from forerun.history.whole_files import write_whole

MOST_BYTES = 4 * MIB


class _Head(msgspec.Struct):
    format: str
    schema: int


class Profiles:
    def __init__(self, home: Path) -> None:
        self._folder = home / "machines"

    def every(self) -> list[Profile]:
        return sorted(map(read_profile, self._folder.glob("*.json")), key=lambda p: p.name)

    def get(self, name: str) -> Profile | None:
        return read_profile(self._path(name)) if self._path(name).exists() else None

    def put(self, profile: Profile) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_profile(self._path(profile.name), profile)

    def remove(self, name: str) -> None:
        self._path(name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{digest(name)}.json"  # A name may hold slashes.


def write_profile(path: Path, profile: Profile) -> None:
    with write_whole(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(profile)) + b"\n")


def read_profile(path: Path) -> Profile:
    try:
        text = read_text(path, MOST_BYTES)
        head = msgspec.json.decode(text, type=_Head)
        if head.format != PROFILE_FORMAT:
            raise ValueError(f"its format is not {PROFILE_FORMAT}")
        if head.schema > PROFILE_VERSION:
            raise ValueError(f"it has format {head.schema}, which needs a newer forerun")
        return _checked(msgspec.json.decode(text, type=Profile))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        message = (
            f"{path} can't be read as a machine's profile: {error}. "
            "`forerun machine show -o FILE` writes one."
        )
        raise ForerunError("bad_file", message) from None


def _checked(profile: Profile) -> Profile:
    indices, hardware = profile.indices, profile.hardware
    figures = [indices.cpu, indices.memory, hardware.cores, hardware.ram_bytes]
    figures += [1 if indices.io is None else indices.io, *(run.wall_s for run in profile.runs)]
    if not all(1e-9 < figure < 1e18 for figure in figures):
        raise ValueError("its indices, cores, RAM and run times must be above zero")
    if not profile.name.strip() or not all(0 <= run.cpu_s < math.inf for run in profile.runs):
        raise ValueError("it has no name, or a negative CPU time")
    return profile
