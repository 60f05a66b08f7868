"""Measure how fast a core, the memory and the disk are, in about eight seconds.

Each kernel is brief and runs many times in turn with the others. Its best times count, since
other work can only slow it down.
"""

import os
import random
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from forerun.domain.machines import Indices
from forerun.domain.units import MIB
from forerun.telemetry.machine import capacity

CPU_S, MEMORY_S, IO_S = 4.5, 1.5, 1.5
COPIED_BYTES = 128 * MIB  # beyond the caches
WRITTEN_BYTES = 16 * MIB


def measure_indices(folder: Path) -> Indices:
    """`folder` is on the disk to try."""
    io = None
    with suppress(OSError):
        io = _rounded(_io_mb_s(folder))
    cpu = 1 / geometric_mean(_best_s(_cpu_kernels(), CPU_S))
    return Indices(cpu=_rounded(cpu), memory=_rounded(_memory_gb_s()), io=io)


def _cpu_kernels() -> list[Callable[[], object]]:
    """Branchy integer work, floating point, and lookups. None depends on Python's own speed."""
    rng = random.Random(0)
    text = bytes(rng.choices(b"etaoin shrdlu", k=16_000))
    numbers = np.array([rng.random() for _ in range(30_000)])
    shuffled, scratch = numbers.argsort(), np.empty_like(numbers)
    return [
        lambda: zlib.compress(text, 6),
        lambda: [np.cumsum(numbers, out=scratch) for _ in range(8)],
        lambda: [numbers.take(shuffled, out=scratch) for _ in range(16)],
    ]


def _memory_gb_s() -> float:
    source = np.ones(min(COPIED_BYTES, capacity().available_bytes // 8), np.uint8)
    target = source.copy()
    return source.size / _best_s([lambda: np.copyto(target, source)], MEMORY_S)[0] / 1e9


def _io_mb_s(folder: Path) -> float:
    block = os.urandom(WRITTEN_BYTES)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:

        def write() -> None:
            file.seek(0)
            file.write(block)
            os.fsync(file.fileno())

        return WRITTEN_BYTES / _best_s([write], IO_S)[0] / 1e6


def _best_s(kernels: list[Callable[[], object]], for_s: float) -> list[float]:
    times_s: list[list[float]] = [[] for _ in kernels]
    until_s = time.perf_counter() + for_s
    while time.perf_counter() < until_s or not times_s[0]:
        for kernel, seen_s in zip(kernels, times_s, strict=True):
            began_s = time.perf_counter()
            kernel()
            seen_s.append(time.perf_counter() - began_s)
    return [median(sorted(seen_s)[: len(seen_s) // 10 + 1]) for seen_s in times_s]


def _rounded(index: float) -> float:
    return float(f"{index:.4g}")
