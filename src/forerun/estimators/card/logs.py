"""Read the stand-in's logs. `forerun.standin.recorder` describes their lines."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from forerun.domain.errors import ForerunError
from forerun.estimators.leap.trace import SourceLine
from forerun.estimators.probing.untrusted import trace_lines
from forerun.standin.recorder import SUFFIX
from forerun.standin.timing import Kernel


class Line(msgspec.Struct):
    at_s: float
    real_s: float = 0.0
    lead_s: float = 0.0
    waits: bool = False
    joins: bool = False
    batch_s: float = 0.0
    new: list[Kernel] = []
    kernels: dict[int, int] = {}
    memory: list[int] = []
    places: dict[int, SourceLine] = {}
    holders: dict[str, list[int]] = {}
    notes: list[tuple[str, str, str, int]] = []
    totals: dict[str, float] = {}


class Note(NamedTuple):
    code: str
    detail: str
    place: SourceLine


@dataclass
class Log:
    """What one process asked of its card."""

    started_s: float  # as the guest has it, which tells the process in the guest's trace
    lines: list[Line]
    kernels: list[Kernel] = field(init=False)

    def __post_init__(self) -> None:
        self.kernels = [kernel for line in self.lines for kernel in line.new]

    @property
    def events(self) -> "chain[int]":
        return chain.from_iterable(line.memory for line in self.lines)

    @property
    def notes(self) -> list[Note]:
        found = (note for line in self.lines for note in line.notes)
        return [Note(code, detail, SourceLine(*place)) for code, detail, *place in found]  # type: ignore[arg-type]

    def total(self, name: str) -> float:
        return self.lines[-1].totals.get(name, 0.0)

    def place_of(self, request: int) -> SourceLine | None:
        before = (p for line in self.lines[::-1] for p in reversed(line.places.items()))
        return next((place for first, place in before if first <= request), None)


def read_logs(folder: Path) -> list[Log]:
    decode = msgspec.json.Decoder(Line).decode
    try:
        logs = [
            Log(float(path.stem), [decode(line) for line in trace_lines(path)])
            for path in sorted(folder.glob(f"*{SUFFIX}"))
        ]
    except ValueError:
        message = "The job wrote over the probe's trace, so nothing can be made of it."
        raise ForerunError("bad_trace", message) from None
    return [log for log in logs if log.lines]
