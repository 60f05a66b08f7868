"""Rewrite a shell script so that it reports each command, and takes its loops' items from us.

Every edit stays within its line, so the shell's own messages keep their line numbers.
"""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from forerun.estimators.shell.commands import CHORES, LAUNCHERS, Unreadable

_BUILTINS = frozenset(
    ": . [ [[ alias bg break builtin caller cd command compgen complete continue declare dirs "  # noqa: SIM905
    "disown echo enable eval exec exit export false fg getopts hash jobs kill let local logout "
    "mapfile popd printf pushd pwd read readarray readonly return set shift shopt source test "
    "times trap true type typeset ulimit umask unalias unset wait module ml { }".split()
)
# These take no time, and the script needs what they print.
_INSTANT = frozenset(
    "basename dirname date seq realpath readlink nproc hostname mktemp ls expr which uname id "  # noqa: SIM905
    "whoami tput getconf bc".split()
)
_ONLY_TELL = ("echo", "printf", "let", "[", "test", "wait")
_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")
_CLOSE_LOOP = "done; } 7>&1 >&7; __fr_do end; }"
_NEXT = "{ while __fr_do next; do"
# The grammar takes the keyword `time` for a command, and then misreads what follows it.
_TIMED = re.compile(
    rb"(?m)(?:^|(?<=[;&|({])|(?<=\bdo )|(?<=\bthen ))([ \t]*)time(?: -p)? +(?=[\w{(\"$./])"
)


@dataclass(frozen=True, kw_only=True)
class Site:
    """A command or a loop in a script."""

    key: str  # the same in every trial
    where: str
    source: str
    pipeline: str = ""  # shared by the commands that run together as one stage
    words: tuple[str, ...] = ()  # as written
    feeds: bool = False  # the script itself reads what it prints
    chore: bool = False
    is_tested: bool = False  # the script looks at its exit status
    is_last: bool = False  # no command of its script runs after it
    is_loop: bool = False
    backgrounds: bool = False  # the loop starts background jobs
    throttles: bool = False  # and it waits for some of them
    in_batches: bool = False  # or for all of them, now and then
    carries: bool = False  # an iteration leaves a variable that later commands use
    unreadable: str | None = None  # why the loop has to run whole
    within: tuple["Site", ...] = ()  # the loops around it that have to run whole


@dataclass
class Script:
    text: bytes
    sites: list[Site] = field(default_factory=list)
    functions: frozenset[str] = frozenset()
    sourced: tuple[str, ...] = ()  # as written


def rewrite(text: bytes, name: str, *, key: str, path: str | None, first_site: int) -> Script:
    """Sites are numbered from `first_site`. Inline code has no `path`, and no line numbers."""
    text = _TIMED.sub(rb"\1", text)
    root = _parser().parse(text).root_node
    while (end_byte := _missed_line_end(text, root)) is not None:
        text = text[:end_byte] + b";" + text[end_byte:]
        root = _parser().parse(text).root_node
    if root.has_error:
        line = next((n.start_point.row for n in _walk(root) if n.is_error or n.is_missing), 0)
        raise Unreadable(f"line {line + 1} of {name} could not be parsed")
    return _Rewriter(text, root, name, key, path, first_site).script()


