"""`pickle` and `deepcopy` handle an object that they meet again at no cost.

Filler is all such repeats, so what distinct items would have cost is measured and added.
"""

from __future__ import annotations

import copy
import gc
import pickle
from contextlib import suppress
from functools import partial
from typing import Any

from .callees import origin
from .events import Added
from .growth import Padding, deep_bytes
from .runtime import Runtime

SAMPLE_BYTES = 2**24
MOST_HOLDERS = 2000
_IN_MEMORY: dict[str, Any] = {"copy.deepcopy": copy.deepcopy, "_pickle.dumps": pickle.dumps}
_TO_FILE = (
    "_pickle.dump",
    "torch.serialization.save",
    "joblib.numpy_pickle.dump",
    "dill.",
    "cloudpickle.",
)


def watched(runtime: Runtime, function: Any) -> Any:
    """What to call in place of something that is named like one of them."""
    if runtime.paddings.kept and origin(function).startswith((*_IN_MEMORY, *_TO_FILE)):
        return partial(_call, runtime, function)
    return function


def _call(runtime: Runtime, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    clock, name = runtime.clock, origin(function)
    with clock.overhead, suppress(Exception):  # The job's own call reports what can't be copied.
        for container, paddings in _padded_within(arguments[0], runtime.paddings.kept):
            items = _distinct(container)
            from_s = clock.read()
            _IN_MEMORY.get(name, pickle.dumps)(items)
            wall_s = (clock.read() - from_s) / len(items) * sum(p.asked for p in paddings)
            clock.skipped_s += wall_s
            held_bytes = sum(p.held_bytes for p in paddings) * (name in _IN_MEMORY)
            runtime.trace.emit(Added(wall_s, wall_s, held_bytes))
    return function(*arguments, **keywords)


def _padded_within(value: Any, kept: list[Padding]) -> list[tuple[Any, list[Padding]]]:
    identities, holders = {padding.identity for padding in kept}, [value]
    for holder in holders:
        small = not isinstance(holder, (list, tuple, dict, set)) or len(holder) < 100
        if small and not callable(holder) and len(holders) < MOST_HOLDERS:
            holders += gc.get_referents(holder)
    found = {id(holder): holder for holder in holders if id(holder) in identities}
    return [(x, [p for p in kept if p.identity == identity]) for identity, x in found.items()]


def _distinct(container: Any) -> list[Any]:
    """Its first items, which are real."""
    items: dict[int, Any] = {}
    size_bytes, counted = 0, set[int]()
    for _, item in zip(
        range(200), container.values() if isinstance(container, dict) else container
    ):
        items[id(item)] = item
        if (size_bytes := size_bytes + deep_bytes([item], counted)) > SAMPLE_BYTES:
            break
    return list(items.values())
