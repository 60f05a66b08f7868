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
from forerun.estimators.shell.syntax import (
    LOOPS,
    appends,
    assigned_name,
    builds_on_itself,
    check_body,
    counter_of,
    is_in,
    is_statement,
    is_substituted,
    is_tested,
    loop_around,
    may_break,
    mentions,
    period_of,
    reads_a_file,
    stage_of,
    takes_loops_input,
    text_of,
    walk,
    words_of,
)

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
_MAY_STOP = "it may stop early, at a `break`"
_CLOSE_LOOP = "done; } 7>&1 >&7; __fr_do end; }"
_NEXT = "{ while __fr_do next; do"
_NAME = re.compile(rb"[A-Za-z_]\w*|\d")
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
    period: int = 0  # the N of a test such as `i % N` on the loop's variable
    may_stop: bool = False  # at a `break`; it runs whole if a sample shows that it does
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
    text = _TIMED.sub(rb"\1", text.rstrip(b"\\\n") + b"\n")
    root = _parser().parse(text).root_node
    while (braced := _with_braces(text, root)) != text:
        text, root = braced, _parser().parse(braced).root_node
    while (end_byte := _missed_line_end(text, root)) is not None:
        text = text[:end_byte] + b";" + text[end_byte:]
        root = _parser().parse(text).root_node
    for node in walk(root) if root.has_error else ():
        # The grammar trips over some `${...}` and arithmetic, which are left as they are anyway.
        harmless = any(is_in(node, kind) for kind in ("expansion", "arithmetic_expansion"))
        if (node.is_error or node.is_missing) and not harmless:
            raise Unreadable(f"line {node.start_point.row + 1} of {name} could not be parsed")
    return _Rewriter(text, root, name, key, path, first_site).script()


def _with_braces(text: bytes, root: Node) -> bytes:
    """In the likes of `$a/$b/$c`, the grammar ends the word at a `$`."""
    lone = (
        n for n in walk(root) if n.type == "$" and n.parent and "expansion" not in n.parent.type
    )
    for at in sorted((node.end_byte for node in lone), reverse=True):
        if name := _NAME.match(text, at):
            text = b"%s{%s}%s" % (text[:at], name[0], text[name.end() :])
    return text


