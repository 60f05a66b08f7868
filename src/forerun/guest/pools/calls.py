"""Decide whether a call to a pool is sampled, or left as it is."""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Callable, Iterable
from itertools import chain, islice
from time import monotonic
from types import FrameType
from typing import Any

from .. import workers
from ..loop import ENGAGE_S
from ..runtime import Runtime
from ..sites import LoopSite
from ..usage import private_ram_bytes
from .batch import Batch, PoolWork

SHORT_CALLS = 2  # after this many, calls from that line run as they are while they stay short
LONG_S = 4 * ENGAGE_S
# A lazy source of tasks that takes more than this to list is left lazy.
MOST_LISTING_S = 2.0
MOST_LISTING_BYTES = 2**26


def site_of(runtime: Runtime, frame: FrameType) -> LoopSite | None:
    """The user's line behind a call. None where nothing may be skipped."""
    if get_ident() != runtime.thread or not runtime.settings.may_leap:
        return None
    place = runtime.user_place(frame)
    key = f"{place}:{frame.f_code.co_filename}:{frame.f_lineno}:pool"
    site = runtime.site(key, place)
    return None if site.held or workers.must_keep_step(runtime, frame) else site


def is_users(runtime: Runtime, frame: FrameType) -> bool:
    """A library's own pool may run tasks that need each other, so it is left alone."""
    module = str(frame.f_globals.get("__name__"))
    return frame.f_code.co_filename in runtime.code.files or module.startswith("tqdm.")


def is_quiet(site: LoopSite) -> bool:
    return site.short_runs >= SHORT_CALLS


def timed(site: LoopSite, call: Callable[[], Any]) -> Any:
    started_s = monotonic()
    result = call()
    site.short_runs = site.short_runs + 1 if monotonic() - started_s < LONG_S else 0
    return result


def listed(items: Iterable[Any], eagerly: bool = False) -> tuple[Any, bool]:
    """The items, and whether they could all be listed. `eagerly`: the pool would do so too."""
    if isinstance(items, (list, tuple, range)) or type(items).__name__ == "ndarray":
        return items, True
    if eagerly:
        return list(items), True
    rest, found = iter(items), list[Any]()
    until_s, most_bytes = monotonic() + MOST_LISTING_S, private_ram_bytes() + MOST_LISTING_BYTES
    while monotonic() < until_s and private_ram_bytes() < most_bytes:
        before = len(found)
        found += islice(rest, before // 4 + 1)
        if len(found) == before:
            return found, True
    return chain(found, rest), False


def gather(runtime: Runtime, site: LoopSite, work: PoolWork) -> list[Any]:
    batch = Batch(runtime, site, work, monotonic())
    results: list[Any] = timed(site, batch.run)
    batch.hold()
    return results
