"""Find the entries that are most like a job, for the LLM to reason from."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from forerun.domain.errors import ForerunError
from forerun.domain.history import Entry
from forerun.domain.notices import Notice
from forerun.domain.workload import LlmServer
from forerun.estimators.llm.client import embed
from forerun.history.identity import Identity
from forerun.history.interface import EVIDENCE, HistoryStore, Selection

TOP = 3  # as in the paper
MOST_ENTRIES = 500
MOST_NEW_VECTORS = 32  # in one request; those that share the most words go first
MOST_CHARACTERS = 400


@dataclass
class Similar:
    entries: list[Entry]
    notices: list[Notice] = field(default_factory=list)


def similar_entries(
    server: LlmServer, store: HistoryStore, identity: Identity, until_s: float
) -> Similar:
    """Ranked by embeddings where the user named a model for them, and else by shared words."""
    best: dict[str | None, Entry] = {}
    finished = store.select(Selection(kind=EVIDENCE, status="finished"), MOST_ENTRIES)
    for entry in sorted(finished, key=lambda entry: entry.kind != "run"):
        best.setdefault(entry.job, entry)
    asked = _text(identity.words, identity.machine)
    texts = {entry.id: _text(entry.words, entry.machine) for entry in best.values()}
    ranked = sorted(best.values(), key=lambda entry: -_overlap(asked, texts[entry.id]))
    if not server.embedding_model or not ranked:
        return Similar(ranked[:TOP])
    vectors = store.vectors(server.embedding_model)
    new = [entry.id for entry in ranked if entry.id not in vectors][:MOST_NEW_VECTORS]
    try:
        query, *fresh = embed(server, [asked, *(texts[key] for key in new)], until_s)
    except ForerunError as error:
        message = f"{error.message} Similar runs were found by their words instead."
        return Similar(ranked[:TOP], [Notice(error.code, message)])
    added = dict(zip(new, fresh, strict=True))
    store.keep_vectors(server.embedding_model, added)
    vectors.update(added)
    ranked.sort(key=lambda entry: -_cosine(query, vectors.get(entry.id, ())))
    return Similar(ranked[:TOP])


def _text(words: Sequence[str], machine: str) -> str:
    command = " ".join((words[0].rpartition("/")[2], *words[1:])) if words else ""
    return f"{command[:MOST_CHARACTERS]} on {machine}"


def _overlap(a: str, b: str) -> float:
    first, second = (Counter(re.findall(r"\w+", text.lower())) for text in (a, b))
    return (first & second).total() / ((first | second).total() or 1)


def _cosine(a: Sequence[float], b: Sequence[float]) -> float:
    if len(a) != len(b) or not (lengths := math.hypot(*a) * math.hypot(*b)):
        return -1.0
    return sum(x * y for x, y in zip(a, b, strict=True)) / lengths
