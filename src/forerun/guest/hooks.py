"""The builtins that rewritten code calls."""

from __future__ import annotations

import builtins
import sys
from _thread import get_ident
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, compress, islice, repeat
from operator import length_hint
from time import monotonic
from typing import Any

from . import callees, copies, growth, workers
from .iterator_kinds import find_source, length_of, taken_from, walk_arguments, walked_again
from .job_time import JobTime
from .loop import HandoutCosts, Loop
from .native import read_locals
from .rewrite import compile_source
from .runtime import Runtime
from .sources import InMemory, RatioSource, Source
from .statements import Statements

_MANY = sys.maxsize


class Hooks:
    def __init__(self, runtime: Runtime, costs: HandoutCosts | None = None) -> None:
        self.runtime = runtime
        self.costs = costs or HandoutCosts(
            _item_overhead_s(), _piece_overhead_s(), _tick_overhead_s()
        )

    def install(self) -> None:
        runtime, time = self.runtime, JobTime(self.runtime)
        for name, hook in {
            "quiet": runtime.code.quiet,
            "residuals": runtime.code.residuals,
            "seen": runtime.code.seen,
            "fired": runtime.code.count_firing,
            "common": runtime.code.common,
            "thresholds": _Thresholds(runtime),
            "runtime": runtime,
            "statements": Statements(runtime),
            "adapted": self.adapted,
            "adapt": self.adapt,
            "miss": runtime.misses,
            "forever": repeat(()),
            "loop": self.loop,
            "fill": self.fill,
            "shift": time.shift,
            "clock": time.clock,
            "copy": partial(copies.watched, runtime),
            "decorator": self.decorator,
            "waive": self.waive,
            "gpu": self.gpu,
        }.items():
            setattr(builtins, f"__forerun_{name}__", hook)

    def loop(self, key: str, items: Any) -> Any:
        runtime = self.runtime
        if get_ident() != runtime.thread or not (key in runtime.code.sites or _learn(runtime, key)):
            return items
        if runtime.code.sites[key].awaits and not workers.is_only_task():
            runtime.code.quiet.add(key)  # Asking walks every task, so each of them must not ask.
            return items
        iterator = iter(items)
        started_s = runtime.clock.read()
        if runtime.paddings.kept:
            runtime.paddings.review()
        length = None if iterator is items else length_of(items)
        frame, reads = sys._getframe(1), runtime.code.sites[key].reads
        walk = None if runtime.code.sites[key].prunes else walk_arguments(iterator)

        def find() -> Source:
            if walk:
                return walked_again(iterator, walk)
            scope = read_locals(frame) if reads and frame.f_code.co_flags & 1 else {}
            reader = reads and taken_from(eval(reads, frame.f_globals, scope))
            source = reader or find_source(iterator, length)
            takes_more = runtime.code.sites[key].takes_more and isinstance(source, InMemory)
            return RatioSource(source) if takes_more else source

        loop = Loop(runtime, key, frame, find)
        # The rest of our work for a short run takes about twice what this much did.
        runtime.clock.overhead.total_s += 3 * min(runtime.clock.read() - started_s, 1e-5)
        return chain.from_iterable(_chunks(loop, iterator, self.costs))

    def adapted(self, adapter: str, items: Any) -> Any:
        from .libraries.rewrite import adapted_loop

        iterator = iter(items)
        length = None if iterator is items else length_of(items)
        loop = adapted_loop(self.runtime, adapter, sys._getframe(1), iterator, length)
        return chain.from_iterable(_chunks(loop, iterator, self.costs)) if loop else iterator

    def adapt(self, module: dict[str, Any]) -> None:
        from .libraries.rewrite import adapt

        adapt(module, self.runtime)

    def fill(self, key: str, gathered: Any) -> Any:
        """Give a comprehension's result the items that its loop skipped."""
        site = self.runtime.code.sites.get(key)
        if site and site.last_leap[1] and get_ident() == self.runtime.thread:
            (loop, skipped, ran), site.last_leap = site.last_leap, (0, 0, 0)
            with self.runtime.clock.overhead:
                count = round(len(gathered) * skipped / ran)
                if count and (filling := growth.pad(gathered, count, len(gathered), [])):
                    self.runtime.paddings.keep(loop, [filling])
                    filling.let_go()
                elif count:
                    self.runtime.trace.note("short_container", site.file, site.line)
        return gathered

    def decorator(self, file: str, decorator: Any) -> Any:
        """A compiler gets the function as it was written."""
        if file not in self.runtime.code.sources or not callees.is_compiler(decorator):
            return decorator

        def plain(function: Any) -> Any:
            with self.runtime.clock.overhead:
                callees.restore_code(function, self.runtime.code.sources[file], file)
            return decorator(function)

        return plain

    def waive(self, file: str, line: int) -> bool:
        """After a leap the results are wrong, so an assertion on them says nothing."""
        clock = self.runtime.clock
        if clock.leaps or clock.guesses:
            self.runtime.trace.note("assertion_waived", file, line)
        return bool(clock.leaps or clock.guesses)

    def gpu(self, answer: Any) -> Any:
        if not answer:
            frame = sys._getframe(1)
            self.runtime.trace.note("cuda_missing", frame.f_code.co_filename, frame.f_lineno)
        return answer


