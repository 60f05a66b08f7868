"""How an iteration's cost follows the size of its item. Pure arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .costs import Span
from .fitting import Fit, regress

SIZE_EXPLAINS = 0.5  # a size counts if it leaves at most this share of the variance


class ItemSizes(NamedTuple):
    """Mean sizes of a loop's items, by several measures."""

    ran: Sequence[tuple[int, list[float]]]  # by the start of each span
    skipped: list[float]


def size_law(spans: Sequence[Span], sizes: ItemSizes | None) -> tuple[Fit, list[int]] | None:
    """An item's cost by the measures of its size that explain it, if any do."""
    rows = dict(sizes.ran if sizes else ())
    known = [span for span in spans if span.start and span.start in rows]
    if len(known) < 5:
        return None

    def fit(measures: list[int]) -> Fit:
        columns = [[rows[span.start][n] for span in known] for n in measures]
        return regress(columns, [s.cost / s.size for s in known], [s.size for s in known])

    best, chosen, count = fit([]), list[int](), len(rows[known[0].start])
    for _ in range(min(len(known) // 4, 3)):
        fits = [(fit([*chosen, n]), n) for n in range(count) if n not in chosen]
        fits = [
            (x, n)
            for x, n in fits
            if min(x.slopes) > 0 and x.variance < SIZE_EXPLAINS * best.variance
        ]
        if fits:  # The second half of the measures are squares, which must earn their place.
            best, n = min(
                fits, key=lambda pair: pair[0].variance * (1 + 2 * (2 * pair[1] >= count))
            )
            chosen.append(n)
    return (best, chosen) if chosen else None


def levelled(spans: Sequence[Span], sizes: ItemSizes | None) -> list[Span]:
    """The spans as they would be with items of the skipped ones' mean size."""
    if sizes is None or (law := size_law(spans, sizes)) is None:
        return list(spans)
    (fit, measures), rows = law, dict(sizes.ran)

    def cost(row: list[float]) -> float:
        return fit.at([row[n] for n in measures])

    wanted = cost(sizes.skipped)
    return [
        s._replace(cost=max(s.cost + s.size * (wanted - cost(rows.get(s.start, sizes.skipped))), 0))
        for s in spans
    ]
