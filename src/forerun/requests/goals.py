"""Check what a caller wants of a plan."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import get_args

from forerun.domain.errors import UsageError
from forerun.domain.plans import Margin, Price
from forerun.domain.workload import Constraints, Limits
from forerun.planning.goal import Goal
from forerun.requests.values import duration_s, limits_from, named, number, one_of
from forerun.schedulers.registry import scheduler_named

_UNITS = tuple(field.name for field in fields(Price))
MOST_LEVELS = 1000


def goal_from(options: Mapping[str, object], limits: Limits, constraints: Constraints) -> Goal:
    """An option that is None or missing was not given."""
    given = {name: value for name, value in options.items() if value is not None}

    def seconds(name: str) -> float | None:
        return named(name, duration_s, given[name]) if name in given else None

    rule = given.get("margin", "alpha" if "alpha" in given else "risk")
    margin: Margin = named("margin", one_of(get_args(Margin)), rule)
    for name in ("risk", "alpha"):
        if name in given and margin != name:
            raise UsageError(f"--{name} applies only with --margin {name}.")
    if "step_deadline" in given and given.keys() & {"deadline", "margin", "risk", "alpha"}:
        raise UsageError("--step-deadline takes the place of --deadline and its margins.")
    if limits.cpus and "levels" in given:
        raise UsageError("Give either --cpus, or --levels to choose from.")
    scheduler = scheduler_named(given.get("system"))
    # Slurm reads a bare number as minutes, and a loop's owner thinks in milliseconds.
    for name in ("step_deadline", *["time_limit"] * scheduler.counts_minutes):
        if isinstance(word := given.get(name), str) and word.strip().isdecimal():
            units = "ms" if name == "step_deadline" else "m"
            raise UsageError(f"{name}: {word!r} has no unit. Write {word}{units} or {word}s.")
    return Goal(
        deadline_s=seconds("deadline")
        or (None if "step_deadline" in given else constraints.deadline_s),
        step_deadline_s=seconds("step_deadline"),
        margin=margin,
        risk=_share("risk", given.get("risk", Goal.risk), 1e-6, 0.5),
        alpha=_share("alpha", given.get("alpha", Goal.alpha), 0.01, 1),
        levels=(limits.cpus,) if limits.cpus else _levels(given.get("levels", ())),
        scheduler=scheduler,
        memory_bytes=limits.memory_bytes,
        most_memory_bytes=constraints.max_memory_bytes,
        time_limit_s=seconds("time_limit"),
        gpus=limits.gpus,
        prices=prices_from(given.get("prices", ())),
    )


def prices_from(given: object) -> dict[str | None, Price]:
    """From texts such as `0.04`, `board=0.02` and `big:core=0.04,gib=0.005`."""
    prices: dict[str | None, Price] = {}
    unit = f"(?:{'|'.join(_UNITS)})"
    for item in [given] if isinstance(given, str | int | float) else _items("prices", given):
        spelt = re.fullmatch(rf"(?:([^=]+?):)??\s*({unit}\s*=.+)", str(item).strip(), re.I)
        machine, _, amount = str(item).partition("=") if "=" in str(item) else ("", "", str(item))
        machine, rates = spelt.groups() if spelt else (machine, f"core={amount}")
        amounts: dict[str, float] = {}
        for name, _, amount in (part.lower().partition("=") for part in rates.split(",")):
            if name.strip() not in _UNITS or name.strip() in amounts:
                raise UsageError(
                    f"price: write {item!r} like 0.04, board=0.02 or big:core=0.04,gib=0.005, "
                    f"with a point for decimals. The units are {', '.join(_UNITS)}."
                )
            amounts[name.strip()] = named("price", _amount, amount)
        if (key := (machine or "").strip() or None) in prices:
            raise UsageError(f"price: {key or 'the default'} has two. Join them with a comma.")
        prices[key] = Price(**amounts)
    return prices


def _amount(given: object) -> float:
    if not 0 <= (amount := number(str(given).strip(" $€£"), "an amount such as 0.04")) < 1e15:
        raise UsageError(f"{given!r} must be 0 or more, and below 1e15.")
    return amount


def _share(name: str, given: object, least: float, most: float) -> float:
    word = str(given).strip()
    share = named(name, lambda x: number(x, "a share such as 0.05 or 5%"), word.removesuffix("%"))
    if not least <= (share := share / 100 if word.endswith("%") else share) <= most:
        raise UsageError(f"{name}: {given!r} must be above 0, and at most {most:g} ({most:.0%}).")
    return share


def _levels(given: object) -> tuple[float, ...]:
    items = given.split(",") if isinstance(given, str) else _items("levels", given)
    if len(items) > MOST_LEVELS:
        raise UsageError(f"There may be {MOST_LEVELS:,} levels at most.")
    return tuple(limits_from(item, None, None).cpus or 0 for item in items)


def _items(name: str, given: object) -> Sequence[object]:
    if not isinstance(given, Sequence):
        raise UsageError(f"{name} must be a list, not {given!r}.")
    return given
