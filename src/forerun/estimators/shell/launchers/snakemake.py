"""The tasks of a Snakemake workflow, from its dry run."""

import os
import re
import shlex
import time
from collections.abc import Generator, Iterator
from itertools import pairwise
from statistics import fmean

from forerun.estimators.shell.channel import quote
from forerun.estimators.shell.commands import Unreadable
from forerun.estimators.shell.launchers.call import Call, Listing, Step
from forerun.estimators.shell.tasks import Task, TaskList

_RUNS_NOTHING = re.compile(
    r"-[pr]*n[pr]*|--(dry-?run|version|help|lint|dag|rulegraph|unlock|list.*|summary|report|touch)"
)
_ELSEWHERE = re.compile(r"--(cluster.*|slurm|drmaa|kubernetes|profile)|-e|--executor")
# With these a rule's command needs what only Snakemake sets up.
_OWN_SOFTWARE = re.compile(r"--(use-(conda|singularity|apptainer|envmodules)|sdm|software-dep.*)")
_BLOCK = re.compile(r"(?m)^(?:local)?(rule|checkpoint) (\w+):\n((?:    \w+: .*\n)*)")
_AFTER_COMMAND = re.compile(
    r"(?m)^(\[\w{3} \w{3} .*\]|Job stats:|Job counts:|Would remove .*|This was a dry-run.*)$"
)
# Added to the Snakefile within the sandbox.
_NO_MESSAGES = "\nfor _rule in workflow.rules:\n    _rule.message = None\n"
_USUAL_FILES = "Snakefile snakefile workflow/Snakefile workflow/snakefile"
_TIMED_TASKS = 6
_TIMING_WORKFLOW = f"""
rule all:
    input: expand("{{n}}.done", n=range({_TIMED_TASKS}))
rule one:
    output: "{{n}}.done"
    shell: "touch {{output}}"
"""


def list_tasks(call: Call) -> Listing:
    arguments = _without_quiet(call.words[1:])
    flags = [word.partition("=")[0] for word in arguments]
    if any(map(_RUNS_NOTHING.fullmatch, flags)):
        raise Unreadable("it runs no jobs")
    if (odd := next(filter(_ELSEWHERE.fullmatch, flags), None)) and "local" not in arguments:
        raise Unreadable(f"with {odd}, its jobs may run on other machines")
    began_s = time.monotonic()
    dry = call.program(*arguments, "--dry-run", "--printshellcmds", "--nocolor")
    text = yield from call.output(f"{dry} 2>&1", "its dry run failed")
    listed_s = time.monotonic() - began_s
    if re.search(r"(?m)^Job \d+: ", text):  # A rule's `message` is printed in place of its files.
        silence = f"printf %s {quote(_NO_MESSAGES)} >>{_snakefile(arguments)}"
        code = f"{silence} && {dry} 2>&1"
        text = yield from call.output(code, "its rules' messages hide their files", is_ours=True)
    folder = re.search(r"(?m)^ +Working directory: (.+)$", text)
    given = next((b for a, b in pairwise(arguments) if a in ("-d", "--directory")), ".")
    again = [*call.prefix, call.words[0]], arguments
    direct = not any(map(_OWN_SOFTWARE.fullmatch, flags))
    tasks = list(tasks_of(text, folder[1] if folder else given, again, direct=direct))
    if len(tasks) != (total := _total(text)):
        raise Unreadable(f"its dry run describes {len(tasks)} of its {total} jobs")
    slots = _slots(arguments)
    end_s, dispatch_s = yield from _overheads_s(call, slots)
    return TaskList(
        tasks=tasks,
        slots=slots,
        has_rules=True,
        start_s=end_s,
        dispatch_s=dispatch_s,
        launch_s=listed_s + end_s + dispatch_s,
        incomplete="its jobs after a checkpoint are not known yet"
        if re.search(r"(?m)^(local)?checkpoint ", text)
        else None,
    )


