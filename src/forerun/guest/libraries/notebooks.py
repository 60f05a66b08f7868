"""IPython, which runs a notebook's cells. Each is saved as a file, and treated as the user's."""

from __future__ import annotations

import ast
import functools
import os
import sys
from contextlib import suppress
from typing import Any

from ..events import CELLS_FOLDER
from ..rewrite import rewritten
from ..runtime import Runtime
from ..statements import statements_of


class _Cells:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.statements = runtime, statements_of(runtime)
        # Beside the channel, so that a cell has the same name in each attempt.
        self.folder = os.path.join(os.path.dirname(runtime.trace.channel), CELLS_FOLDER)
        self.file, self.has_magic_line = "", False

    def save(self, source: str, python: str, number: int) -> str:
        self.file = os.path.join(self.folder, f"cell {number}")
        source = source[source.rfind("\n", 0, len(source) - len(source.lstrip())) + 1 :]
        self.has_magic_line = source.startswith("%%")
        self.runtime.code.files.add(self.file)
        self.statements.in_notebook = True
        for text in (python, "#" + source)[: 1 + self.has_magic_line]:  # The last that is Python.
            with suppress(SyntaxError, ValueError):
                ast.parse(text)
                self.runtime.code.sources[self.file] = text.encode()
        with suppress(OSError, ValueError):
            os.makedirs(self.folder, exist_ok=True)
            with open(self.file, "w", encoding="utf-8") as file:
                file.write(source)
        return self.file

    def rewrite(self, tree: ast.Module, is_timed: bool) -> ast.Module:
        if is_timed:  # `%time` does not say which line it is on.
            line = self.runtime.user_place(sys._getframe())[1]
            ast.increment_lineno(tree, 1 if self.has_magic_line else line - 1)
        return rewritten(tree, self.file, self.runtime, with_marks=True)


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    cells, shell_kind = _Cells(runtime), module["core"].interactiveshell.InteractiveShell
    compiler_kind = sys.modules["IPython.core.compilerop"].CachingCompiler
    plain_cache, plain_compile = compiler_kind.cache, compiler_kind.__call__
    plain_transform, plain_init = shell_kind.transform_ast, shell_kind.init_events

    @functools.wraps(plain_cache)
    def cache(compiler: Any, code: str, number: int = 0, raw_code: str | None = None) -> Any:
        file = cells.save(raw_code or code, code, number)
        compiler.get_code_name = lambda *_: file
        return plain_cache(compiler, code, number, raw_code)

    @functools.wraps(plain_compile)
    def compile_(compiler: Any, source: Any, file: str, *arguments: Any, **keywords: Any) -> Any:
        file = cells.file if file.startswith("<timed") else file
        return plain_compile(compiler, source, file, *arguments, **keywords)

    @functools.wraps(plain_transform)
    def transform_ast(shell: Any, tree: Any) -> Any:
        tree, caller = plain_transform(shell, tree), sys._getframe(1).f_code.co_name
        if caller not in ("run_cell_async", "time") or not cells.file:
            return tree
        with runtime.clock.overhead:
            return cells.rewrite(tree, is_timed=caller == "time")

    @functools.wraps(plain_init)
    def init_events(shell: Any) -> None:
        plain_init(shell)
        shell.events.register("post_run_cell", lambda _result: cells.statements.leave())

    compiler_kind.cache, compiler_kind.__call__ = cache, compile_
    shell_kind.transform_ast, shell_kind.init_events = transform_ast, init_events
