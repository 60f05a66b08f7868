"""Gauges from the counters and bars that a job prints."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from forerun.estimators.progress.pace import Gauge

MOST_COUNTERS = 64
MOST_LINES = 200  # of one look; a chatty job must not make us take its CPU
MOST_LINE_CHARACTERS = 400

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_AMOUNT = r"(\d{1,3}(?:,\d{3}){1,5}|\d{1,15}(?:\.\d{1,6})?)([kMG]?)"
_FRACTION = re.compile(rf"(?<![\w/.:,-]){_AMOUNT} ?(?:/|of|out of) *{_AMOUNT}(?![\w/]|[.,:-]\d)")
_PERCENT = re.compile(r"(?<![\w.,])(\d{1,3}(?:[.,]\d{1,6})?) ?%")
_WORD = re.compile(r"[^\W\d_]{2,}")
_SCALES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_SAYS_PROGRESS = re.compile(r"progress|done|complet|finished|process|\beta\b|%\s*[|\[]|\] *\d")
_SCORE = re.compile(r"acc\w*|correct|score|errors?|failed|passed|hits|wins|mem\w*|ram|cpu|gpu")
_ROUND = re.compile(r"epochs?|folds?|trials?|rounds?|pass|runs?|files?|stages?|phase|seeds?|part")
_BARE_ROUND = re.compile(r"\b(epoch|fold|trial)\W{0,3}\d+(?![\d.]| ?/| of)")


@dataclass(eq=False)
class _Counter:
    label: str
    total: float
    share: float = 0.0
    laps: int = 0  # how often it has started again
    history: list[tuple[float, float]] = field(default_factory=list)  # time; laps plus share


class Counters:
    def __init__(self) -> None:
        self._counters: dict[tuple[str, float], _Counter] = {}
        self._unended = ""
        self._round: str | None = None  # a word such as "epoch", seen with no total

    def read(self, at_s: float, text: str) -> None:
        *lines, rest = re.split(r"[\r\n\b]+", self._unended + text)
        self._unended = rest[-MOST_LINE_CHARACTERS:]
        # A bar is drawn after its carriage return, so the newest has no end yet.
        if rest and not rest[-1].isdigit():
            lines.append(rest)
        for line in lines[-MOST_LINES:]:
            plain = _ESCAPE.sub("", line[:MOST_LINE_CHARACTERS])
            if "download" in plain.lower():
                continue
            if found := _BARE_ROUND.search(plain.lower()):
                self._round = found[1]
            for label, done, total in _counts(plain):
                self._count(label, done, total)
        for counter in self._counters.values():
            if not counter.history or counter.laps + counter.share > counter.history[-1][1]:
                counter.history.append((at_s, counter.laps + counter.share))

    def gauges(self) -> Iterator[Gauge]:
        counters = list(self._counters.values())
        for counter in counters:
            outer = [other for other in counters if _is_around(other, counter)]
            rounds = 1.0
            for other in outer:
                rounds *= other.total
            name = " in ".join(_name(each) for each in (counter, *outer))
            gauge = Gauge(name=name, grain=1 / (counter.total * rounds))
            if counter.laps >= rounds:
                gauge.partial = "it starts again and again, and nothing says how often"
            elif not outer and not _ROUND.fullmatch(counter.label):
                within = self._round or ("epoch" if counter.label.startswith("batch") else None)
                gauge.partial = within and f"it seems to cover one {within} of several"
            for at_s, laps in counter.history:
                gauge.note(at_s, laps / max(rounds, counter.laps + 1))
            yield gauge

    def _count(self, label: str, done: float, total: float) -> None:
        if (label, total) not in self._counters and len(self._counters) >= MOST_COUNTERS:
            return
        counter = self._counters.setdefault((label, total), _Counter(label, total))
        share = done / total
        if share < counter.share / 2 and counter.share > 0.5:
            counter.laps, counter.share = counter.laps + 1, share
        # Ranks and workers print slightly out of order, which is no new start.
        counter.share = max(counter.share, share)


def _counts(line: str) -> Iterator[tuple[str, float, float]]:
    fractions = list(_FRACTION.finditer(line))
    for found in fractions:
        done, total = (float(found[i].replace(",", "")) * _SCALES[found[i + 1]] for i in (1, 3))
        label = _label(line, found.start())
        if done <= total and total > 1 and not _SCORE.fullmatch(label):
            yield label, done, total
    if not fractions and (percent := _PERCENT.search(line)):
        label, done = _label(line, percent.start()), float(percent[1].replace(",", "."))
        says_so = not label or _SAYS_PROGRESS.search(line.lower())
        if done <= 100 and says_so and not _SCORE.fullmatch(label):
            yield f"{label}%", done, 100.0


def _label(line: str, position: int) -> str:
    """The word before a count; none where a bar or another number stands between them."""
    before = line[:position].rstrip(" :=[(#")
    words = _WORD.findall(before)
    return words[-1].lower() if words and before.endswith(words[-1]) else ""


def _is_around(outer: _Counter, inner: _Counter) -> bool:
    """True for `Epoch 1/10` beside `120/1875`: it moves no oftener than the other starts again."""
    if outer is inner or outer.share * outer.total > inner.laps + 1.5 or outer.laps > inner.laps:
        return False
    keeps_step = inner.laps > 0 and len(outer.history) > 1 and not outer.laps
    return len(outer.history) < len(inner.history) and (
        keeps_step or bool(_ROUND.fullmatch(outer.label))
    )


def _name(counter: _Counter) -> str:
    if counter.label.endswith("%"):
        return f"`{counter.label[:-1]} N%`".replace("` ", "`")
    return f"`{counter.label} N/{counter.total:.0f}`".replace("` ", "`")
