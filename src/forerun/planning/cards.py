"""Choose the cheapest card that a job fits and on which it meets its deadline."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from forerun.cards.catalogue import OWN_PRICE, Card, every
from forerun.domain.errors import ForerunError, NoFit, UsageError
from forerun.domain.forecast import Forecast
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import CardOption, Plan, Price
from forerun.domain.units import format_bytes, format_duration
from forerun.planning.assembly import assemble
from forerun.planning.batch_search import batch_knob, largest_batches
from forerun.planning.goal import CandidateMachine, Goal
from forerun.requests.request import ForecastRequest

Forecaster = Callable[[Sequence[Card], ForecastRequest], list[Forecast]]


def choose_card(
    cards: Sequence[Card], request: ForecastRequest, goal: Goal, forecast: Forecaster
) -> Plan:
    if strangers := {name for name in goal.prices if name and name.lower() not in every()}:
        raise UsageError(f"price: no card is called {strangers.pop()!r}.")
    request = request.with_limits(cpus=max(goal.levels, default=None))
    forecasts = forecast(cards, request)
    largest: dict[str, int] = {}
    if knob := batch_knob(request.workload):

        def at(size: int, wanted: Sequence[Card]) -> list[Forecast] | None:
            if request.left_s < forecasts[0].cost_s:
                return None
            workload = replace(request.workload, knobs={**request.workload.knobs, knob: size})
            try:
                return forecast(wanted, replace(request, workload=workload))
            except ForerunError:  # The job itself may refuse the size.
                return None

        largest = largest_batches(cards, int(request.workload.knobs[knob]), forecasts, at)
    return choose(cards, forecasts, goal, largest)


def choose(
    cards: Sequence[Card], forecasts: Sequence[Forecast], goal: Goal, largest: dict[str, int]
) -> Plan:
    pairs = list(zip(cards, forecasts, strict=True))
    options = tuple(_option(*pair, goal, largest.get(pair[0].id)) for pair in pairs)
    able = [n for n, option in enumerate(options) if option.fit != "no" and option.in_time]
    if not able:
        raise _refusal(options, forecasts, goal)

    def rank(n: int) -> tuple[bool, float, float]:
        """Without prices, the least card that will do is taken to be the cheapest."""
        cost, wall = options[n].cost, options[n].wall_s
        return (
            options[n].fit != "yes",
            math.inf if cost is None else cost,
            -(wall.value or wall.low),
        )

    best = min(able, key=rank)
    card, forecast = pairs[best]
    if options[best].fit == "tight":
        raise _refusal(options, forecasts, goal)
    unpriced = [options[n].card for n in able if options[n].cost is None and len(able) > 1]
    message = f"No price is known for {', '.join(unpriced)}. Give one, as in --price {{}}=1.5."
    notices = [Notice(Code.NO_PRICE, message.format(name)) for name in unpriced[:1]]
    price, _ = _price(card, goal)
    plan = assemble(
        replace(goal, prices={card.id: price} if price else {}, gpus=len(forecast.gpus)),
        CandidateMachine(name=card.id, cores=math.inf, memory_bytes=math.inf, free=forecast),
        _cpus(forecast, goal),
        forecast,
        checked=True,
        notices=notices,
    )
    return replace(
        plan,
        checked=False,
        cards=options,
        gpu_type=card.type_for(type(goal.scheduler).__name__.lower()),
    )


def _cpus(forecast: Forecast, goal: Goal) -> float:
    """One for each rank and for each of its loader's workers."""
    return goal.scheduler.grant(max(goal.levels, default=math.ceil(forecast.peak_cpu_cores or 1)))


def _price(card: Card, goal: Goal) -> tuple[Price | None, str | None]:
    given = {name and name.lower(): price for name, price in goal.prices.items()}
    if not (price := given.get(card.id, given.get(None))):
        return (None, None) if card.price is None else (Price(gpu=card.price), card.price_source)
    # A bare amount is for a core of a machine, but for the whole of a card.
    return Price(gpu=price.core) if price == Price(core=price.core) else price, OWN_PRICE


def _option(card: Card, forecast: Forecast, goal: Goal, largest: int | None) -> CardOption:
    assert forecast.card and forecast.vram_bytes
    wall, ram, count = forecast.wall_s, forecast.ram_bytes, len(forecast.gpus)
    price, source = _price(card, goal)
    ram_bytes = goal.memory_bytes or (ram and (ram.high or ram.low)) or 0
    known_s = wall.value or wall.low
    return CardOption(
        card=card.id,
        fit=forecast.card.fit,
        vram_bytes=forecast.gpus[0].vram_bytes or 0,
        capacity_bytes=card.hardware.memory_bytes,
        wall_s=wall,
        in_time=(goal.counted_s(wall) if wall.value else wall.low) <= (goal.deadline_s or math.inf),
        cost=price.of(known_s, _cpus(forecast, goal), ram_bytes, count) if price else None,
        price_source=source,
        largest_batch=largest,
    )


def _refusal(options: Sequence[CardOption], forecasts: Sequence[Forecast], goal: Goal) -> NoFit:
    lines = ["No card will do."]
    for option, forecast in zip(options, forecasts, strict=True):
        sizes = f"{format_bytes(option.vram_bytes)} of its {format_bytes(option.capacity_bytes)}"
        if option.fit == "no":
            at = forecast.card and forecast.card.fails_at
            why = f"needs {sizes}" + (f", and runs out at {at}" if at else "")
        elif option.in_time:
            why = f"needs {sizes}, which is too near to be sure"
        elif option.wall_s.value:
            why = (
                f"takes about {format_duration(option.wall_s.value)}, and would meet a deadline of "
                f"{format_duration(1.01 * goal.counted_s(option.wall_s))}"
            )
        else:
            why = f"takes over {format_duration(option.wall_s.low)}"
        batch = f" A batch of {option.largest_batch} fits." if option.largest_batch else ""
        lines.append(f"On {option.card} the job {why}.{batch}")
    return NoFit("\n".join(lines))
