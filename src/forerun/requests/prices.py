"""Read the prices that a caller gives."""

import re
from dataclasses import fields

from forerun.domain.errors import UsageError
from forerun.domain.plans import Price
from forerun.requests.values import items, number

_UNITS = tuple(field.name for field in fields(Price))


def prices_from(given: object) -> dict[str | None, Price]:
    """From texts such as `0.04`, `board=0.02` and `big:core=0.04,gib=0.005`."""
    prices: dict[str | None, Price] = {}
    unit = f"(?:{'|'.join(_UNITS)})"
    for item in [given] if isinstance(given, str | int | float) else items(given):
        spelt = re.fullmatch(rf"(?:([^=]+?):)??\s*({unit}\s*=.+)", str(item).strip(), re.I)
        machine, _, amount = str(item).partition("=") if "=" in str(item) else ("", "", str(item))
        machine, rates = spelt.groups() if spelt else (machine, f"core={amount}")
        amounts: dict[str, float] = {}
        for name, _, amount in (part.lower().partition("=") for part in rates.split(",")):
            if name.strip() not in _UNITS or name.strip() in amounts:
                raise UsageError(
                    f"write {item!r} like 0.04, board=0.02 or big:core=0.04,gib=0.005, "
                    f"with a point for decimals. The units are {', '.join(_UNITS)}."
                )
            amounts[name.strip()] = _amount(amount)
        if (key := (machine or "").strip() or None) in prices:
            raise UsageError(f"{key or 'the default'} has two. Join them with a comma.")
        prices[key] = Price(**amounts)
    return prices


def _amount(given: object) -> float:
    if not 0 <= (amount := number(str(given).strip(" $€£"), "an amount such as 0.04")) < 1e15:
        raise UsageError(f"{given!r} must be 0 or more, and below 1e15.")
    return amount
