"""Numbers, sizes, times and dates as other tools write them. Each raises ValueError."""

import math
import re
from datetime import datetime

UNKNOWN = frozenset(("", "-", "na", "n/a", "nan", "none", "null", "unknown", "invalid"))
_NO_LIMIT = frozenset(("unlimited", "partition_limit"))
_MOST = 1e18
_POWERS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}
_SIZE = re.compile(r"([0-9][0-9.,e+]*) ?([kmgtp]?)(?:i?b)?")
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9][0-9.,]*) ?(ms|[smhd]) ?")
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+)(?::([0-9.,]+))?(?::([0-9.,]+))?")


def number(text: str) -> float | None:
    if text.lower() in UNKNOWN:
        return None
    if "," in text and re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError("has a comma that could mark decimals or thousands")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None
    if not 0 <= value < _MOST:
        raise ValueError("is negative" if value < 0 else "is too large")
    return value


def size_bytes(text: str, bare_bytes: int = 1) -> int | None:
    """Every unit is binary. `bare_bytes` is the unit of a number that has none."""
    if (text := text.lower()) in UNKNOWN:
        return None
    if not (size := _SIZE.fullmatch(text)):
        raise ValueError("is not a size")
    scale = _POWERS[size[2]] if size[2] or text.endswith("b") else bare_bytes
    if (total := (number(size[1]) or 0) * scale) > _MOST:
        raise ValueError("is too large")
    return round(total)


def slurm_time_s(text: str) -> float | None:
    """Minutes, M:S, H:M:S, or with days in front D-H, D-H:M and D-H:M:S."""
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


def spelt_time_s(text: str) -> float | None:
    """`1h 2m 3s`, or a bare number of milliseconds."""
    if not (parts := _PART.findall(text := text.lower())):
        return None if (ms := number(text)) is None else ms / 1000
    if _PART.sub("", text):
        raise ValueError("is not a time such as 1h 2m 3s")
    return sum((number(amount) or 0) * _UNITS_S[unit] for amount, unit in parts)


def moment_s(text: str) -> float | None:
    """A date in any usual spelling, or seconds or milliseconds since 1970."""
    if text.lower() in UNKNOWN:
        return None
    if text.isdecimal() and 8 < len(text) < 14:
        return int(text) / (1000 if len(text) > 11 else 1)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        return _spelt_moment_s(text)


def _spelt_moment_s(text: str) -> float:
    from dateutil import parser

    if re.match(r"[0-9]{4}", text):
        orders = [False]
    else:  # Those who write points put the day first.
        orders = [True] if re.match(r"[0-9]+\.[0-9]+\.", text) else [True, False]
    try:
        readings = {parser.parse(text[:80], dayfirst=first).timestamp() for first in orders}
    except (ValueError, OverflowError):
        raise ValueError("is not a date") from None
    if len(readings) > 1:
        raise ValueError("could have the day or the month first. Write it as YYYY-MM-DD")
    return readings.pop()