def _missed_line_end(text: bytes, root: Node) -> int | None:
    """After a pipeline of three commands, the grammar may run on into the next line."""
    for node in _walk(root):
        if node.type in ("command", "redirected_statement", "file_redirect"):
            parts = [child for child in node.children if child.type != "comment"]
            for before, after in pairwise(parts):
                between = text[before.end_byte : after.start_byte + 1].replace(b"\\\n", b"")
                if b"\n" in between and b"<<" not in (node.text or b"") and between[:1] != b";":
                    return before.end_byte
    return None


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class _Rewriter:
    def __init__(
        self, text: bytes, root: Node, name: str, key: str, path: str | None, first_site: int
    ) -> None:
        self._text, self._root = text, root
        self._name, self._key, self._path, self._first_site = name, key, path, first_site
        self._sites: list[Site] = []
        self._sourced: list[str] = []
        self._edits: list[tuple[int, int, str]] = []
        self._functions = {
            _text(node.child_by_field_name("name")): node
            for node in _walk(root)
            if node.type == "function_definition"
        }
        starts = (
            node.start_byte
            for node in _walk(root)
            if node.type == "command" and _words(node)[0] not in ("echo", "printf", "wait", "exit")
        )
        self._last_byte = max(starts, default=0)

    def script(self) -> Script:
        self._visit(self._root, ())
        pieces, done = [], 0
        for start, stop, new in sorted(self._edits, key=lambda edit: edit[:2]):
            if start >= done:
                pieces += [self._text[done:start], os.fsencode(new)]
                done = stop
        text = b"".join([*pieces, self._text[done:]])
        return Script(text, self._sites, frozenset(self._functions), tuple(self._sourced))

    def _visit(self, node: Node, within: tuple[Site, ...]) -> None:
        after = node.next_sibling
        detached = after is not None and after.type == "&" and _is_statement(node)
        if detached:
            self._insert(node.start_byte, f"{{ __fr_background {self._add(node)}; ")
        if node.type in _LOOPS and self._works(node.child_by_field_name("body")):
            within = self._loop(node, within)
        elif node.type == "command":
            self._command(node, within)
        elif self._path and _text(node) in ("BASH_SOURCE", "BASH_SOURCE[0]"):
            self._own_path(node)
            return
        for child in node.children:
            self._visit(child, within)
        if detached:
            self._insert(node.end_byte, "; }")

    def _own_path(self, node: Node) -> None:
        """The copy that runs lies elsewhere, so a script that looks for itself is told."""
        name = f"__fr_script{self._first_site}"
        if not any(new == name for _, _, new in self._edits):
            self._edits.insert(0, (0, 0, f"{name}={shlex.quote(self._path or '')}; "))
        self._replace(node, name)

    def _command(self, node: Node, within: tuple[Site, ...]) -> None:
        head, arguments = node.child_by_field_name("name"), node.children_by_field_name("argument")
        name = _text(head)
        if head is None:
            return
        if name == "wait":
            self._replace(head, "__fr_wait")
        elif name in ("source", ".") and arguments and arguments[0].type != "process_substitution":
            self._sourced.append(_text(arguments[0]))
            self._insert(arguments[0].start_byte, '"$(__fr_do source ')
            self._insert(arguments[0].end_byte, ')"')
        elif name == "eval" and self._is_reported(node):
            self._insert(head.start_byte, f"__fr_run {self._stage(node, within)} ")
        elif name == "exec" and self._is_reported(node):
            self._replace(head, f"__fr_exec {self._stage(node, within)}")
        elif self._is_reported(node) or (name in ("echo", "printf") and _appends(node)):
            self._insert(head.start_byte, f"__fr_run {self._stage(node, within)} ")

    def _is_reported(self, command: Node) -> bool:
        words = _words(command)
        if words[0] == "exec":
            return len(words) > 1 and not words[1].startswith("-")
        if words[0] == "eval":  # Of a command kept in a variable, not of a tool's set-up code.
            return len(words) == 2 and bool(re.fullmatch(r'"?\$\{?\w+\}?"?', words[1]))
        if words[0] in _BUILTINS or words[0] in _INSTANT or words[0] in self._functions:
            return False
        if not _is_substituted(command):
            return True
        first = next(n for n in _walk(_stage_of(command)) if n.type == "command")
        on_text = _words(first)[0] in ("echo", "printf", "jobs", *_INSTANT) or "<<<" in _text(first)
        return not on_text

    def _works(self, node: Node | None) -> bool:
        return any(
            found.type == "command" and self._is_reported(found) for found in self._reach(node)
        )

    def _reach(self, node: Node | None) -> Iterator[Node]:
        """The nodes within it, and within the functions that it calls."""
        pending, seen = [node] if node else [], set()
        while pending:
            for found in _walk(pending.pop()):
                yield found
                name = _words(found)[0] if found.type == "command" else ""
                if name in self._functions and name not in seen:
                    seen.add(name)
                    pending.append(self._functions[name])

    def _stage(self, node: Node, within: tuple[Site, ...]) -> int:
        stage, words = _stage_of(node), _words(node)
        readers = (
            found.type in _LOOPS or (found.type == "command" and _words(found)[0] in LAUNCHERS)
            for found in _walk(stage)
            if found != node
        )
        return self._add(
            stage,
            node.end_byte,
            pipeline=f"{self._key}@{stage.start_byte}",
            words=words,
            feeds=_is_substituted(node) or any(readers),
            is_tested=_is_tested(stage),
            chore=os.path.basename(words[0]) in CHORES,
            within=within,
        )

    def _loop(self, node: Node, within: tuple[Site, ...]) -> tuple[Site, ...]:
        body = node.child_by_field_name("body")
        assert body is not None
        try:
            _check_body(body)
            reached = list(self._reach(body))
            commands = [_words(found) for found in reached if found.type == "command"]
            backgrounds = any(n.type == "&" and _is_statement(n.prev_sibling) for n in reached)
            polls = any(n.type == "while_statement" for n in reached) or any(
                words[0] in ("wait", "jobs", "read") for words in commands
            )
            number = self._first_site + len(self._sites)
            counter = self._header(node, body, number)
        except Unreadable as error:
            self._add(node, is_loop=True, unreadable=str(error))
            return (*within, self._sites[-1])
        self._add(
            node,
            is_loop=True,
            backgrounds=backgrounds,
            throttles=backgrounds and polls,
            in_batches=("wait",) in commands
            or any(words[0] == "wait" and "[@]" in words[-1] for words in commands),
            carries=self._carries(node, reached, counter),
            within=within,
        )
        self._replace(body.children[-1], _CLOSE_LOOP)
        return within

    def _header(self, node: Node, body: Node, number: int) -> str:
        """Rewrites all up to `do`, and returns the loop's variable."""
        keyword, do = node.children[0], body.children[0]
        conditions = [c for c in node.children_by_field_name("condition") if c.is_named]
        if node.type == "for_statement":
            variable = node.child_by_field_name("variable")
            if keyword.type != "for" or variable is None:
                raise Unreadable("it waits for a choice")
            listed = next((child for child in node.children if child.type == "in"), None)
            if listed:
                self._edits.append((node.start_byte, listed.end_byte, f"{{ __fr_do for {number}"))
            else:
                self._edits.append(
                    (node.start_byte, do.start_byte, f'{{ __fr_do for {number} "$@"; ')
                )
            self._replace(do, f"{_NEXT} {_text(variable)}=$__fr_item;")
            return _text(variable)
        if node.type == "while_statement" and keyword.type == "while":
            reads = [n for c in conditions for n in _walk(c) if _words(n)[:1] == ("read",)]
            if reads:
                self._read_header(node, do, reads, number)
                return ""
        name, step = _counter(node, conditions, body)
        header = self._text[node.start_byte : do.end_byte].decode(errors="surrogateescape")
        listing = f'{{ __fr_do numbers {number} "$({header} echo "${name}"; {step} done)"; '
        self._edits.append((node.start_byte, do.end_byte, f"{listing}{_NEXT} {name}=$__fr_item;"))
        return name

    def _read_header(self, node: Node, do: Node, reads: list[Node], number: int) -> None:
        condition = self._text[node.start_byte : do.start_byte].decode(errors="replace")
        options = " ".join(word for word in _words(reads[0])[1:] if not word.isidentifier())
        inner = (n for n in _walk(do.parent or do) if _words(n)[:1] == ("read",))
        if len(reads) > 1 or any(map(_takes_loops_input, inner)):
            raise Unreadable("it reads several lines at a time")
        separator = re.search(r"-r?d ?(\S+)", options)
        if re.search(r"-r?[nNt]", options) or (
            separator and separator[1] not in ("''", '""', r"$'\0'")
        ):
            raise Unreadable("it does not read whole lines")
        descriptor = re.search(r"(?:-r?u ?|<&)(\d)", condition)
        fd, ends = descriptor[1] if descriptor else "0", "null" if separator else "line"
        self._replace(node.children[0], f"{{ __fr_lines {number} {ends} <&{fd}; {_NEXT} {{")
        self._replace(do, f'}} {fd}<"$__fr_item" || continue;')

    def _carries(self, loop: Node, reached: list[Node], counter: str) -> bool:
        assigned: set[str] = set()
        carried: set[str] = set()
        for node in reached:
            if (name := _assigned(node)) and "$!" not in _text(node):
                if name not in assigned and _builds_on_itself(node, name):
                    carried.add(name)
                assigned.add(name)
        first_use: dict[str, bool] = {}  # whether it is read before it is set, as `prev` is
        for node in reached:
            if node.type == "variable_name" and node.parent is not None:
                first_use.setdefault(_text(node), "expansion" in node.parent.type)
        carried |= {name for name in assigned if first_use.get(name)}
        users = [
            node
            for node in (*reached, *_walk(self._root, after=loop.end_byte))
            if (node.type == "command" and _words(node)[0] not in _ONLY_TELL)
            or node.type in ("for_statement", "file_redirect")
            or (node.type == "variable_assignment" and _assigned(node) not in carried)
        ]
        return any(_mentions(node, name) for name in carried - {counter} for node in users)

    def _add(self, node: Node, end_byte: int = 0, **traits: object) -> int:
        line = f":{node.start_point.row + 1}" if self._path else ""
        whole = node.parent if node.parent and node.parent.type == "redirected_statement" else node
        source = _text(whole).replace("\\\n", " ").partition("\n")[0]
        self._sites.append(
            Site(
                key=f"{self._key}#{len(self._sites)}",
                where=f"{self._name}{line}" if line else os.path.basename(source.split()[0]),
                source=" ".join(source.split())[:200],
                is_last=(end_byte or node.end_byte) > self._last_byte
                and not _loop_around(node)
                and not _is_in(node, "function_definition")
                and not _is_substituted(node),
                **traits,  # type: ignore[arg-type]
            )
        )
        return self._first_site + len(self._sites) - 1

    def _insert(self, position: int, new: str) -> None:
        self._edits.append((position, position, new))

    def _replace(self, node: Node, new: str) -> None:
        self._edits.append((node.start_byte, node.end_byte, new))


