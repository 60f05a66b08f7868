"""The list of jobs, read from JSON. README.md describes the fields."""

import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path

BUNDLED = Path(__file__).with_name("catalogue.json")


class BenchmarkError(Exception):
    """The benchmark can't go on; the message says why."""


@dataclass(frozen=True, kw_only=True)
class Phase:
    name: str
    where: str  # "file.py:LINE", as a forecast names it
    ends: str  # a pattern: the time that leads up to each matching log line is this phase's


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    folder: Path
    cwd: str  # where in the folder the command starts
    command: str
    sizes: dict[str, str]  # the arguments for "full", "tenth", "longer" and so on
    started: str | None  # a pattern for the log line that ends start-up
    phases: tuple[Phase, ...]
    stops_early: bool
    quick: bool
    prepare: str | None = None  # a command that makes the job's input
    inputs: dict[str, Path] = field(default_factory=dict)  # ready files, by their place in `cwd`
    stdin: str | None = None  # a file in `cwd`
    knobs: dict[str, int] = field(default_factory=dict)
    options: str = ""  # for `forerun predict`
    smaller: str = ""  # its arguments for the long size, with knobs
    methods: dict[str, str] = field(default_factory=dict)  # flags to go with those, by name

    def argv(self, size: str) -> list[str]:
        command = self.command.format_map(self.knobs) if self.knobs else self.command
        return shlex.split(f"{command} {self.sizes[size]}")

    def predict_arguments(self, size: str) -> list[str]:
        knobs = [f"--knob={name}={value}" for name, value in self.knobs.items()]
        return [*knobs, *shlex.split(f"{self.options} -- {self.command} {self.sizes[size]}")]


def locate(folder: Path, file: str, snippet: str) -> str:
    lines = (folder / file).read_text().splitlines()
    numbers = [number for number, line in enumerate(lines, 1) if snippet in line]
    if len(numbers) != 1:
        raise BenchmarkError(
            f"{snippet!r} must be on one line of {folder / file}, but is on {len(numbers)}."
        )
    return f"{file}:{numbers[0]}"


def load(path: Path) -> list[Job]:
    try:
        return [_job(entry, path.resolve().parent) for entry in json.loads(path.read_text())]
    except KeyError as error:
        raise BenchmarkError(f"An entry in {path} lacks {error}.") from error
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"Can't read the catalogue {path}: {error}") from error


def _job(entry: dict, root: Path) -> Job:
    folder, cwd = root / entry["folder"], entry.get("cwd", ".")
    return Job(
        name=entry["name"],
        folder=folder,
        cwd=cwd,
        command=entry["command"],
        sizes={"full": "", **entry.get("sizes", {})},
        started=entry.get("started"),
        phases=tuple(
            Phase(name=p["name"], where=locate(folder / cwd, p["file"], p["loop"]), ends=p["ends"])
            for p in entry.get("phases", ())
        ),
        stops_early=entry.get("stops_early", False),
        quick=entry.get("quick", False),
        prepare=entry.get("prepare"),
        knobs=entry.get("knobs", {}),
        options=entry.get("options", ""),
        smaller=entry.get("smaller", ""),
        methods=entry.get("methods", {}),
    )
