"""The tasks of GNU parallel.

Its own dry run takes milliseconds a task, so the common forms are worked out here.
"""

import getopt
import math
import os
import re
import shlex
import time
from collections.abc import Generator
from itertools import product

from forerun.estimators.shell.channel import quote
from forerun.estimators.shell.commands import Unreadable
from forerun.estimators.shell.launchers.call import Call, Listing, Step, split
from forerun.estimators.shell.tasks import MOST_TASKS, Task, TaskList

_SHORT = "j:P:a:kuv0r"
_LONG = [
    "jobs=",
    "max-procs=",
    "arg-file=",
    "colsep=",
    "joblog=",
    "halt=",
    "tmpdir=",
    "keep-order",
    "bar",
    "eta",
    "progress",
    "tag",
    "will-cite",
    "no-notice",
    "gnu",
    "line-buffer",
    "lb",
    "ungroup",
    "verbose",
    "null",
    "no-run-if-empty",
    "link",
    "xapply",
]
# With these, how many tasks run at once hangs on more than the number of slots, or on other hosts.
_UNREADABLE = re.compile(
    r"-S.*|--(pipe|pipepart|pipe-part|spreadstdin|ssh.*|slf|semaphore|load|memfree|delay)(=.*)?"
)
_MARK = re.compile(r"\{(\d*)(|\.|/|//|/\.|#|%)\}")
_TIMED_TASKS = 24


def list_tasks(call: Call) -> Listing:
    words = call.words[1:]
    end = next((i for i, word in enumerate(words) if word.startswith(":::")), len(words))
    if odd := next(filter(_UNREADABLE.fullmatch, words[:end]), None):
        raise Unreadable(f"forerun can't replay its option {odd}")
    slots = _slots(words[:end])
    try:
        pairs, command = getopt.getopt(words[:end], _SHORT, _LONG)
        is_plain = not re.search(r"\{[=-]", " ".join(command)) and not any(
            word in (":::+", "::::+") for word in words
        )
    except getopt.GetoptError:
        pairs, command, is_plain = [], [], False
    if is_plain:
        jobs = yield from _worked_out(call, pairs, command, words[end:])
    else:
        jobs = yield from _dry_run(call, has_sources=end < len(words))
    start_s, dispatch_s = yield from _overheads_s(call, slots)
    shell = "bash" if os.path.exists("/bin/bash") else "sh"
    tasks = [Task(item, (*call.prefix, shell, "-c", code)) for item, code in jobs]
    return TaskList(tasks=tasks, slots=slots, start_s=start_s, dispatch_s=dispatch_s)


def _slots(words: list[str]) -> int:
    machine = len(os.sched_getaffinity(0))
    asked = re.search(
        r"(?:^| )(?:-[jP] ?|--(?:jobs|max-procs)[ =])([+-]?)(\d+)(%?)", " ".join(words)
    )
    if not asked:
        return machine
    sign, count, percent = asked[1], int(asked[2]), asked[3]
    if sign:
        return max(machine + int(sign + asked[2]), 1)
    return max(math.ceil(machine * count / 100), 1) if percent else count


def _worked_out(
    call: Call, pairs: list[tuple[str, str]], command: list[str], tail: list[str]
) -> Generator[Step, int, list[tuple[str, str]]]:
    options = dict(pairs)
    separator = "\0" if {"-0", "--null"} & options.keys() else "\n"
    sources: list[list[str]] = []
    files = [
        word for flag, value in pairs if flag in ("-a", "--arg-file") for word in ("::::", value)
    ]
    mode = ""
    for word in files + tail:
        if word in (":::", "::::"):
            mode = word
            sources += [[]] if word == ":::" else []
        elif mode == ":::":
            sources[-1].append(word)
        else:
            text = yield from call.output(f"cat {quote(word)}", f"{word} can't be read")
            sources.append(split(text, separator))
    if not sources:
        sources.append(split((yield from call.standard_input()), separator))
    if math.prod(map(len, sources)) > MOST_TASKS:
        raise Unreadable(f"it has over {MOST_TASKS:,} tasks")
    rows: list[tuple[str, ...]] = list(product(*sources))
    if rows and {"--link", "--xapply"} & options.keys():
        rows = [tuple(s[i % len(s)] for s in sources) for i in range(max(map(len, sources)))]
    if columns := options.get("--colsep"):
        rows = [tuple(c.strip() for v in row for c in re.split(columns, v)) for row in rows]
    template = " ".join(command)
    return [("\0".join(row), fill(template, row, n)) for n, row in enumerate(rows, 1)]


def fill(template: str, row: tuple[str, ...], number: int) -> str:
    """The command for one row of arguments."""

    def replace(mark: re.Match[str]) -> str:
        if mark[2] in ("#", "%"):
            return str(number if mark[2] == "#" else 1)
        values = row[int(mark[1]) - 1 : int(mark[1])] if mark[1] else row
        return shlex.join(_part(value, mark[2]) for value in values)

    if not template:
        return " ".join(row)
    return _MARK.sub(replace, template if _MARK.search(template) else f"{template} {{}}")


def _part(value: str, form: str) -> str:
    if form == "//":
        return os.path.dirname(value) or "."
    value = os.path.basename(value) if "/" in form else value
    return re.sub(r"\.[^/.]*$", "", value) if "." in form else value


def _dry_run(call: Call, *, has_sources: bool) -> Generator[Step, int, list[tuple[str, str]]]:
    if not has_sources:
        yield from call.standard_input()
    code = f"{call.program('--dry-run', '-k', *call.words[1:])} <{quote(call.stdin or os.devnull)}"
    text = yield from call.output(code, "its dry run failed", is_ours=True)
    return [(line, line) for line in split(text, "\n")]


def _overheads_s(call: Call, slots: int) -> Generator[Step, int, tuple[float, float]]:
    """Its start, and its time for each task."""
    if "parallel" not in call.overheads_s:
        spent_s = []
        for count in (1, 1 + _TIMED_TASKS):
            began_s = time.monotonic()
            code = call.program("--will-cite", f"-j{slots}", ":", ":::", *range(count))
            if (yield Step(f"{code} >/dev/null 2>&1", is_ours=True)):
                raise Unreadable("it is not GNU parallel")
            spent_s.append(time.monotonic() - began_s)
        call.overheads_s["parallel"] = spent_s[0], max(spent_s[1] - spent_s[0], 0) / _TIMED_TASKS
    return call.overheads_s["parallel"]