def _check_body(body: Node) -> None:
    if body.type != "do_group":
        raise Unreadable("its body is not between `do` and `done`")
    for node in _walk(body):
        words = _words(node)
        if words[:1] == ("return",) and not _follows_failure(node):
            raise Unreadable("it may return early")
        if words[:1] == ("break",) and _loop_around(node) == body.parent:
            raise Unreadable("it may stop early, at a `break`")
        if words[:1] in (("break",), ("continue",)) and words[1:] not in ((), ("1",)):
            raise Unreadable(f"it has a `{' '.join(words)}`")


def _follows_failure(node: Node) -> bool:
    return _words(node)[1:] not in ((), ("0",))


def _counter(loop: Node, conditions: list[Node], body: Node) -> tuple[str, str]:
    """The variable that a loop counts with, and the statement in its body that moves it."""
    changes = [node for node in _walk(body) if _assigned(node)]
    if loop.type == "c_style_for_statement":
        names = {_assigned(n) for c in loop.children_by_field_name("update") for n in _walk(c)}
        names -= {""}
        tested = [n for n in changes if any(_mentions(c, _assigned(n)) for c in conditions)]
        if len(names) != 1 or not conditions or tested:
            raise Unreadable("it does not simply count")
        return names.pop(), ""
    test = conditions[0]
    steps = [node for node in changes if _mentions(test, _assigned(node))]
    compares = re.search(r"-(lt|le|gt|ge|ne|eq)\b|[<>]", _text(test))
    if len(conditions) == 1 and len(steps) == 1 and compares and not _runs_commands(test):
        step = next(s for s in body.children if s.end_byte >= steps[0].end_byte)
        plain = step.type in ("variable_assignment", "compound_statement", "command")
        others = {_assigned(node) for node in changes} - {_assigned(steps[0])}
        if (
            plain
            and _builds_on_itself(steps[0], _assigned(steps[0]))
            and not any(_mentions(step, name) for name in others)
            and (not _runs_commands(step) or re.search(r"^let |\bexpr ", _text(step)))
        ):
            return _assigned(steps[0]), f"{_text(step)};"
    raise Unreadable("it runs until a condition holds")


