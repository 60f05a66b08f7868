"""Forecast a job on cards of the catalogue, none of which need be here."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from forerun.cards import catalogue
from forerun.cards.catalogue import Card
from forerun.config import home
from forerun.domain.errors import UsageError, require_linux
from forerun.domain.forecast import Forecast, new_id
from forerun.domain.workload import Limits
from forerun.engine.verification import with_breaches
from forerun.estimators.job_history import JobHistory
from forerun.history.profiles import Profiles
from forerun.requests.request import ForecastRequest


def cards_among(names: Sequence[str]) -> list[Card]:
    """A machine's profile comes before a card of the same name."""
    found = [None if _is_machine(name) else _card(name) for name in names]
    cards = list(dict.fromkeys(filter(None, found)))
    if cards and None in found:
        stranger = names[found.index(None)]
        raise UsageError(
            f"on: {cards[0].id} is a card, and {stranger!r} is not. Name cards alone, or machines "
            "alone; `forerun machine list` shows both."
        )
    return cards


def _is_machine(name: str) -> bool:
    return name == platform.node() or Profiles(home()).get(name) is not None


def _card(name: str) -> Card | None:
    """People say `a100` for any of four cards, whose sizes and speeds differ."""
    if (card := catalogue.find(name)) is None and (meant := catalogue.ids_like(name)):
        raise UsageError(f"on: no card is called {name!r}. Name one of: {', '.join(meant)}.")
    return card


def forecasts_on(
    cards: Sequence[Card],
    request: ForecastRequest,
    history_of: Callable[[ForecastRequest], JobHistory],
) -> list[Forecast]:
    _check(request)
    found: dict[str, Forecast] = {}
    while left := [card for card in cards if card.id not in found]:
        found |= {answer.machine: answer for answer in _probe(left, request, history_of(request))}
    return [found[card.id] for card in cards]


def _check(request: ForecastRequest) -> None:
    require_linux("Probing a job")
    options = request.options
    if options.method not in ("auto", "leap") or options.model or options.step_deadline:
        raise UsageError("--method, --model and --step-deadline don't apply to a card's stand-in.")
    if request.limits.gpus == 0:
        raise UsageError("--gpus 0 hides the card that --on names. Drop one of them.")


def _probe(cards: Sequence[Card], request: ForecastRequest, history: JobHistory) -> list[Forecast]:
    from forerun.engine.probing import side_effects
    from forerun.estimators.card.estimator import estimate_on
    from forerun.estimators.card.learning import corrected
    from forerun.estimators.probing.context import Probe
    from forerun.sandbox.session import Sandbox

    since_s, began_s = time.time(), time.monotonic()
    # The limits are those of the card's machine, which this one need not be able to match.
    with Sandbox(request.policy, Limits()) as sandbox:
        probe = Probe.of(request, sandbox, began_s)
        answers = estimate_on(cards, probe)
        probe.distorted = True
    found = []
    for answer in answers:
        card = next(card for card in cards if card.id == answer.machine)
        route = (f"Probed under a stand-in for {cards[0].id}, and timed for {card.id}.",)
        answer = replace(answer, id=new_id(), evidence=replace(answer.evidence, route=route))
        # It says nothing of the job on this machine, so it has none of this machine's keys.
        entry = history.entry_for("answer", answer)
        entry = replace(entry, machine=card.id, name=None, host=None, job=None, family=None)
        history.keep(entry, sandbox.files, since_s)
        if history.store:
            with history.forgiving():
                answer = corrected(entry, card, history.store)
        answer = replace(
            answer, warnings=(*answer.warnings, *side_effects(probe), *history.notices)
        )
        found.append(with_breaches(answer, request.workload.constraints))
    return found
