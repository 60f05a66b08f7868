"""Cards, and a job's place on them, for people to read."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from rich.table import Table
from rich.text import Text

from forerun.domain.forecast import Forecast
from forerun.domain.units import format_bytes
from forerun.report.terminal import console_for, rendered
from forerun.report.text import one_line

if TYPE_CHECKING:
    from forerun.cards.catalogue import Card

FITS = {"yes": "fits", "tight": "may fit", "no": "does not fit", "unknown": "fits so far"}


def fit_rows(forecast: Forecast) -> Iterator[tuple[str, Text]]:
    use, detail = forecast.card, forecast.vram_detail
    if use and detail and forecast.gpus:
        each = f"each of {len(forecast.gpus)} cards" if len(forecast.gpus) > 1 else "the card"
        need, has = forecast.gpus[0].vram_bytes or 0, forecast.gpus[0].capacity_bytes or 0
        note = f"  ({format_bytes(need)} of {format_bytes(has)} on {each})"
        yield (
            "Fit",
            Text.assemble((FITS[use.fit], "bold cyan" if use.fit == "yes" else "bold red"), note),
        )
        held = ((name, size) for name, size in (detail.held_bytes or {}).items() if size)
        yield "Peak", Text(", ".join(f"{name} {format_bytes(size)}" for name, size in held))


def cards_text(cards: Iterable["Card"], stream: TextIO) -> str:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in ("card", "memory", "GB/s", "TFLOPS", "an hour", "price's source"):
        table.add_column(heading, overflow="fold", no_wrap=heading != "price's source")
    for card in cards:
        hardware = card.hardware
        table.add_row(
            card.id,
            format_bytes(hardware.memory_bytes),
            f"{card.bandwidth_gb_s:g}",
            f"{hardware.fp32_tflops:.0f}/{hardware.fp16_tflops:.0f}",
            "" if card.price is None else f"{card.price:g}",
            Text(one_line(card.price_source or "")),
        )
    return rendered(console_for(stream), table, "TFLOPS are for fp32 and for fp16.")
