"""Measure a DataLoader's workers on the host.

Beside the stand-in, which is slower or faster than a card, the wait for a batch says nothing. So
each batch brings the time that it took to make.
"""

from __future__ import annotations

from functools import wraps
from time import monotonic
from typing import Any, NamedTuple

from torch import is_tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import _utils, dataloader

from . import functions
from .recorder import queued_s, recorder
from .tensors import no_dispatch, no_functions


class Timed(NamedTuple):
    batch: Any
    took_s: float


def install() -> None:
    utils: Any = _utils
    loaders: Any = dataloader
    workers = loaders._MultiProcessingDataLoaderIter
    work, process, take = utils.worker._worker_loop, workers._process_data, workers._next_data
    begin = loaders._BaseDataLoaderIter.__init__
    alone = loaders._SingleProcessDataLoaderIter
    load = alone._next_data

    @wraps(work)
    def worker_loop(*args: Any, **kwargs: Any) -> Any:
        functions.leave_thread()
        for kind in (utils.fetch._MapDatasetFetcher, utils.fetch._IterableDatasetFetcher):
            kind.fetch = _timed(kind.fetch)
        return work(*args, **kwargs)

    def process_data(iterator: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, Timed):
            data, iterator.batch_s = data
        return process(iterator, data, *args, **kwargs)

    def next_data(iterator: Any) -> Any:
        iterator.batch_s = 0.0
        with recorder:
            batch = take(iterator)
            count = iterator._num_workers
            recorder.totals["workers"] = max(recorder.totals["workers"], count)
            if iterator._num_yielded:
                recorder.flush(batch_s=iterator.batch_s / min(count, recorder.cores))
            else:
                recorder.spend(iterator.batch_s)
        return batch

    def next_alone(iterator: Any) -> Any:
        recorder.mark()
        before_s = recorder.timeline.now_s - recorder.timeline.busy_s
        if getattr(iterator, "host_only", False):  # Our modes would slow each of its small steps.
            with no_functions(), no_dispatch():
                batch = load(iterator)
        else:
            launched, requests = sum(recorder.launched.values()), recorder.requests
            batch = load(iterator)
            recorder.mark()
            untouched = (launched, requests) == (sum(recorder.launched.values()), recorder.requests)
            found = filter(is_tensor, tree_leaves(batch))
            iterator.host_only = untouched and all(tensor.is_cpu for tensor in found)
        recorder.mark()
        if iterator._num_yielded:
            idle_s = recorder.timeline.now_s - recorder.timeline.busy_s - before_s
            recorder.totals["loading_s"] += max(idle_s, 0.0)
        return batch

    def unpinned(iterator: Any, loader: Any) -> None:
        begin(iterator, loader)
        iterator._pin_memory = False

    utils.worker._worker_loop = worker_loop
    workers._process_data, workers._next_data, alone._next_data = (
        process_data,
        next_data,
        next_alone,
    )
    loaders._BaseDataLoaderIter.__init__ = unpinned


def _timed(fetch: Any) -> Any:
    def timed(fetcher: Any, indices: Any) -> Timed:
        started_s = monotonic() - queued_s()
        batch = fetch(fetcher, indices)
        return Timed(batch, max(monotonic() - queued_s() - started_s, 1e-6))

    return timed
