"""Questions about a shell script's syntax tree."""

import os
import re
from collections.abc import Iterator

from tree_sitter import Node

from forerun.estimators.shell.commands import Unreadable

LOOPS = ("for_statement", "c_style_for_statement", "while_statement")


def check_body(body: Node) -> None:
    if body.type != "do_group":
        raise Unreadable("its body is not between `do` and `done`")
    for node in walk(body):
        words = words_of(node)
        if words[:1] == ("return",) and not follows_failure(node):
            raise Unreadable("it may return early")
        if words == ("exit", "0") and not is_in(node, "subshell"):
            raise Unreadable("it may end the script early")
        if words[:1] in (("break",), ("continue",)) and words[1:] not in ((), ("1",)):
            raise Unreadable(f"it has a `{' '.join(words)}`")


def may_break(body: Node) -> bool:
    return any(words_of(n)[:1] == ("break",) and loop_around(n) == body.parent for n in walk(body))


def period_of(body: Node, counter: str) -> int:
    found = re.search(rf"\b{counter}\}}? *% *(\d+)", text_of(body)) if counter else None
    return int(found[1]) if found else 0


def reads_a_file(loop: Node) -> bool:
    """Unlike a pipe, which may never end."""
    redirects = loop.parent.children_by_field_name("redirect") if loop.parent else []
    return any(re.match(r"\d?<(?!\s*<\(|&)", text_of(redirect)) for redirect in redirects)


def follows_failure(node: Node) -> bool:
    return words_of(node)[1:] not in ((), ("0",))


def counter_of(loop: Node, conditions: list[Node], body: Node) -> tuple[str, str]:
    """The variable that a loop counts with, and the statement in its body that moves it."""
    changes = [node for node in walk(body) if assigned_name(node)]
    if loop.type == "c_style_for_statement":
        names = {assigned_name(n) for c in loop.children_by_field_name("update") for n in walk(c)}
        names -= {""}
        tested = [n for n in changes if any(mentions(c, assigned_name(n)) for c in conditions)]
        if len(names) != 1 or not conditions or tested:
            raise Unreadable("it does not simply count")
        return names.pop(), ""
    test = conditions[0]
    steps = [node for node in changes if mentions(test, assigned_name(node))]
    compares = re.search(r"-(lt|le|gt|ge|ne|eq)\b|[<>]", text_of(test))
    if len(conditions) == 1 and len(steps) == 1 and compares and not runs_commands(test):
        step = next(s for s in body.children if s.end_byte >= steps[0].end_byte)
        plain = step.type in ("variable_assignment", "compound_statement", "command")
        others = {assigned_name(node) for node in changes} - {assigned_name(steps[0])}
        if (
            plain
            and builds_on_itself(steps[0], assigned_name(steps[0]))
            and not any(mentions(step, name) for name in others)
            and (not runs_commands(step) or re.search(r"^let |\bexpr ", text_of(step)))
        ):
            return assigned_name(steps[0]), f"{text_of(step)};"
    raise Unreadable("it runs until a condition holds")


def runs_commands(node: Node) -> bool:
    return any(found.type == "command" for found in walk(node))


def assigned_name(node: Node) -> str:
    """The variable that the node sets, if any."""
    if node.type == "variable_assignment":
        return text_of(node.child_by_field_name("name")).partition("[")[0]
    arithmetic = node.type in ("postfix_expression", "unary_expression", "binary_expression")
    if arithmetic or words_of(node)[:1] == ("let",):
        text = text_of(node).removeprefix("let ").strip("\"'")
        found = re.match(r"(\w+) *(?:\+\+|--|[-+*/]?=(?![=~]))|(?:\+\+|--)(\w+)", text)
        if found and not (arithmetic and is_in(node, "test_command") and "=" in text):
            return found[1] or found[2]
    return ""


def builds_on_itself(node: Node, name: str) -> bool:
    left, _, right = text_of(node).partition("=")
    return not right or left.rstrip()[-1] in "+-*/]" or bool(re.search(rf"\b{name}\b", right))


def mentions(node: Node, name: str) -> bool:
    return any(n.type in ("variable_name", "word") and text_of(n) == name for n in walk(node))


def takes_loops_input(read: Node) -> bool:
    if "<" in text_of(read) or "-u" in words_of(read):
        return False
    parent = read.parent
    while parent is not None and parent.type != "do_group":
        if parent.type in ("redirected_statement", "pipeline"):
            return False
        parent = parent.parent
    return True


def appends(command: Node) -> bool:
    parent = command.parent
    return (
        parent is not None
        and parent.type == "redirected_statement"
        and any(text_of(r).startswith(">>") for r in parent.children_by_field_name("redirect"))
        and (loop_around(command) is not None or is_in(command, "function_definition"))
    )


def stage_of(command: Node) -> Node:
    """The pipeline that a command is in, or the command that reads it through `<(...)`."""
    stage, parent = command, command.parent
    while parent is not None:
        if parent.type == "pipeline" or is_in(stage, "process_substitution", below=parent):
            stage = parent
        elif parent.type not in ("redirected_statement", "process_substitution", "file_redirect"):
            break
        parent = parent.parent
    return stage


def is_in(node: Node, kind: str, below: Node | None = None) -> bool:
    parent = node.parent
    while parent is not None and parent != below:
        if parent.type == kind:
            return below is None or below.type in ("command", "redirected_statement")
        parent = parent.parent
    return False


def is_tested(node: Node) -> bool:
    while node.parent is not None and node.parent.type == "redirected_statement":
        node = node.parent
    parent = node.parent
    if parent is None:
        return False
    if parent.type == "list":
        return parent.children[0] == node or is_tested(parent)
    return parent.type == "negated_command" or node in parent.children_by_field_name("condition")


def is_substituted(node: Node) -> bool:
    return is_in(node, "command_substitution")


def loop_around(node: Node) -> Node | None:
    parent = node.parent
    while parent is not None and parent.type not in LOOPS:
        parent = parent.parent
    return parent


def is_statement(node: Node | None) -> bool:
    """False for an operand of arithmetic's `&`, and for a statement with a here-document."""
    return (
        node is not None
        and node.parent is not None
        and "expression" not in node.parent.type
        and not any(found.type == "heredoc_redirect" for found in walk(node))
    )


def words_of(node: Node) -> tuple[str, ...]:
    if node.type != "command":
        return ()
    arguments = node.children_by_field_name("argument")
    return (text_of(node.child_by_field_name("name")), *map(text_of, arguments))


def text_of(node: Node | None) -> str:
    return os.fsdecode(node.text or b"") if node else ""


def walk(node: Node, after: int = 0) -> Iterator[Node]:
    pending = [node]
    while pending:
        found = pending.pop()
        if found.start_byte >= after:
            yield found
        pending += reversed(found.children)