def _runs_commands(node: Node) -> bool:
    return any(found.type == "command" for found in _walk(node))


def _assigned(node: Node) -> str:
    """The variable that the node sets, if any."""
    if node.type == "variable_assignment":
        return _text(node.child_by_field_name("name")).partition("[")[0]
    arithmetic = node.type in ("postfix_expression", "unary_expression", "binary_expression")
    if arithmetic or _words(node)[:1] == ("let",):
        text = _text(node).removeprefix("let ").strip("\"'")
        found = re.match(r"(\w+) *(?:\+\+|--|[-+*/]?=(?![=~]))|(?:\+\+|--)(\w+)", text)
        if found and not (arithmetic and _is_in(node, "test_command") and "=" in text):
            return found[1] or found[2]
    return ""


def _builds_on_itself(node: Node, name: str) -> bool:
    left, _, right = _text(node).partition("=")
    return not right or left.rstrip()[-1] in "+-*/]" or bool(re.search(rf"\b{name}\b", right))


def _mentions(node: Node, name: str) -> bool:
    return any(n.type in ("variable_name", "word") and _text(n) == name for n in _walk(node))


def _takes_loops_input(read: Node) -> bool:
    if "<" in _text(read) or "-u" in _words(read):
        return False
    parent = read.parent
    while parent is not None and parent.type != "do_group":
        if parent.type in ("redirected_statement", "pipeline"):
            return False
        parent = parent.parent
    return True