class _Thresholds(dict[str, Any]):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def __missing__(self, key: str) -> Any:
        if key not in self.runtime.thresholds:
            _learn(self.runtime, key)
        return self.setdefault(key, self.runtime.thresholds[key])


def _learn(runtime: Runtime, key: str) -> bool:
    """A function that was pickled whole comes rewritten, from a file that we have not read."""
    file = key.rsplit(":", 2)[0]
    if file not in runtime.code.files:
        runtime.code.files.add(file)
        with suppress(OSError), open(file, "rb") as source:
            compile_source(source.read(), file, runtime)
    return key in runtime.code.sites


def _chunks(loop: Loop, iterator: Any, costs: HandoutCosts) -> Iterator[Iterator[Any]]:
    """Within a stride the items pass through C alone, so a tight loop keeps its speed."""
    tickets = repeat(True, _MANY)
    counted = compress(iterator, tickets)
    for size in loop.strides(lambda: _MANY - length_hint(tickets), costs):
        yield islice(counted, size)


def _piece_overhead_s() -> float:
    def timed_s() -> float:
        tickets, started_s = repeat(True, _MANY), monotonic()

        def taken() -> int:
            return _MANY - length_hint(tickets)

        sizes = (min(1, _MANY) for _ in range(300) if taken() >= 0 and monotonic())
        for _ in chain.from_iterable(islice(tickets, size) for size in sizes):
            pass
        return (monotonic() - started_s) / 300

    return 0.8 * min(timed_s() for _ in range(3))


def _tick_overhead_s() -> float:
    def written_s(n: int = 0) -> float:
        started_s = monotonic()
        while n < 1000:
            n += 1
        return monotonic() - started_s

    def rewritten_s(n: int = 0) -> float:
        started_s = monotonic()
        for () in repeat(()):
            if not n < 1000:
                break
            n += 1
        return monotonic() - started_s

    # Python speeds a function up only after some calls.
    fastest_s = [min(timed() for _ in range(12)) for timed in (written_s, rewritten_s)]
    return max(fastest_s[1] - fastest_s[0], 0.0) / 1000


def _item_overhead_s() -> float:
    def timed_s(items: Any) -> float:
        started_s = monotonic()
        for _ in items:
            pass
        return (monotonic() - started_s) / 5000

    plain_s = min(timed_s(repeat(1, 5000)) for _ in range(3))
    wrapped = (chain(islice(compress(repeat(1), repeat(True, _MANY)), 5000)) for _ in range(3))
    # Part of it hides behind the body's own work.
    return max(min(map(timed_s, wrapped)) - plain_s, 0.0) * 0.8