def tasks_of(
    text: str, folder: str, snakemake: tuple[list[str], list[str]], *, direct: bool
) -> Iterator[Task]:
    """`snakemake` is the program and its arguments, for a job that has no shell command."""
    pieces = _BLOCK.split(text)
    makers: dict[str, int] = {}
    jobs = zip(pieces[2::4], pieces[3::4], pieces[4::4], strict=True)
    for number, (rule, block, rest) in enumerate(jobs):
        facts = dict(re.findall(r"(?m)^    (\w+): (.*)$", block))
        inputs, outputs, logs = (_paths(facts.get(key, "")) for key in ("input", "output", "log"))
        command = _AFTER_COMMAND.split(rest)[0].strip().removeprefix("Shell command:").strip()
        folders = {os.path.dirname(path) or "." for path in outputs + logs}
        words: tuple[str, ...] = ()
        if direct and command not in ("", "None"):
            prepare = f"cd {shlex.quote(folder)}; mkdir -p {shlex.join(sorted(folders | {'.'}))}"
            words = ("bash", "-c", f"set -euo pipefail; {prepare}\n{command}")
        elif outputs:
            program, arguments = snakemake
            only = ("--force", "--nolock", "--allowed-rules", rule)
            words = (*program, outputs[0], *_without_targets(arguments), *only)
        yield Task(
            item=str(facts.get("wildcards", rule)),
            words=words,
            rule=rule,
            needs=tuple(sorted({makers[path] for path in inputs if path in makers})),
            threads=int(facts.get("threads", 1)),
            inputs=tuple(os.path.join(folder, path) for path in inputs),
            outputs=tuple(os.path.join(folder, path) for path in outputs),
            is_relaunched=bool(words) and words[0] != "bash",
        )
        makers |= dict.fromkeys(outputs, number)


def _snakefile(arguments: list[str]) -> str:
    """As a shell word."""
    words = [part for word in arguments for part in word.split("=", 1)]
    given = next((b for a, b in pairwise(words) if a in ("-s", "--snakefile")), None)
    return quote(given) if given else f'"$(ls -U {_USUAL_FILES} 2>/dev/null | head -n 1)"'


def _paths(text: str) -> list[str]:
    return [re.sub(r" \([\w ]+\)$", "", path) for path in text.split(", ") if path]


def _total(text: str) -> int:
    found = re.search(r"(?m)^total +(\d+)", text)
    return int(found[1]) if found else 0


def _without_quiet(arguments: list[str]) -> list[str]:
    kept, quiet = [], False
    for word in arguments:
        quiet = word in ("-q", "--quiet") or (
            quiet and word in ("all", "rules", "progress", "host")
        )
        kept += [] if quiet else [word]
    return kept


def _without_targets(arguments: list[str]) -> list[str]:
    """Targets stand before the options, or after a count of cores."""
    kept = []
    for index, word in enumerate(arguments):
        before = arguments[index - 1] if index else ""
        is_value = before.startswith("-") and not re.fullmatch(r"-[cj]\w+|--.*=.*|-[pkF]+", before)
        if word.startswith("-") or is_value or "=" in word:
            kept += [] if word in ("-F", "--forceall") else [word]
    return kept


def _slots(arguments: list[str]) -> int:
    line = " ".join(arguments)
    asked = re.search(r"(?:^| )(?:-c|--cores)[ =]?(\d+)", line) or re.search(
        r"(?:^| )(?:-j|--jobs)[ =]?(\d+)", line
    )
    return int(asked[1]) if asked else len(os.sched_getaffinity(0))


def _overheads_s(call: Call, slots: int) -> Generator[Step, int, tuple[float, float]]:
    """What it takes to end, and its time for each job, from a workflow of empty jobs."""
    if "snakemake" not in call.overheads_s:
        (folder := call.channel.new_path()).mkdir()
        (folder / "Snakefile").write_text(_TIMING_WORKFLOW)
        code = f"(cd {quote(folder)} && {call.program('--cores', slots)}) >/dev/null 2>&1"
        if (yield Step(code, is_ours=True)):
            raise Unreadable("it could not run a workflow of empty jobs")
        done_s = sorted((folder / f"{n}.done").lstat().st_mtime for n in range(_TIMED_TASKS))
        lag = min(slots, _TIMED_TASKS - 1)  # Jobs start in bursts that fill the slots.
        dispatch_s = fmean(b - a for a, b in zip(done_s, done_s[lag:], strict=False)) / lag
        call.overheads_s["snakemake"] = max(time.time() - done_s[-1], 0), dispatch_s
    return call.overheads_s["snakemake"]
