"""The keys by which a job is found again."""

import os
import platform
import re
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

from forerun.domain.secrets import Scrubber
from forerun.domain.units import GIB
from forerun.domain.workload import Limits, Workload
from forerun.history.rows import digest
from forerun.telemetry.kernel_files import read_text
from forerun.telemetry.machine import capacity

_NUMBER = re.compile(r"([^=\s]+=)?([0-9][0-9_]{0,17}(?:\.[0-9]{0,17})?(?:e[+-]?[0-9]{1,2})?)")


@dataclass(frozen=True)
class Argument:
    """A number in a command, and the name that goes with it, if any."""

    name: str
    value: float


@dataclass(frozen=True, kw_only=True)
class Identity:
    """`job` stands for one command in one folder on one `host`, with one share of its cores and
    GPUs. Its `family` is the same with any numbers in the command."""

    machine: str
    host: str
    job: str
    family: str
    words: tuple[str, ...]  # without secrets
    scrubber: Scrubber


def identify(workload: Workload, limits: Limits) -> Identity:
    command = workload.at(workload.knobs).command
    scrubber = Scrubber(command, workload.env)
    words = scrubber.words()
    # Commands may differ only in a masked word. A 16-bit hash separates them and can't be reversed.
    hidden = ascii([a for a, b in zip(command, words, strict=True) if a != b]).encode()
    host = digest(platform.node(), *hardware())
    place = (host, os.path.realpath(workload.cwd), program(workload), limits.cpus, limits.gpus)
    shared = (*place, str(workload.stdin or ""), zlib.crc32(hidden) & 0xFFFF)
    numbers = arguments(words, workload.cwd)
    outline = [w.rpartition("=")[0] + "#" if at in numbers else w for at, w in enumerate(words)]
    return Identity(
        machine=platform.node(),
        host=host,
        job=digest(*shared, words),
        family=digest(*shared, outline),
        words=words,
        scrubber=scrubber,
    )


def hardware() -> tuple[str, float, int, list[str]]:
    """The processor, the cores and GiB that we may use, and the NVIDIA GPUs."""
    model = re.search(r"^(?:model name|CPU part)\s*: (.+)", read_text("/proc/cpuinfo"), re.M)
    cards = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    gpus = [read_text(card).partition("\n")[0].removeprefix("Model:").strip() for card in cards]
    ours = capacity()
    return (
        model[1] if model else platform.machine(),
        ours.cores,
        round(ours.memory_bytes / GIB),
        gpus,
    )


def program(workload: Workload) -> str | None:
    """Links are not followed, as that would leave a virtual environment."""
    name = workload.command[0] if workload.command else ""
    if "/" in name:
        return os.path.normpath(workload.cwd / name)
    found = shutil.which(name, path=workload.env.get("PATH"))
    return found and os.path.normpath(workload.cwd / found)


def arguments(words: tuple[str, ...], cwd: Path) -> dict[int, Argument]:
    """By their place in the command. A number that names a file is left out."""
    found = {}
    for at, word in enumerate(words):
        if at and (number := _NUMBER.fullmatch(word)) and not os.path.exists(cwd / number[2]):
            flag = number[1] or (words[at - 1] if words[at - 1].startswith("-") else "")
            name = flag.strip("-=").replace("-", "_").rpartition(".")[2].lower()
            found[at] = Argument(name, float(number[2].replace("_", "")))
    return found
