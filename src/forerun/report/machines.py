"""Machine profiles, for people and as JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.table import Table
from rich.text import Text

from forerun.cards import catalogue
from forerun.domain.machines import Card, Profile
from forerun.domain.plain import as_plain
from forerun.domain.units import format_bytes, format_duration
from forerun.report.terminal import console_for, labelled_rows, rendered
from forerun.report.text import counted, one_line


def profile_text(profile: Profile, stream: TextIO) -> str:
    table = labelled_rows()
    for label, text in _facts(profile):
        table.add_row(label, Text(one_line(text)))
    return rendered(console_for(stream), table)


def list_json(profiles: Sequence[Profile], cards: Iterable[catalogue.Card]) -> str:
    listed = {"machines": list(map(as_plain, profiles)), "cards": list(map(as_plain, cards))}
    return json.dumps({"schema": 1, **listed}, indent=2)


def list_text(profiles: Sequence[Profile], stream: TextIO) -> str:
    if not profiles:
        return "No profiles. `forerun machine show` measures this machine, and `add` takes others."
    table = Table("name", "cores", "RAM", "CPU index", "runs", "GPU", box=None, pad_edge=False)
    for profile in profiles:
        hardware = profile.hardware
        cells = (profile.name, f"{hardware.cores:g}", format_bytes(hardware.ram_bytes))
        gpu = hardware.gpus[0].name if hardware.gpus else "-"
        more = (f"{profile.indices.cpu:g}", str(len(profile.runs)), gpu)
        table.add_row(*(Text(one_line(cell)) for cell in (*cells, *more)))
    return rendered(console_for(stream), table)


def _facts(profile: Profile) -> Iterator[tuple[str, str]]:
    hardware, indices = profile.hardware, profile.indices
    clock = f", {hardware.clock_mhz:g} MHz" if hardware.clock_mhz else ""
    yield "Machine", f"{profile.name} ({hardware.system} on {hardware.architecture})"
    yield (
        "CPU",
        f"{hardware.cpu}{clock}; {hardware.cores:g} of {counted(hardware.host_cores, 'core')}",
    )
    if caches := hardware.cache_bytes.items():
        yield "Caches", ", ".join(f"{n.capitalize()} {format_bytes(size)}" for n, size in caches)
    yield "RAM", format_bytes(hardware.ram_bytes)
    yield "GPU", "; ".join(map(_card, hardware.gpus)) or "none"
    disk = "unknown" if indices.io is None else f"{indices.io:g} MB/s"
    yield "Indices", f"CPU {indices.cpu:g}, memory {indices.memory:g} GB/s, disk {disk}"
    for at, run in enumerate(profile.runs):
        yield "" if at else "Runs", f"{run.task}: {format_duration(run.wall_s)}"


def _card(card: Card) -> str:
    size = format_bytes(card.memory_bytes) if card.memory_bytes else "memory unknown"
    return f"{card.name}, {'unified memory' if card.unified else size}"
