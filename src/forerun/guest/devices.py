"""The GPU as the job's own framework sees it. Nothing here imports one or starts a device."""

from __future__ import annotations

import sys
from typing import Any

from .events import Peaks, TraceWriter

stand_in: Any = None  # its recorder, where the card is not real


def _cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    started = getattr(cuda, "is_initialized", None)
    return cuda if started and started() else None


def in_use() -> bool:
    return _cuda() is not None


def synchronize() -> None:
    """Calls to a GPU return before their work is done, so wait for it before reading the clock."""
    cuda = _cuda()
    try:
        if cuda and stand_in:
            stand_in.mark()
        elif cuda and not cuda.is_current_stream_capturing():
            for device in _used(cuda):
                cuda.synchronize(device)
    except RuntimeError:  # The job will meet this error itself at its next call.
        return


def report(trace: TraceWriter) -> int:
    """Tell the host the peaks of GPU memory. Returns the bytes in live tensors now."""
    if not (cuda := _cuda()):
        return 0
    if stand_in:
        return int(stand_in.tensor_bytes)
    stats = [cuda.memory_stats(device) for device in _used(cuda)]
    live_bytes, *peaks = (
        sum(int(each.get(key, 0)) for each in stats)
        for key in (
            "allocated_bytes.all.current",
            "allocated_bytes.all.peak",
            "reserved_bytes.all.peak",
        )
    )
    trace.emit(Peaks(*peaks))
    return live_bytes


def _used(cuda: Any) -> list[int]:
    count = cuda.device_count()
    return [0] if count == 1 else [d for d in range(count) if cuda.memory_reserved(d)]
