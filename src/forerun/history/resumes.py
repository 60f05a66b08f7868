"""Which of a job's new files it will look for next time, as one does that resumes from them."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

MOST_MARKED = 20
_LOOKS = frozenset(
    (
        *("exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "access", "glob", "iglob"),
        *("rglob", "listdir", "scandir", "iterdir", "get_last_checkpoint", "latest_checkpoint"),
    )
)
_MAY_LOOK = re.compile("|".join([*_LOOKS, "FileNotFoundError|OSError|IOError|except:"]))
_MISSING = ("FileNotFoundError", "OSError", "IOError", "Exception")
_OTHER_LOOKS = re.compile(r"(?:\[|\btest) +!? *-[defrs] |file\.exists\(|isfile\(|existsSync\(")
_BLANK = re.compile(r"\{[^{}]*\}|%[0-9]*[sd]")


def looked_for(created: Iterable[str], texts: dict[str, str], command: Sequence[str]) -> list[str]:
    """`texts` are the job's scripts, by path."""
    if not (created := sorted(created)):
        return []
    words = [word.rpartition("=")[2] for word in command]
    found = (name for path, text in texts.items() for name in _sought(path, text, words))
    patterns = {os.path.basename(_BLANK.sub("*", name).rstrip("/")) for name in found}
    patterns = {pattern for pattern in patterns if pattern.strip("*.")}
    named = (p for p in created if any(fnmatchcase(os.path.basename(p), x) for x in patterns))
    return list(named)[:MOST_MARKED]


def _sought(path: str, text: str, words: list[str]) -> Iterable[str]:
    if not path.endswith(".py"):
        return [*re.findall(r"[\w./*-]+", text), *words] if _OTHER_LOOKS.search(text) else ()
    try:
        return _Module(ast.parse(text), words).sought() if _MAY_LOOK.search(text) else ()
    except (SyntaxError, ValueError, RecursionError):  # It may be for a newer Python.
        return [*re.findall(r"[\w./*-]+", text), *words]


class _Module:
    """Follows names, whatever their scope, back to the strings that they are made of."""

    def __init__(self, tree: ast.AST, words: list[str]) -> None:
        self._nodes, self._words = list(ast.walk(tree)), words
        self._values: dict[str, list[ast.AST]] = defaultdict(list)
        parameters = {n.name: n.args for n in self._nodes if isinstance(n, ast.FunctionDef)}
        for node in self._nodes:
            for target, value in _bindings(node, parameters):
                self._values[target].append(value)

    def sought(self) -> set[str]:
        pending, seen, found = list(self._looks()), set[str](), set[str]()
        while pending:
            for node in ast.walk(pending.pop()):
                if isinstance(node, ast.JoinedStr):
                    found.add(
                        "".join(
                            str(part.value) if isinstance(part, ast.Constant) else "*"
                            for part in node.values
                        )
                    )
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    found.update([node.value, *self._given_after(node.value)])
                elif (name := _name(node)) and name not in seen:
                    seen.add(name)
                    pending += self._values[name]
                    found.update(self._words if name == "argv" else ())
        return found

    def _looks(self) -> Iterator[ast.AST]:
        for node in self._nodes:
            if isinstance(node, ast.Call) and _name(node.func) in _LOOKS:
                yield node
            elif isinstance(node, ast.Try) and any(map(_catches_missing, node.handlers)):
                calls = (n for part in node.body for n in ast.walk(part) if isinstance(n, ast.Call))
                yield from filter(_reads, calls)

    def _given_after(self, flag: str) -> list[str]:
        return self._words[1:] if flag.startswith("--") else []


def _bindings(node: ast.AST, parameters: dict[str, ast.arguments]) -> Iterator[tuple[str, ast.AST]]:
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from ((_name(each), value) for each in getattr(target, "elts", [target]))
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value):
            yield _name(target), value
        case ast.arguments(args=named, defaults=defaults):
            yield from zip((each.arg for each in named[::-1]), defaults[::-1], strict=False)
        case ast.Call(function, given, keywords) if _name(function) in ("add_argument", "option"):
            flags = (str(word.value) for word in given if isinstance(word, ast.Constant))
            for flag in flags:
                values = [*given, *(each.value for each in keywords if each.arg == "default")]
                yield from ((flag.lstrip("-").replace("-", "_"), value) for value in values)
        case ast.Call(function, given, keywords):
            known = parameters.get(_name(function))
            names = [each.arg for each in known.args if each.arg != "self"] if known else []
            yield from zip(names, given, strict=False)
            yield from ((each.arg, each.value) for each in keywords if each.arg in names)


def _name(node: ast.AST | None) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


def _catches_missing(handler: ast.ExceptHandler) -> bool:
    return not handler.type or any(_name(node) in _MISSING for node in ast.walk(handler.type))


def _reads(call: ast.Call) -> bool:
    modes = (node.value for node in ast.walk(call) if isinstance(node, ast.Constant))
    writes = any(mode in ("w", "wb", "wt", "a", "ab", "x") for mode in modes)
    return bool(re.match("open|load|read|restore", _name(call.func))) and not writes
