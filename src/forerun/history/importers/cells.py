"""Numbers, sizes, times and dates as other tools write them. Each raises ValueError."""

import math
import re
from collections.abc import Iterable
from datetime import datetime

UNKNOWN = frozenset(("", "-", "na", "n/a", "nan", "none", "null", "unknown", "invalid"))
_NO_LIMIT = frozenset(("unlimited", "partition_limit"))
_MOST = 1e18
_POWERS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}
_SIZE = re.compile(r"([0-9][0-9.,e+ '\u00a0\u202f]*?) ?([kmgtp]?)(i?b|bytes)?")
_GROUPED = re.compile(
    r"[1-9][0-9]{0,2}([., '\u2019\u00a0\u202f])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)([.,])[0-9]+)?"
)
_DECIMAL = re.compile(r"[0-9]*([.,])[0-9]+")
EITHER_MARK = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # decimals, or thousands?
_DAY_AND_MONTH = re.compile(r"(?:[a-z]+,? )?([0-9]{1,2})([-/.])([0-9]{1,2})\2[0-9]{2}", re.I)
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9][0-9.,]*) ?(ms|[smhd]) ?")
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+)(?::([0-9.,]+))?(?::([0-9.,]+))?")


class UnsettledDate(ValueError):
    """The day or the month could come first."""


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that a column's numbers use for decimals, if they show it and agree."""
    marks = set()
    for text in (text.strip().lstrip("+-") for text in texts):
        if EITHER_MARK.fullmatch(text):
            continue
        if found := _GROUPED.fullmatch(text):
            marks.add(found[2] or {",": ".", ".": ","}.get(found[1]))
        elif found := _DECIMAL.fullmatch(text):
            marks.add(found[1])
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None


def is_grouped(text: str) -> bool:
    return bool(_GROUPED.fullmatch(text))


def number(text: str, mark: str | None = None) -> float | None:
    """`mark` is the decimal mark of its column, if that is known."""
    if text.lower() in UNKNOWN:
        return None
    if len(text) > 4 and (grouped := _GROUPED.fullmatch(text)):
        either = EITHER_MARK.fullmatch(text)
        if either and not mark and grouped[1] == ",":
            raise ValueError("has a comma that could mark decimals or thousands")
        if not either or grouped[1] != (mark or "."):
            text = text.replace(grouped[1], "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None
    if not 0 <= value < _MOST:
        raise ValueError("is negative" if value < 0 else "is too large")
    return value


def size_bytes(text: str, bare_bytes: int = 1) -> int | None:
    """Every unit is binary. `bare_bytes` is the unit of a number that has none."""
    if text[-1:] == "K" and len(text) < 16 and text[:-1].isdecimal():  # most of sacct's
        return int(text[:-1]) << 10
    if (text := text.lower()) in UNKNOWN:
        return None
    if not (size := _SIZE.fullmatch(text)):
        raise ValueError("is not a size")
    scale = _POWERS[size[2]] if size[2] or size[3] else bare_bytes
    if (total := (number(size[1]) or 0) * scale) > _MOST:
        raise ValueError("is too large")
    return round(total)


def slurm_time_s(text: str) -> float | None:
    """Minutes, M:S, H:M:S, or with days in front D-H, D-H:M and D-H:M:S."""
    if len(text) == 8 and text[2::3] == "::" and (digits := text.replace(":", "")).isdecimal():
        count = int(digits)  # most of sacct's
        return float(count // 10000 * 3600 + count // 100 % 100 * 60 + count % 100)
    if not (clock := _CLOCK.fullmatch(text)):
        if text.lower() in UNKNOWN or text.lower() in _NO_LIMIT:
            return None
        raise ValueError("is not a time such as 1-02:03:04")
    days, first, second, third = clock.groups()
    try:
        a, b, c = int(first), float((second or "0").replace(",", ".")), third or "0"
        if days or third:
            total_s = int(days or 0) * 86400 + a * 3600 + b * 60 + float(c.replace(",", "."))
        else:
            total_s = a * 60 + b
    except (ValueError, OverflowError):
        total_s = math.inf
    if total_s > _MOST:
        raise ValueError("is not a time such as 1-02:03:04")
    return total_s


def clock_s(text: str) -> float | None:
    """Seconds, M:S or H:M:S."""
    return slurm_time_s(text) if ":" in text else number(text)


def spelt_time_s(text: str) -> float | None:
    """`1h 2m 3s`, or a bare number of milliseconds."""
    if not (parts := _PART.findall(text := text.lower())):
        return None if (ms := number(text)) is None else ms / 1000
    if _PART.sub("", text):
        raise ValueError("is not a time such as 1h 2m 3s")
    return sum((number(amount) or 0) * _UNITS_S[unit] for amount, unit in parts)


def moment_s(text: str, day_first: bool | None = None) -> float | None:
    """A date in any usual spelling, or seconds or milliseconds since 1970."""
    if len(text) < 8 and text.lower() in UNKNOWN:
        return None
    if text[:9].isdecimal() and (count := re.fullmatch(r"([0-9]{9,13})(?:[.,][0-9]*)?", text)):
        return int(count[1]) / (1000 if len(count[1]) > 11 else 1)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        return _spelt_moment_s(text, day_first)


def has_day_first(text: str) -> bool | None:
    """None where this date does not show the order."""
    if not (found := _DAY_AND_MONTH.match(text)):
        return None
    if int(found[3]) > 12:
        return False
    return True if int(found[1]) > 12 or found[2] == "." else None  # Points go with day first.


def _spelt_moment_s(text: str, day_first: bool | None) -> float:
    from dateutil import parser

    if (own := has_day_first(text)) is not None:
        if day_first not in (None, own):
            raise ValueError("has its day and month in another order than the file's other dates")
        day_first = own
    found = _DAY_AND_MONTH.match(text)
    if found and day_first is None and int(found[1]) != int(found[3]):
        raise UnsettledDate("could have the day or the month first. Write it as YYYY-MM-DD")
    if re.fullmatch(r"[0-9.,e+]+", text, re.I) and not found:  # a spreadsheet's rounding
        raise ValueError("is not a date")
    try:
        return parser.parse(text[:80], dayfirst=bool(found and day_first)).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("is not a date") from None
