"""The GPU as the job's own framework sees it. Nothing here imports one or starts a device."""

from __future__ import annotations

import sys
from typing import Any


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
        if cuda and not cuda.is_current_stream_capturing():
            for device in _used(cuda):
                cuda.synchronize(device)
    except RuntimeError:  # The job will meet this error itself at its next call.
        return


def memory() -> dict[str, int]:
    cuda = _cuda()
    if not cuda:
        return {}
    stats = [cuda.memory_stats(device) for device in _used(cuda)]
    return {
        name: sum(int(s.get(key, 0)) for s in stats)
        for name, key in [
            ("tensor_bytes", "allocated_bytes.all.current"),
            ("peak_tensor_bytes", "allocated_bytes.all.peak"),
            ("reserved_bytes", "reserved_bytes.all.current"),
            ("peak_reserved_bytes", "reserved_bytes.all.peak"),
        ]
    }


def _used(cuda: Any) -> list[int]:
    count = cuda.device_count()
    return [0] if count == 1 else [d for d in range(count) if cuda.memory_reserved(d)]
