"""What an estimator is given and gives back, and how several are tried in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from forerun.domain.forecast import Forecast, has_trait
from forerun.domain.notices import Notice, Trait
from forerun.estimators.registry import ESTIMATORS

if TYPE_CHECKING:  # The sandbox is slow to import, and recall needs none.
    from forerun.estimators.job_history import JobHistory
    from forerun.estimators.probing.context import Probe
    from forerun.requests.request import ForecastRequest


@dataclass(frozen=True)
class Declined:
    """No answer. `--explain` shows the reason; give none where the job is of another kind."""

    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What the engine lends to an estimator."""

    history: JobHistory
    route: list[str] = field(default_factory=list)  # sentences for --explain
    notices: list[Notice] = field(default_factory=list)  # for the answer, whoever gives it
    bound: Forecast | None = None  # the best lower bound from the estimators before this one
    running: Probe | None = None

    @property
    def probe(self) -> Probe:
        """The sandbox and the time left, for an estimator that is registered with `probes`."""
        if self.running is None:
            raise LookupError("Register the estimator with probes=True to give it a sandbox.")
        return self.running


class Estimator(Protocol):
    """A module with this function."""

    def estimate(self, request: ForecastRequest, context: Context) -> Forecast | Declined: ...


def first_answer(
    names: Sequence[str], request: ForecastRequest, context: Context
) -> Forecast | Declined:
    """The first figure that one of them gives; else the best lower bound; else the last refusal."""
    declined = Declined()
    for name in names:
        estimator: Estimator = import_module(f"{__package__}.{ESTIMATORS[name].module}")
        if isinstance(answer := estimator.estimate(request, context), Declined):
            context.route.extend(filter(None, [answer.reason]))
            declined = answer
            continue
        if answer.wall_s.value is not None:
            return answer
        best = max(answer, context.bound or answer, key=lambda bound: bound.wall_s.low)
        context = replace(context, bound=best)
        if has_trait(answer, Trait.CEILING) or (context.running and context.running.left_s <= 0):
            break
    return context.bound or declined
