"""Turn the LLM's reply into a forecast. Only numbers are taken from it."""

import json
import time
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Estimate, Evidence, Forecast, doubted
from forerun.domain.history import Entry
from forerun.domain.notices import Code, Notice
from forerun.domain.units import MIB
from forerun.domain.workload import LlmServer
from forerun.estimators.interface import Context, Declined
from forerun.estimators.llm import prompts
from forerun.estimators.llm.client import ask
from forerun.estimators.llm.retrieval import similar_entries
from forerun.history.identity import Identity, hardware
from forerun.requests.request import ForecastRequest

REACH = 10.0  # The paper's zero-shot errors run from 2 to 40 times.
NEAR_EVIDENCE = 3.0  # how far beyond its own job's runs a guess may lie


class Guess(msgspec.Struct, forbid_unknown_fields=True):
    wall_s: Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    cpu_cores: Annotated[float, msgspec.Meta(ge=0, le=1e6)]
    ram_mib: Annotated[float, msgspec.Meta(ge=0, le=1e8)]
    gpu_percent: Annotated[float, msgspec.Meta(ge=0, le=1e6)]
    vram_mib: Annotated[float, msgspec.Meta(ge=0, le=1e8)]


class Route(msgspec.Struct, forbid_unknown_fields=True):
    route: Literal["recall", "probe"]


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    history, server = context.history, request.policy.llm
    if not server:
        return Declined("No LLM server is named.")
    deadline_s = time.monotonic() + min(request.left_s, server.timeout_s)
    similar: list[Entry] = []
    if request.options.method == "rag" and history.store:
        with history.forgiving():
            found = similar_entries(server, history.store, history.identity, deadline_s)
            similar = found.entries
            context.notices.extend(found.notices)
    try:
        guess = _guess(server, request, history.identity, similar, deadline_s)
    except ForerunError as error:
        context.notices.append(Notice(error.code, error.message))
        return Declined("The LLM gave no usable answer.")
    context.route.append(f"Asked the LLM, with {guess.evidence.basis}.")
    return guess


def _guess(
    server: LlmServer,
    request: ForecastRequest,
    identity: Identity,
    similar: Sequence[Entry],
    deadline_s: float,
) -> Forecast:
    workload, limits = request.workload, request.limits
    question = prompts.question(workload, limits, identity, similar)
    guess = ask(server, prompts.ESTIMATE, question, Guess, deadline_s)
    _, cores, _, gpus = hardware()
    cores = min(limits.cpus or cores, cores)
    # Another job's figures are no bound on this one's.
    own = [entry for entry in similar if entry.family == identity.family]
    said = max(guess.wall_s, 0.01), max(guess.ram_mib, 1) * MIB
    wall_s = _held(said[0], [entry.wall_s for entry in own])
    ram_bytes = _held(said[1], [entry.ram_bytes for entry in own])
    on_gpu = bool(gpus) and limits.gpus != 0 and guess.vram_mib > 0
    forecast = Forecast(
        id="",
        machine=identity.machine,
        method="rag" if similar else "zero-shot",
        confidence="low",
        wall_s=_wide(wall_s),
        cpu_cores=Estimate(value=min(guess.cpu_cores, cores), low=0, high=cores),
        ram_bytes=_wide(ram_bytes),
        gpu_fraction=Estimate(value=min(guess.gpu_percent / 100, 1), low=0, high=1)
        if on_gpu
        else None,
        vram_bytes=_wide(guess.vram_mib * MIB) if on_gpu else None,
        evidence=Evidence(
            basis=f"{len(similar) or 'no'} similar run{'s' * (len(similar) != 1)}",
            entries=tuple(entry.id for entry in similar),
        ),
    )
    message = (
        "This is a language model's guess, and the job was not tried. It can be wrong by more than "
        "its range, so set no limit by it. Drop --method to probe the job."
    )
    if (wall_s, ram_bytes) != said:
        message += " Its figures were far from this job's known runs, and were moved towards them."
    return doubted(forecast, Code.LLM_GUESS, message)


def prefers_probe(server: LlmServer, identity: Identity, scaled: Forecast, until_s: float) -> bool:
    facts = {"command": identity.words, "basis": scaled.evidence.basis, "s": scaled.wall_s.value}
    return ask(server, prompts.ROUTE, json.dumps(facts), Route, until_s).route == "probe"


def _held(figure: float, evidence: Sequence[float | None]) -> float:
    if not (known := [value for value in evidence if value]):
        return figure
    return min(max(figure, min(known) / NEAR_EVIDENCE), max(known) * NEAR_EVIDENCE)


def _wide(figure: float) -> Estimate:
    return Estimate(value=figure, low=figure / REACH, high=figure * REACH)
