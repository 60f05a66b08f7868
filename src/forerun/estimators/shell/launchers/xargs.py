"""The tasks of `xargs`."""

import codecs
import getopt
import re

from forerun.estimators.shell.channel import quote
from forerun.estimators.shell.commands import Unreadable
from forerun.estimators.shell.launchers.call import Call, Listing, split
from forerun.estimators.shell.tasks import Task, TaskList

COMMAND_BYTES = 2**17  # what xargs and find put in one command
_LONG = {
    "null": "0",
    "arg-file=": "a",
    "delimiter=": "d",
    "replace=": "I",
    "max-lines=": "L",
    "max-args=": "n",
    "max-procs=": "P",
    "no-run-if-empty": "r",
    "verbose": "t",
    "exit": "x",
}
_SHORT = {f"--{name.rstrip('=')}": f"-{letter}" for name, letter in _LONG.items()}
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'\\])+""")
_QUOTING = re.compile(r""""([^"]*)"|'([^']*)'|\\(.)""")


def list_tasks(call: Call) -> Listing:
    options, command = _options(call.words[1:])
    if "-a" in options:
        text = yield from call.output(f"cat {quote(options['-a'])}", "its list can't be read")
    else:
        text = yield from call.standard_input()
    slots = int(options.get("-P", 1))
    return TaskList(tasks=tasks_of(text, options, [*call.prefix, *command]), slots=slots)


def _options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    words = list(words)
    try:
        for index, word in enumerate(words):  # These take a value only where it is attached.
            if word in ("-i", "--replace", "-l"):
                words[index] = "-L1" if word == "-l" else "-I{}"
                if len(getopt.getopt(words[: index + 1], "0a:d:I:i:L:n:P:rtx", list(_LONG))[1]):
                    words[index] = word
        pairs, command = getopt.getopt(words, "0a:d:I:i:L:n:P:rtx", list(_LONG))
    except getopt.GetoptError as error:
        raise Unreadable(f"forerun does not know its option {error.opt!r}") from None
    options = {_SHORT.get(flag, flag).replace("-i", "-I"): value for flag, value in pairs}
    if not all(options.get(flag, "1").isdecimal() for flag in ("-P", "-n", "-L")):
        raise Unreadable("one of its counts is no number")
    return options, command or ["echo"]


def tasks_of(text: str, options: dict[str, str], command: list[str]) -> list[Task]:
    separator = "\0" if "-0" in options else codecs.decode(options.get("-d", ""), "unicode_escape")
    if separator:
        lines = [[item] for item in split(text, separator)]
    elif "-I" in options:
        lines = [[_unquoted(line.lstrip())] for line in text.split("\n") if line.strip()]
    else:
        lines = [list(map(_unquoted, _WORD.findall(s))) for s in text.split("\n") if s.strip()]
    if mark := options.get("-I"):
        return [Task(item, tuple(w.replace(mark, item) for w in command)) for [item] in lines]
    if "-L" not in options:
        lines = [[item] for line in lines for item in line]
    return batched(lines, command, int(options.get("-L", options.get("-n", 0))))


def batched(lines: list[list[str]], command: list[str], most: int) -> list[Task]:
    """Commands of `most` lines each or, for 0, of as many as fit."""
    tasks, batch = [], list[str]()
    count = size_bytes = 0
    for at, line in enumerate(lines, 1):
        batch += line
        count, size_bytes = count + 1, size_bytes + sum(len(word) + 1 for word in line)
        if count == most or size_bytes > 0.97 * COMMAND_BYTES or at == len(lines):
            tasks.append(Task("\0".join(batch), (*command, *batch)))
            batch, count, size_bytes = [], 0, 0
    return tasks


def _unquoted(word: str) -> str:
    return _QUOTING.sub(lambda found: found[found.lastindex or 0], word)
