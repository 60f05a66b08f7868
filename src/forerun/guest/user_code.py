"""What is known of the user's source as a whole."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from .branches import ENOUGH_FIRINGS
from .sites import LoopSite, Test
from .syntax import LOOPS, called, loads, name_of, walk
from .writes import Program

SHORT_RUNS = 20  # after this many a site runs as written, until the loop around it moves on
QUERY = "<query>"  # stands among the variables that code goes through, when it holds such SQL

_QUERY = re.compile(r"\s*(select|with|update|delete)\s", re.IGNORECASE)
# The cost of these does not follow the size of what they are called on.
_KEYED = {"add", "append", "appendleft", "extend", "get", "setdefault", "update", "discard", "pop"}
_KEYED |= {"popleft", "put", "write", "commit", "flush", "close", "len"}


class UserCode:
    """Rewritten code reads `quiet` and `common`, and writes `seen`.

    Syntax trees would add to the job's memory, so they are parsed again where a loop proves long.
    """

    def __init__(self) -> None:
        self.files = {"<string>"}
        self.adapted_files: set[str] = set()  # of libraries
        self.sources: dict[str, bytes] = {}
        self.defined: defaultdict[str, set[str]] = defaultdict(set)  # files, by a function's name
        self.clock_getters: set[tuple[str, str]] = set()  # functions that only return the time
        self.program = Program()
        self.sites: dict[str, LoopSite] = {}
        self.tests: dict[str, Test] = {}
        self.seen: dict[str, tuple[Any, Any]] = {}  # the sides of tests made in other frames
        self._fired: defaultdict[str, int] = defaultdict(int)  # by `branches.Branch.key`
        self.common: set[str] = set()  # branches that have fired often enough to be sampled
        self.residuals: dict[str, Any] = {}  # by test, for the long loops that are running
        self.quiet: set[str] = set()  # sites that run as written, for speed
        self.thresholds: set[str] = set()  # tests that `threshold_branches` follows
        self._bodies: dict[LoopSite, LoopBody] = {}

    def has_fired(self, key: str) -> bool:
        return key in self._fired

    def count_firing(self, key: str) -> None:
        self._fired[key] += 1
        if self._fired[key] >= ENOUGH_FIRINGS:
            self.common.add(key)

    def rewatch(self, quieted: list[str]) -> None:
        """Inner loops that were short so far may not be from here on."""
        while quieted:
            self.quiet.discard(key := quieted.pop())
            self.sites[key].short_runs = SHORT_RUNS - 2

    def body(self, site: LoopSite) -> LoopBody:
        if site not in self._bodies:
            self._bodies[site] = LoopBody(self, site)
        return self._bodies[site]


class LoopBody:
    """A loop's statements, and the variables that they and later code use as a whole."""

    def __init__(self, code: UserCode, site: LoopSite) -> None:
        self._code, self._trees = code, dict[str, list[ast.AST]]()
        nodes = self._nodes(site.file)
        loop = next((n for n in nodes if isinstance(n, LOOPS) and n.lineno == site.line), None)
        self.header = loop if isinstance(loop, ast.For) else None
        self.statements = loop.body if loop else []
        inside = self._reach(walk(self.statements))
        self.scanned = _used(inside, _KEYED)
        self.measured = _used(inside, _KEYED - {"len"})  # or their length is taken
        last_line = (loop and loop.end_lineno) or site.line
        later = (node for node in nodes if getattr(node, "lineno", 0) > last_line)
        self.used_later = _used(self._reach(later), _KEYED - {"len", "get", "pop", "popleft"})
        self.pops = any(called(node) == "pop" for node in inside)
        inner = [node for node in inside if isinstance(node, LOOPS)]
        # An inner loop ends on its data.
        self.has_episodes = any(isinstance(n, (ast.While, ast.Break)) for n in walk(inner))
        self._trees.clear()

    def _nodes(self, file: str) -> list[ast.AST]:
        if file not in self._trees:
            self._trees[file] = list(ast.walk(ast.parse(self._code.sources.get(file, b""))))
        return self._trees[file]

    def _reach(self, start: Iterable[ast.AST]) -> list[ast.AST]:
        """These nodes, and those of the user's functions that they may call."""
        nodes, seen = list(start), set()
        for node in nodes:
            if (name := called(node)) not in seen:
                seen.add(name)
                for file in self._code.defined.get(name, ()):
                    for function in self._nodes(file):
                        if isinstance(function, ast.FunctionDef) and function.name == name:
                            nodes += walk(function.body)
        return nodes


def _used(nodes: Sequence[ast.AST], but_for: set[str]) -> set[str]:
    texts = (node.value for node in nodes if isinstance(node, ast.Constant))
    queries = any(isinstance(text, str) and _QUERY.match(text) for text in texts)
    return {name_of(use) or "" for use in loads(nodes, but_for)} | ({QUERY} if queries else set())
