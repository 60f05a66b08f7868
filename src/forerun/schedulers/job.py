"""What a scheduler is told besides the allocation."""

import os
import re
import shlex
from dataclasses import dataclass

from forerun.domain.errors import UsageError
from forerun.domain.plans import System

_IMAGE = re.compile(r"[A-Za-z0-9\[][\w.:/@\[\]+-]{0,511}", re.ASCII)
_MACROS = ("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DAYS = "sun|mon|tue|wed|thu|fri|sat"
_FIELDS = ((0, 59, "0"), (0, 23, "0"), (1, 31, "1"), (1, 12, _MONTHS), (0, 6, _DAYS))


@dataclass(frozen=True, kw_only=True)
class SchedulerJob:
    """`command` is empty for a job that is known only by its name."""

    system: System | None
    command: tuple[str, ...] = ()
    cwd: str | None = None
    stdin: str | None = None
    name: str | None = None
    image: str | None = None
    schedule: str | None = None

    def __post_init__(self) -> None:
        if self.image is not None and self.system not in ("k8s", "docker"):
            raise UsageError("--image applies only with --for k8s or --for docker.")
        if self.image is not None and not _IMAGE.fullmatch(self.image):
            raise UsageError(f"image: {self.image!r} is not a name such as python:3.12.")
        if self.schedule is not None and (self.system != "k8s" or not self.image):
            raise UsageError("--schedule makes a CronJob, which needs --for k8s and --image.")
        if self.schedule is not None and not _is_schedule(self.schedule):
            raise UsageError(
                f"schedule: {self.schedule!r} is not minute (0-59), hour (0-23), day (1-31), month "
                "(1-12) and weekday (0-6). Write it like '0 2 * * *' or @daily."
            )

    @property
    def title(self) -> str:
        script = (word for word in self.command[:3] if re.fullmatch(r"[^-\s]\S*\.(py|sh|R)", word))
        return self.name or os.path.basename(next(script, self.command[0]))

    @property
    def shell_line(self) -> str:
        line = shlex.join(self.command) + (f" < {shlex.quote(self.stdin)}" if self.stdin else "")
        return line.replace("\r\n", "\r''\n")  # sbatch refuses a script with DOS line ends.


def comment(machine: str) -> str:
    return f"# Planned by forerun for the speed of {machine!r}."


def _is_schedule(schedule: str) -> bool:
    fields = schedule.lower().split()
    return schedule in _MACROS or (len(fields) == 5 and all(map(_is_field, fields, _FIELDS)))


def _is_field(field: str, rule: tuple[int, int, str]) -> bool:
    least, most, names = rule
    value = f"(?:[0-9]{{1,2}}|{names})"
    part = rf"(?:[*?]|{value}(?:-{value})?)(?:/[1-9][0-9]?)?"
    numbers = re.findall(r"(?<![/0-9])[0-9]+", field)
    return bool(re.fullmatch(f"{part}(?:,{part})*", field)) and all(
        least <= int(number) <= most for number in numbers
    )
