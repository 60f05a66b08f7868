"""The largest batch that fits each card, in few probes. Only a size that was tried is an answer."""

import re
from collections.abc import Callable, Sequence

from forerun.cards.catalogue import Card
from forerun.domain.forecast import Forecast
from forerun.domain.workload import Workload
from forerun.estimators.card.memory import safe_bytes

MOST_PROBES_A_CARD = 4
NEAR = 1.08  # A size this near the best is not worth a probe.
MOST_GROWTH = 32
_BATCH = re.compile(r"batch|^(m?bs|bsz|b)$", re.IGNORECASE)
Tried = dict[int, Forecast]


def batch_knob(workload: Workload) -> str | None:
    whole = (name for name, value in workload.knobs.items() if isinstance(value, int))
    return next((name for name in whole if _BATCH.search(name)), None)


def largest_batches(
    cards: Sequence[Card],
    size: int,
    forecasts: Sequence[Forecast],
    at: Callable[[int, Sequence[Card]], list[Forecast] | None],
) -> dict[str, int]:
    """`at` probes another size, or gives None where it can't. A 0 means that not even 1 fits."""
    tried = {card.id: {size: forecast} for card, forecast in zip(cards, forecasts, strict=True)}
    for card in cards:
        # Those of its generation share a probe, and its result helps their searches.
        alike = [other for other in cards if (other.capability >= 8) == (card.capability >= 8)]
        for _ in range(MOST_PROBES_A_CARD):
            if not (guess := _next_size(tried[card.id])) or not (found := at(guess, alike)):
                break
            for forecast in found:
                tried[forecast.machine][guess] = forecast
    return {name: _best(sizes) for name, sizes in tried.items() if _best(sizes) or 1 in sizes}


def _best(tried: Tried) -> int:
    return max((size for size, x in tried.items() if x.card and x.card.fit == "yes"), default=0)


def _fullness(forecast: Forecast) -> float:
    """1 where the job just fits with its margin."""
    detail, capacity_bytes = forecast.vram_detail, forecast.gpus[0].capacity_bytes
    assert detail and detail.floor_bytes and capacity_bytes
    # Under pressure the allocator gives up about half of what it holds in reserve.
    held_bytes = (detail.allocated_bytes + detail.reserved_bytes) / 2
    context_bytes = detail.floor_bytes - detail.allocated_bytes
    return safe_bytes(held_bytes, context_bytes) / capacity_bytes


def _next_size(tried: Tried) -> int | None:
    if any(not x.card or x.card.fit == "unknown" for x in tried.values()):
        return None
    best = _best(tried)
    too_many = min((size for size in tried if size > best), default=None)
    full = {size: _fullness(forecast) for size, forecast in tried.items()}
    near, *others = sorted(full, key=lambda size: abs(full[size] - 1))
    other = others[0] if others else 0
    slope = (full[near] - full.get(other, 0)) / (near - other)
    if slope <= 0 and best:  # The batch has outgrown the data.
        return None
    guess = near + (0.99 - full[near]) / slope if slope > 0 else 1
    if not others and best:  # One point hides the weights, so this guess is too small to stop on.
        guess = max(guess, 1.5 * best, best + 1)
    guess = min(guess, MOST_GROWTH * max(best, near), too_many / NEAR if too_many else guess)
    size = int(guess) // 8 * 8 if guess >= 128 else max(int(guess), 1)
    return size if size > best * NEAR**0.5 and size not in tried else None
