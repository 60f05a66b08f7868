"""Correct a stand-in's forecast by real runs on the card.

A run teaches something only beside the stand-in's forecast for the same command, folder and code.
"""

import math
from dataclasses import dataclass, replace
from statistics import median

from forerun.cards.catalogue import Card
from forerun.domain.estimates import stretched
from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.history import Entry
from forerun.domain.notices import Code, Notice
from forerun.history.interface import REAL_RUNS, HistoryStore, Selection

MOST_ENTRIES = 1000
MOST_LESSONS = 10
LEAST_BUSY = 0.5  # A job that mostly waits for its host says little of the card.
PRIOR_RUNS = 0.5  # the weight of the model against other jobs' runs
SAME_JOB_SPREAD = 1.15
LEAST_SPREAD = 1.25


@dataclass(frozen=True)
class Lesson:
    run: Entry
    ratio: float  # its time over the model's
    busy: float
    same_job: bool


def corrected(entry: Entry, card: Card, store: HistoryStore) -> Forecast:
    """`entry` holds the forecast, and is in the store."""
    forecast = entry.forecast
    assert forecast and forecast.card
    wall, lessons = forecast.wall_s, _lessons(entry, card, store)
    own = [lesson for lesson in lessons if lesson.same_job]
    lessons = (own or [lesson for lesson in lessons if lesson.busy >= LEAST_BUSY])[:MOST_LESSONS]
    if not (lessons and wall.value and wall.high):
        return forecast
    logs, count = [math.log(lesson.ratio) for lesson in lessons], len(lessons)
    scatter = max(abs(each - median(logs)) for each in logs)
    if own:
        shift = median(logs)
        under = over = math.hypot(scatter, math.log(SAME_JOB_SPREAD))
    else:
        shift = median(logs) * count / (count + PRIOR_RUNS) * _busy(forecast)
        kept = 1 - _busy(forecast) * (1 - 1 / math.sqrt(1 + count / 2))
        spreads = (math.log(wall.value / max(wall.low, 1e-3)), math.log(wall.high / wall.value))
        under, over = (
            max(math.hypot(kept * spread, scatter), min(spread, math.log(LEAST_SPREAD)))
            for spread in spreads
        )
    ratio = math.exp(shift)
    value_s = wall.value * ratio
    whose = "this job" if own else "other jobs"
    message = (
        f"The time is corrected by a factor of {ratio:.2f}, from {count} real "
        f"run{'s' * (count > 1)} of {whose} on {card.id}."
    )
    told = [n for n in forecast.warnings if n.code not in (Code.STAND_IN, Code.UNFAMILIAR_CARD)]
    return replace(
        forecast,
        wall_s=Estimate(
            value=value_s, low=value_s / math.exp(under), high=value_s * math.exp(over)
        ),
        vram_bytes=_covering(forecast.vram_bytes, own),
        phases=tuple(stretched(phase, ratio) for phase in forecast.phases),
        evidence=replace(
            forecast.evidence, entries=tuple(x.run.id for x in lessons), real_runs=len(own)
        ),
        warnings=(*told, Notice(Code.STAND_IN, message)),
    )


def _busy(forecast: Forecast) -> float:
    return (forecast.gpu_fraction and forecast.gpu_fraction.value) or 0.0


def _covering(vram: Estimate | None, own: list[Lesson]) -> Estimate | None:
    seen = [x.run.measurement.vram_bytes or 0 for x in own if x.run.measurement]
    return replace(vram, high=max(vram.high, *seen)) if vram and vram.high and seen else vram


def _lessons(entry: Entry, card: Card, store: HistoryStore) -> list[Lesson]:
    runs = store.select(Selection(kind=REAL_RUNS, status="finished"), MOST_ENTRIES)
    if not (runs := [run for run in runs if _cards_used(run, card)]):
        return []
    answers = store.select(Selection(kind="answer", machine=card.id), MOST_ENTRIES)
    lessons = []
    for run in runs:
        for answer in (a for a in answers if (a.command, a.cwd) == (run.command, run.cwd)):
            modelled = answer.forecast
            if not (modelled and modelled.card and modelled.wall_s.value and run.wall_s):
                continue
            if len(modelled.gpus) == _cards_used(run, card) and _same_code(run, answer, store):
                ratio = run.wall_s / modelled.card.modelled_s
                lessons.append(Lesson(run, ratio, _busy(modelled), answer.id == entry.id))
                break
    return lessons


def _cards_used(run: Entry, card: Card) -> int:
    gpus = run.measurement.gpus if run.measurement else ()
    names = {card.name.lower(), card.id}
    return sum(
        1 for gpu in gpus if gpu.name.lower() in names and (gpu.vram_bytes or gpu.gpu_fraction)
    )


def _same_code(run: Entry, answer: Entry, store: HistoryStore) -> bool:
    """Libraries may differ, since the card's machine has another build of PyTorch."""
    ran, probed = (
        {m.path: m for m in store.marks(entry.fingerprint) or () if m.role in ("code", "data")}
        for entry in (run, answer)
    )
    shared = ran.keys() & probed.keys()
    return bool(shared) and all(ran[path] == probed[path] for path in shared)
