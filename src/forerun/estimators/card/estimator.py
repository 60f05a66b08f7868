"""Probe a job under the stand-in, as few times as the cards allow."""

import json
from collections.abc import Sequence
from dataclasses import replace

from forerun.cards.catalogue import Card
from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast
from forerun.estimators.card.forecast import Forecaster
from forerun.estimators.card.logs import read_logs
from forerun.estimators.leap.search import raise_for_failure, try_leaping
from forerun.estimators.probing.context import Probe

_UNUSED = (
    "The job put no PyTorch tensor on a GPU, and the stand-in for {} knows only PyTorch. Check "
    "that the command selects CUDA, as with --device cuda. For JAX, TensorFlow or another library, "
    "probe on the card itself with --via."
)
_MAY_BE_OURS = (
    "It ran under a stand-in for {}, whose tensors hold no data. If it works on a real card, it "
    "needs something that has no stand-in, such as a compiled CUDA extension: probe it there with "
    "--via."
)


def estimate_on(cards: Sequence[Card], probe: Probe) -> list[Forecast]:
    """Forecasts for the first card, and for those others on which the job would do the same."""
    first = cards[0]
    settings = {"card": first.hardware, "count": probe.limits.gpus or 1, "cores": probe.limits.cpus}
    attempts = try_leaping(probe, lambda _job, _trace: False, card=json.dumps(settings))
    last, folder = attempts[-1], probe.sandbox.channel / f"attempt-{probe.runs}"
    try:
        raise_for_failure(last, probe)
    except ForerunError as error:
        if error.code != "job_failed" or not read_logs(folder):
            raise
        raise ForerunError(
            error.code, f"{error.message}\n{_MAY_BE_OURS.format(first.id)}"
        ) from None
    if not (logs := read_logs(folder)):
        if last.outcome.stopped == "timeout":
            message = "The job had not used the GPU when the budget ran out. Raise --budget."
            raise ForerunError("lower_bound", message)
        raise ForerunError("gpu_unused", _UNUSED.format(first.id))
    forecaster = Forecaster(last, logs, probe.context())
    alike = [card for card in cards if _is_alike(card, first, forecaster.asked_memory)]
    return [replace(forecaster.on(card), cost_s=probe.context().cost_s) for card in alike]


def _is_alike(card: Card, other: Card, asked_memory: bool) -> bool:
    """Scripts and PyTorch choose other precisions and kernels for cards before Ampere."""
    same_size = card.memory_gib == other.memory_gib or not asked_memory
    return same_size and (card.capability >= 8) == (other.capability >= 8)
