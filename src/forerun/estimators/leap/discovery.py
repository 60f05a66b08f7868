"""Find the loops of a library that we have no guide to, by asking a silent job where it is."""

import ast
import os
import re
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache

from forerun.estimators.leap.trace import SourceLine, Trace
from forerun.estimators.probing.untrusted import source
from forerun.guest.stacks import QUESTION
from forerun.guest.syntax import FUNCTIONS, LOOPS, SUSPENDS, walk
from forerun.sandbox.session import Job

SILENT_S = 2.0
PATIENCE_SHARE = 0.2  # of the budget; a phase that ends within it is better measured whole
LEAST_ANSWERS = 4
# Their loops are the inside of one step, or wait for other processes.
_NO_PHASES = re.compile(r"-packages/(torch|tensorflow|jax|numpy|pandas|joblib|tqdm|simpy)/")


class Discovery:
    def __init__(self, budget_s: float) -> None:
        self.files: frozenset[str] = frozenset()
        self._patience_s = PATIENCE_SHARE * budget_s

    def look(self, job: Job, trace: Trace, left_s: float) -> None:
        """Once `files` has some, the job should start again with those rewritten."""
        heard_s = max((process.to_s for process in trace.processes()), default=None)
        silent_s = 0.0 if heard_s is None else time.monotonic() - heard_s
        if heard_s is None or silent_s < min(SILENT_S, self._patience_s / 2):
            return
        for pid in job.pids():
            with suppress(OSError):
                os.kill(pid, QUESTION)
        stacks = [places for at_s, places in trace.stacks if at_s > heard_s]
        # Another attempt has to get this far again, and then leap.
        affordable = left_s > heard_s - job.started_at_s + 2 * self._patience_s
        if silent_s > self._patience_s and len(stacks) >= LEAST_ANSWERS and affordable:
            self.files = looping_files(stacks)


def looping_files(stacks: list[list[SourceLine]]) -> frozenset[str]:
    """Files with a loop that the job was inside most of the time."""
    looks: Counter[SourceLine] = Counter()
    lines = {place.file: _loop_lines(place.file) for place in {p for s in stacks for p in s}}
    for stack in stacks:
        looks.update({SourceLine(p.file, lines[p.file].get(p.line, 0)) for p in stack})
    return frozenset(p.file for p, count in looks.items() if p.line and count > 0.8 * len(stacks))


@lru_cache(maxsize=256)
def _loop_lines(file: str) -> dict[int, int]:
    """For each line inside a loop that could be leapt, the line of the outermost."""
    found: dict[int, int] = {}
    with suppress(OSError, SyntaxError, ValueError):
        tree = None if _NO_PHASES.search(file) else ast.parse(source(file))
        functions = [n for n in ast.walk(tree) if isinstance(n, FUNCTIONS)] if tree else []
        for node in (n for function in functions for n in walk(ast.iter_child_nodes(function))):
            if isinstance(node, LOOPS) and not any(isinstance(n, SUSPENDS) for n in walk([node])):
                for line in range(node.lineno, (node.end_lineno or 0) + 1):
                    found.setdefault(line, node.lineno)
    return found