def _appends(command: Node) -> bool:
    parent = command.parent
    return (
        parent is not None
        and parent.type == "redirected_statement"
        and any(_text(r).startswith(">>") for r in parent.children_by_field_name("redirect"))
        and (_loop_around(command) is not None or _is_in(command, "function_definition"))
    )


def _stage_of(command: Node) -> Node:
    """The pipeline that a command is in, or the command that reads it through `<(...)`."""
    stage, parent = command, command.parent
    while parent is not None:
        if parent.type == "pipeline" or _is_in(stage, "process_substitution", below=parent):
            stage = parent
        elif parent.type not in ("redirected_statement", "process_substitution", "file_redirect"):
            break
        parent = parent.parent
    return stage


def _is_in(node: Node, kind: str, below: Node | None = None) -> bool:
    parent = node.parent
    while parent is not None and parent != below:
        if parent.type == kind:
            return below is None or below.type in ("command", "redirected_statement")
        parent = parent.parent
    return False


def _is_tested(node: Node) -> bool:
    while node.parent is not None and node.parent.type == "redirected_statement":
        node = node.parent
    parent = node.parent
    if parent is None:
        return False
    if parent.type == "list":
        return parent.children[0] == node or _is_tested(parent)
    return parent.type == "negated_command" or node in parent.children_by_field_name("condition")


def _is_substituted(node: Node) -> bool:
    return _is_in(node, "command_substitution")


def _loop_around(node: Node) -> Node | None:
    parent = node.parent
    while parent is not None and parent.type not in _LOOPS:
        parent = parent.parent
    return parent


def _is_statement(node: Node | None) -> bool:
    """False for an operand of arithmetic's `&`, and for a statement with a here-document."""
    return (
        node is not None
        and node.parent is not None
        and "expression" not in node.parent.type
        and not any(found.type == "heredoc_redirect" for found in _walk(node))
    )


def _words(node: Node) -> tuple[str, ...]:
    if node.type != "command":
        return ()
    arguments = node.children_by_field_name("argument")
    return (_text(node.child_by_field_name("name")), *map(_text, arguments))


def _text(node: Node | None) -> str:
    return os.fsdecode(node.text or b"") if node else ""


def _walk(node: Node, after: int = 0) -> Iterator[Node]:
    pending = [node]
    while pending:
        found = pending.pop()
        if found.start_byte >= after:
            yield found
        pending += reversed(found.children)
