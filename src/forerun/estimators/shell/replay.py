"""When a list of tasks would end on the job's slots and cores, and at what memory. Pure."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple


class Work(NamedTuple):
    wall_s: float
    cpu_s: float
    ram_bytes: float
    threads: int = 1
    needs: tuple[int, ...] = ()
    dispatch_s: float = 0.0  # the launcher starts no other task for this long


class Replayed(NamedTuple):
    wall_s: float
    ram_bytes: float
    peak_cores: float
    at_peak: int  # the largest of the tasks that ran when memory peaked


def replay(works: Sequence[Work], slots: int, cores: float, *, batches: bool = False) -> Replayed:
    """Tasks start in order as slots come free; with `batches`, only once all slots are free.

    Tasks that want more cores than there are slow each other down alike.
    """
    slots = slots or sum(work.threads for work in works)
    waiting = [len(work.needs) for work in works]
    followers: dict[int, list[int]] = {}
    for index, work in enumerate(works):
        for need in work.needs:
            followers.setdefault(need, []).append(index)
    ready = [index for index, count in enumerate(waiting) if not count]
    running: list[tuple[float, int]] = []  # by when they end on `worked_s`, the tasks' own clock
    now_s = worked_s = dispatched_s = demand = ram_bytes = peak_bytes = peak_cores = 0.0
    used = in_batch = at_peak = largest = 0
    while ready or running:
        threads = min(works[ready[0]].threads, slots) if ready else 0
        may_start = bool(ready) and (in_batch if batches else used) + threads <= slots
        slowdown = max(demand / cores, 1.0)
        end_s = now_s + (running[0][0] - worked_s) * slowdown if running else float("inf")
        start_s = max(now_s, dispatched_s) + works[ready[0]].dispatch_s if may_start else end_s
        if may_start and start_s < end_s:
            now_s, worked_s = start_s, worked_s + (start_s - now_s) / slowdown
            work = works[index := heapq.heappop(ready)]
            if not running or work.ram_bytes > works[largest].ram_bytes:
                largest = index
            heapq.heappush(running, (worked_s + work.wall_s, index))
            used, in_batch, dispatched_s = used + threads, in_batch + threads, now_s
            demand, ram_bytes = demand + _cores(work), ram_bytes + work.ram_bytes
            peak_cores = max(peak_cores, min(demand, cores))
            if ram_bytes > peak_bytes:
                peak_bytes, at_peak = ram_bytes, largest
            continue
        now_s, (worked_s, index) = end_s, heapq.heappop(running)
        work = works[index]
        used -= min(work.threads, slots)
        demand, ram_bytes = demand - _cores(work), ram_bytes - work.ram_bytes
        if not running and in_batch >= slots:
            in_batch = 0
        for follower in followers.get(index, ()):
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return Replayed(now_s, peak_bytes, peak_cores, at_peak)


def most_together(sizes_bytes: Sequence[float], threads: Sequence[int], slots: int) -> float:
    """The memory of the largest tasks that the slots could hold at once."""
    if not slots:
        return sum(sizes_bytes)
    best_bytes = 0.0
    pairs = [(size, min(count, slots)) for size, count in zip(sizes_bytes, threads, strict=True)]
    for order in (sorted(pairs, reverse=True), sorted(pairs, key=lambda p: -p[0] / p[1])):
        free, total_bytes = slots, 0.0
        for size_bytes, count in order:
            if count <= free:
                free, total_bytes = free - count, total_bytes + size_bytes
        best_bytes = max(best_bytes, total_bytes)
    return best_bytes


def _cores(work: Work) -> float:
    return work.cpu_s / work.wall_s if work.wall_s > 0 else 0.0