def _missed_line_end(text: bytes, root: Node) -> int | None:
    """After a pipeline of three commands, the grammar may run on into the next line."""
    for node in walk(root):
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
            text_of(node.child_by_field_name("name")): node
            for node in walk(root)
            if node.type == "function_definition"
        }
        starts = (
            node.start_byte
            for node in walk(root)
            if node.type == "command"
            and words_of(node)[0] not in ("echo", "printf", "wait", "exit")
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
        detached = after is not None and after.type == "&" and is_statement(node)
        if detached:
            self._insert(node.start_byte, f"{{ __fr_background {self._add(node)}; ")
        if node.type in LOOPS and self._works(node.child_by_field_name("body")):
            within = self._loop(node, within)
        elif node.type == "command":
            self._command(node, within)
        elif self._path and text_of(node) in ("BASH_SOURCE", "BASH_SOURCE[0]"):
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
        name = text_of(head)
        # What starts within a word is no command, whatever the grammar says.
        if head is None or self._text[: head.start_byte][-1:] not in b" \t\n;&|(){`":
            return
        if name == "wait":
            self._replace(head, "__fr_wait")
        elif name in ("source", ".") and arguments and arguments[0].type != "process_substitution":
            self._sourced.append(text_of(arguments[0]))
            self._insert(arguments[0].start_byte, '"$(__fr_do source ')
            self._insert(arguments[0].end_byte, ')"')
        elif name == "eval" and self._is_reported(node):
            self._insert(head.start_byte, f"__fr_run {self._stage(node, within)} ")
        elif name == "exec" and self._is_reported(node):
            self._replace(head, f"__fr_exec {self._stage(node, within)}")
        elif self._is_reported(node) or (name in ("echo", "printf") and appends(node)):
            self._insert(head.start_byte, f"__fr_run {self._stage(node, within)} ")

    def _is_reported(self, command: Node) -> bool:
        words = words_of(command)
        if words[0] == "exec":
            return len(words) > 1 and not words[1].startswith("-")
        if words[0] == "eval":  # Of a command kept in a variable, not of a tool's set-up code.
            return len(words) == 2 and bool(re.fullmatch(r'"?\$\{?\w+\}?"?', words[1]))
        if words[0] in _BUILTINS or words[0] in _INSTANT or words[0] in self._functions:
            return False
        if not is_substituted(command):
            return True
        first = next(n for n in walk(stage_of(command)) if n.type == "command")
        on_text = words_of(first)[0] in ("echo", "printf", "jobs", *_INSTANT) or "<<<" in text_of(
            first
        )
        return not on_text

    def _works(self, node: Node | None) -> bool:
        return any(
            found.type == "command" and self._is_reported(found) for found in self._reach(node)
        )

    def _reach(self, node: Node | None) -> Iterator[Node]:
        """The nodes within it, and within the functions that it calls."""
        pending, seen = [node] if node else [], set()
        while pending:
            for found in walk(pending.pop()):
                yield found
                name = words_of(found)[0] if found.type == "command" else ""
                if name in self._functions and name not in seen:
                    seen.add(name)
                    pending.append(self._functions[name])

    def _stage(self, node: Node, within: tuple[Site, ...]) -> int:
        stage, words = stage_of(node), words_of(node)
        readers = (
            found.type in LOOPS or (found.type == "command" and words_of(found)[0] in LAUNCHERS)
            for found in walk(stage)
            if found != node
        )
        return self._add(
            stage,
            node.end_byte,
            pipeline=f"{self._key}@{stage.start_byte}",
            words=words,
            feeds=is_substituted(node) or any(readers),
            is_tested=is_tested(stage),
            chore=os.path.basename(words[0]) in CHORES,
            within=within,
        )

    def _loop(self, node: Node, within: tuple[Site, ...]) -> tuple[Site, ...]:
        body = node.child_by_field_name("body")
        assert body is not None
        try:
            check_body(body)
            reached = list(self._reach(body))
            commands = [words_of(found) for found in reached if found.type == "command"]
            backgrounds = any(n.type == "&" and is_statement(n.prev_sibling) for n in reached)
            polls = any(n.type == "while_statement" for n in reached) or any(
                words[0] in ("wait", "jobs", "read") for words in commands
            )
            may_stop = may_break(body)
            tests = (n for c in node.children_by_field_name("condition") for n in walk(c))
            is_fed = any(words_of(test)[:1] == ("read",) for test in tests)
            if may_stop and (backgrounds or (is_fed and not reads_a_file(node))):
                raise Unreadable(_MAY_STOP)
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
            carries=may_stop or self._carries(node, reached, counter),
            may_stop=may_stop,
            period=period_of(body, counter),
            unreadable=_MAY_STOP if may_stop else None,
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
            self._replace(do, f"{_NEXT} {text_of(variable)}=$__fr_item;")
            return text_of(variable)
        if node.type == "while_statement" and keyword.type == "while":
            reads = [n for c in conditions for n in walk(c) if words_of(n)[:1] == ("read",)]
            if reads:
                self._read_header(node, do, reads, number)
                return ""
        name, step = counter_of(node, conditions, body)
        header = self._text[node.start_byte : do.end_byte].decode(errors="surrogateescape")
        listing = f'{{ __fr_do numbers {number} "$({header} echo "${name}"; {step} done)"; '
        self._edits.append((node.start_byte, do.end_byte, f"{listing}{_NEXT} {name}=$__fr_item;"))
        return name

    def _read_header(self, node: Node, do: Node, reads: list[Node], number: int) -> None:
        condition = self._text[node.start_byte : do.start_byte].decode(errors="replace")
        options = " ".join(word for word in words_of(reads[0])[1:] if not word.isidentifier())
        inner = (n for n in walk(do.parent or do) if words_of(n)[:1] == ("read",))
        if len(reads) > 1 or any(map(takes_loops_input, inner)):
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
            if (name := assigned_name(node)) and "$!" not in text_of(node):
                if name not in assigned and builds_on_itself(node, name):
                    carried.add(name)
                assigned.add(name)
        first_use: dict[str, bool] = {}  # whether it is read before it is set, as `prev` is
        for node in reached:
            if node.type == "variable_name" and node.parent is not None:
                first_use.setdefault(text_of(node), "expansion" in node.parent.type)
        carried |= {name for name in assigned if first_use.get(name)}
        users = [
            node
            for node in (*reached, *walk(self._root, after=loop.end_byte))
            if (node.type == "command" and words_of(node)[0] not in _ONLY_TELL)
            or node.type == "file_redirect"
            or (node.parent and node.parent.type == "for_statement" and node.type != "do_group")
            or (node.type == "variable_assignment" and assigned_name(node) not in carried)
        ]
        return any(mentions(node, name) for name in carried - {counter} for node in users)

    def _add(
        self, node: Node, end_byte: int = 0, words: tuple[str, ...] = (), **traits: object
    ) -> int:
        line = f":{node.start_point.row + 1}" if self._path else ""
        whole = node.parent if node.parent and node.parent.type == "redirected_statement" else node
        source = re.sub(r"\\\n|(?<=\|)[ \t]*(#.*)?\n", " ", text_of(whole)).partition("\n")[0]
        self._sites.append(
            Site(
                key=f"{self._key}#{len(self._sites)}",
                where=f"{self._name}{line}"
                if line
                else os.path.basename((words or source.split())[0]),
                source=" ".join(source.split())[:200],
                is_last=(end_byte or node.end_byte) > self._last_byte
                and not loop_around(node)
                and not is_in(node, "function_definition")
                and not is_substituted(node),
                words=words,
                **traits,  # type: ignore[arg-type]
            )
        )
        return self._first_site + len(self._sites) - 1

    def _insert(self, position: int, new: str) -> None:
        self._edits.append((position, position, new))

    def _replace(self, node: Node, new: str) -> None:
        self._edits.append((node.start_byte, node.end_byte, new))
