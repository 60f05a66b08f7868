"""Choose the ladder's next size for what it will teach. Pure."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from forerun.estimators.ladder.laws import Laws
from forerun.estimators.ladder.runs import Size

FIRST_SHARE = 1 / 2000
MOST_SHARE = 0.1
NOISE = 0.03  # of one run's time
NOISE_S = 0.005
START_S = 0.1  # what a run costs beside the job's own time
MOST_REPEATS = 3
_FACTORS = (0.5, 1, 2, 4, 8)


def scaled(value: int | float, factor: float, full: int | float) -> int | float:
    """A whole number stays whole. Powers of two stay so, as some programs take no others."""
    if isinstance(full, float):
        return min(float(f"{value * factor:.3g}"), full)
    if full >= 64 and full.bit_count() == 1:
        return min(1 << max(math.floor(math.log2(value * factor)), 0), full)
    return min(max(math.floor(value * factor), 1), full)


def share_of(size: Size, full: Size) -> float:
    return math.prod(size[knob] / full[knob] for knob in full)


def at_share(share: float, full: Size) -> Size:
    """Every knob gives up the same part of its digits, so 10 epochs shrink less than 10^6 rows."""
    digits = {k: math.log(v) if isinstance(v, int) else math.log(1e6) for k, v in full.items()}
    total = sum(digits.values()) or 1
    return {k: scaled(v, share ** (digits[k] / total), v) for k, v in full.items()}


def unvaried(sizes: Sequence[Size], full: Size) -> list[str]:
    """Knobs seen at too few values to show a curve."""
    least = {k: 3 if v > 3 or isinstance(v, float) else min(v, 2) for k, v in full.items()}
    return [knob for knob in full if len({size[knob] for size in sizes}) < least[knob]]


def next_size(
    laws: Laws, done: Sequence[Size], tried: Sequence[Size], full: Size, *, left_s: float
) -> Size | None:
    """The affordable size that most narrows the forecast for its cost.

    `done` are the sizes that finished, and `tried` all that were asked for.
    """
    sizes = [s for s in _neighbours(done, full) if tried.count(s) < MOST_REPEATS]
    # Knobs such as 5 epochs can't be varied within a tenth.
    if wanting := unvaried(done, full):
        sizes = [s for s in sizes if any(s[k] not in {d[k] for d in done} for k in wanting)]
        sizes = [s for s in sizes if s not in tried]
    least = min((share_of(size, full) for size in sizes), default=0)
    most = max(MOST_SHARE * 1.0001, least if wanting else 0)
    sizes = [size for size in sizes if share_of(size, full) <= most]
    if not sizes:
        return None
    draws_s = laws.draws([*sizes, full]) + NOISE_S
    logs = np.log(draws_s)
    logs -= logs.mean(axis=0)
    shared = (logs[:, :-1] * logs[:, -1:]).mean(axis=0)
    taught = shared**2 / (logs[:, :-1].var(axis=0) + NOISE**2)
    middle_s, high_s = np.quantile(draws_s[:, :-1], (0.5, 0.9), axis=0)
    # Growth that is still hidden by start-up shows only in a larger run, whatever the laws say.
    largest = max(share_of(size, full) for size in done)
    reach = np.array([max(share_of(size, full) / largest, 0.5) for size in sizes])
    worth = (taught + 1e-4) * reach / np.sqrt(middle_s + START_S)
    worth[1.1 * high_s + START_S > left_s] = 0
    return sizes[int(worth.argmax())] if worth.any() else None


def _neighbours(done: Sequence[Size], full: Size) -> Iterator[Size]:
    seen = set()
    bases = sorted(done, key=lambda size: -share_of(size, full))
    floor = share_of(bases[-1], full)
    for base, factors in product(bases[:6], product(_FACTORS, repeat=len(full))):
        if math.prod(factors) > _FACTORS[-1]:
            continue
        size = {k: scaled(base[k], f, full[k]) for k, f in zip(full, factors, strict=True)}
        knob = max(full, key=lambda k: size[k])
        room = MOST_SHARE / share_of(size, full)
        for found in (size, size | {knob: scaled(size[knob], min(room, 1), full[knob])}):
            if (key := tuple(found.values())) not in seen and share_of(found, full) >= floor:
                seen.add(key)
                yield found
