"""Start the guest in an Rscript, and make a forecast of its trace."""

import math
import os
import shlex
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from forerun.domain.errors import ForerunError
from forerun.domain.estimates import RAM_MARGIN, Z_90, at_least, drifting, mean, safe
from forerun.domain.forecast import Evidence, Forecast, Phase
from forerun.domain.notices import Code
from forerun.estimators.probing import untrusted
from forerun.estimators.probing.confidence import Doubt, confidence, doubt, is_bounded
from forerun.estimators.r.calls import RCall
from forerun.sandbox.session import Outcome

_NOTES = {
    Code.SHORT_FILE: "The script reads files after the loop at {}, which wrote only some.",
    Code.SHORT_RESULT: "The loop at {} goes over the distinct values of a sampled loop's results.",
    Code.SHORT_CONTAINER: "A loop would build an object of over 2 GiB, which the probe left short.",
}


@dataclass
class _Trace:
    own_s: float = 0.0
    skipped_s: float = 0.0
    skipped_cpu_s: float = 0.0
    error_s: float = 0.0
    unseen_bytes: float = 0.0
    ran: int = 0
    skipped: int = 0
    loops: dict[tuple[str, int], list[float]] = field(default_factory=lambda: defaultdict(list))
    counts: dict[tuple[str, int], int] = field(default_factory=lambda: defaultdict(int))
    notes: dict[str, str] = field(default_factory=dict)  # where, by code
    unreadable: list[str] = field(default_factory=list)  # the loops that are running whole


class RGuest:
    def __init__(self, folder: Path, cwd: str, *, allowance_s: float, deadline_s: float) -> None:
        self._folder, self._cwd = folder, cwd
        self._variables = {
            "FORERUN_R_FOLDER": folder,
            "FORERUN_R_ALLOWANCE": allowance_s,
            "FORERUN_R_DEADLINE": time.time() + deadline_s - time.monotonic(),
        }
        folder.mkdir()
        if not (code := folder.parent / "r").exists():
            shutil.copytree(Path(__file__).parent, code, ignore=shutil.ignore_patterns("*py*"))

    def command(self, prefix: Sequence[str], call: RCall) -> str:
        if not (script := call.script):
            (inline := self._folder / "-e").write_bytes(os.fsencode(call.code + "\n"))
            script = str(inline)
        variables = self._variables | {"FORERUN_R_SCRIPT": script}
        guest = str(self._folder.parent / "r" / "guest.R")
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        return f"(export {exports}; {shlex.join([*prefix, *call.before, guest, *call.after])})"

    def has_started(self) -> bool:
        return self._read().own_s > 0

    def has_skipped(self) -> bool:
        trace = self._read()
        return trace.skipped > 0 or trace.skipped_s > 0

    def left_files_short(self) -> bool:
        return "writes" in self._read().notes

    def forecast(self, outcome: Outcome, started_s: float) -> Forecast:
        trace, seen = self._read(), outcome.measurement
        wall_s = max(seen.wall_s + trace.skipped_s - trace.own_s, seen.wall_s / 2)
        wall = drifting(wall_s, under_s=Z_90 * trace.error_s, over_s=Z_90 * trace.error_s)
        ram = safe(seen.ram_bytes + trace.unseen_bytes, trace.unseen_bytes, RAM_MARGIN)
        cores = max(seen.cpu_cores * seen.wall_s + trace.skipped_cpu_s - trace.own_s, 0) / wall_s
        doubts = self._doubts(trace, stopped=outcome.stopped is not None)
        phases = [
            Phase(
                where=_where(file, line),
                iterations=trace.counts[file, line],
                wall_s=sum(spent_s),
                source=untrusted.source_line(os.path.join(self._cwd, file), line),
            )
            for (file, line), spent_s in trace.loops.items()
        ]
        rest_s = max(wall_s - sum(phase.wall_s for phase in phases), 0)
        return Forecast(
            id="",
            machine="",
            method="r",
            confidence=confidence(doubts),
            wall_s=at_least(wall) if is_bounded(doubts) else wall,
            cpu_cores=mean(cores, cores),
            ram_bytes=ram,
            evidence=Evidence(
                observed_s=seen.wall_s, iterations_run=trace.ran, iterations_skipped=trace.skipped
            ),
            phases=(*phases, Phase(where="other", iterations=None, wall_s=rest_s)),
            warnings=tuple(found.notice for found in doubts),
        )

    def _doubts(self, trace: _Trace, *, stopped: bool) -> list[Doubt]:
        found = [
            doubt(code, f"{text.format(trace.notes[code])} Measure a whole run with `forerun run`.")
            for code, text in _NOTES.items()
            if code in trace.notes
        ]
        if stopped and trace.unreadable:
            message = (
                f"The loop at {trace.unreadable[0]} can't be sampled, since it runs until a "
                "condition holds. Raise --budget, or name the job's size with --knob."
            )
            found.append(doubt(Code.UNREADABLE_LOOP, message))
        return found

    def _read(self) -> _Trace:
        trace = _Trace()
        try:
            for line in untrusted.trace_lines(self._folder / "trace"):
                _take(trace, *os.fsdecode(line).rstrip("\n").split("\t"))
        except (ValueError, TypeError):
            raise ForerunError("bad_trace", "The R script wrote over the probe's trace.") from None
        return trace


def _take(trace: _Trace, kind: str, *fields: str) -> None:
    match kind, fields:
        case "own", (spent_s,):
            trace.own_s += float(spent_s)
        case "jump", _:
            wall_s, cpu_s, error_s, size_bytes, count = map(float, fields)
            trace.skipped_s += wall_s
            trace.skipped_cpu_s += cpu_s
            trace.error_s = math.hypot(trace.error_s, error_s)
            trace.unseen_bytes += size_bytes
            trace.skipped += int(count)
        case "loop", (file, line, count_text, ran, spent_s):
            trace.loops[file, int(line)].append(float(spent_s))
            trace.counts[file, int(line)] += int(float(count_text))
            trace.ran += int(float(ran))
        case "note", (code, file, line):
            trace.notes.setdefault(code, _where(file, int(line)))
        case "open", (file, line):
            trace.unreadable.append(_where(file, int(line)))
        case "shut", _:
            del trace.unreadable[-1:]


def _where(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"
