"""Measure how fast a core, the memory and the disk are, in about nine seconds.

Each kernel is brief and runs many times in turn with the others. Its best times count, since
other work can only slow it down. The three take turns too, so that a slow spell of the machine
does not cover all the samples of one. Memory and disk get new pages and blocks in each round, and
where those lie changes the speed, so one lucky round must not set their index.
"""

import os
import random
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np

from forerun.domain.machines import Indices
from forerun.domain.units import MIB
from forerun.telemetry.machine import capacity

CPU_S, MEMORY_S, IO_S = 4.5, 1.5, 1.5
ROUNDS = 12
COPIED_BYTES = 128 * MIB  # beyond the caches
WRITTEN_BYTES = 16 * MIB


def measure_indices(folder: Path) -> Indices:
    """`folder` is on the disk to try."""
    kernels = _cpu_kernels()
    cpu_s: list[list[float]] = [[] for _ in kernels]
    copy_s: list[float] = []  # each round's best
    write_s: list[float] = []
    copied_bytes = min(COPIED_BYTES, capacity().available_bytes // 8)
    for _ in range(ROUNDS):
        with suppress(OSError):
            write_s.append(_best_s(_writes_s(folder)))
        for seen_s, more_s in zip(cpu_s, _times_s(kernels, CPU_S), strict=True):
            seen_s += more_s
        copy_s.append(_best_s(_copies_s(copied_bytes)))
    return Indices(
        cpu=_rounded(1 / geometric_mean(map(_best_s, cpu_s))),
        memory=_rounded(copied_bytes / _good_round_s(copy_s) / 1e9),
        io=_rounded(WRITTEN_BYTES / _good_round_s(write_s) / 1e6) if write_s else None,
    )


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


def _copies_s(size_bytes: int) -> list[float]:
    source = np.ones(size_bytes, np.uint8)
    target = source.copy()
    return _times_s([lambda: np.copyto(target, source)], MEMORY_S)[0]


def _writes_s(folder: Path) -> list[float]:
    block = os.urandom(WRITTEN_BYTES)
    # A full sync also waits for the file system's journal, which holds other programs' writes.
    sync = getattr(os, "fdatasync", os.fsync)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:

        def write() -> None:
            file.seek(0)
            file.write(block)
            sync(file.fileno())

        write()  # The first also allocates the blocks.
        return _times_s([write], IO_S)[0]


def _times_s(kernels: list[Callable[[], object]], all_rounds_s: float) -> list[list[float]]:
    times_s: list[list[float]] = [[] for _ in kernels]
    until_s = time.perf_counter() + all_rounds_s / ROUNDS
    while time.perf_counter() < until_s or not times_s[0]:
        for kernel, seen_s in zip(kernels, times_s, strict=True):
            began_s = time.perf_counter()
            kernel()
            seen_s.append(time.perf_counter() - began_s)
    return times_s


def _best_s(times_s: list[float]) -> float:
    return median(sorted(times_s)[: len(times_s) // 10 + 1])


def _good_round_s(rounds_s: list[float]) -> float:
    """The mean of the faster half, without the fastest."""
    return fmean(sorted(rounds_s)[1 : len(rounds_s) // 2 + 1] or rounds_s)


def _rounded(index: float) -> float:
    return float(f"{index:.4g}")
