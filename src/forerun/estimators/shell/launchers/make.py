"""The tasks of GNU make, from its dry run and the database that it prints."""

import os
import re
import shlex
from collections.abc import Iterator

from forerun.estimators.shell.commands import CHORES, Unreadable
from forerun.estimators.shell.launchers.call import Call, Listing, split
from forerun.estimators.shell.tasks import Task, TaskList

# Stands for $(MAKE) in the dry run, which would otherwise print the inner make's tasks as well.
_INNER_MAKE = ": forerun-make"
_RUNS_NOTHING = re.compile(r"-[a-z]*[nqtpvh][a-z]*|--(dry-run|just-print|question|touch|version)")
_TRACE = re.compile(r"(?m)^(?:.+:\d+|<builtin>): (?:update )?target '(.+?)' .*\n")
_RULE = re.compile(r"(?m)^([^#\s][^:=\n]*)::? ?([^=\n]*)$")
_NOISE = re.compile(r"(?m)^g?make(\[\d+\])?: .*\n")
_COMPILERS = re.compile(r"(.*-)?(cc|gcc|g\+\+|c\+\+|clang|clang\+\+|gfortran|mpicc|mpicxx)(-\d+)?")
# Objects that stand in for others define the same names twice, and lack the others'.
_LINK_ANYWAY = "-Wl,--allow-multiple-definition,--unresolved-symbols=ignore-all"
_ENVIRONMENT = "forerun-environment"
_OWN_EVAL = re.compile(rf" ?--eval={_ENVIRONMENT}(\\.|\S)*")


def list_tasks(call: Call) -> Listing:
    arguments = call.words[1:]
    if any(map(_RUNS_NOTHING.fullmatch, arguments)):
        raise Unreadable("it builds nothing")
    dry = call.program(*arguments, "-n", "-p", "--trace", f"MAKE={_INNER_MAKE}")
    text = yield from call.output(f"LC_ALL=C {dry}", "its dry run failed")
    recipes, _, database = text.rpartition("\n# Make data base")
    # Where make first remakes its own files, it starts again.
    recipes = recipes.rpartition("# Finished Make data base")[2]
    if "-flto" in recipes:
        raise Unreadable("with -flto, the link does work that no sample of the objects shows")
    folder = _variable(database, "CURDIR") or "."
    options = [word for word in _without_goals(arguments) if not word.startswith("-j")]
    showing = call.program(*options, "-s", f"--eval={_ENVIRONMENT}: ; @env -0", _ENVIRONMENT)
    environment = yield from call.output(
        f"env -0; printf 'forerun\\0'; {showing}", "its variables can't be read", is_ours=True
    )
    before, _, after = environment.partition("forerun\0")
    exported = set(split(after, "\0")) - set(split(before, "\0"))
    variables = sorted(v for v in exported if re.match(r"(?!(_|SHLVL|PWD|OLDPWD)=)\w+=", v))
    # An inner make would take our target for its default one, and build nothing.
    variables = [_OWN_EVAL.sub("", variable) for variable in variables]
    slots = _slots(arguments, _variable(database, "MAKEFLAGS"))
    inner = shlex.join([call.words[0], f"-j{slots or ''}"])
    if re.search(r"(?m)^\.NOTPARALLEL:", database):
        slots = 1
    shell = [*call.prefix, "env", *variables, *shlex.split(_variable(database, "SHELL") or "sh")]
    tasks = list(tasks_of(recipes.replace(_INNER_MAKE, inner), database, folder, shell))
    return TaskList(tasks=tasks, slots=slots, has_rules=True, shares_slots=True)


def tasks_of(recipes: str, database: str, folder: str, shell: list[str]) -> Iterator[Task]:
    prerequisites: dict[str, list[str]] = {}
    for target, names in _RULE.findall(database.partition("\n# Files")[2]):
        prerequisites.setdefault(target, []).extend(name for name in names.split() if name != "|")
    one_shell = ".ONESHELL" in prerequisites
    pieces = _TRACE.split(_NOISE.sub("", re.sub(r"(?m)^# .*\n?", "", recipes + "\n")))
    places: dict[str, int] = {}
    for number, (target, recipe) in enumerate(zip(pieces[1::2], pieces[2::2], strict=True)):
        lines = [line for line in re.split(r"(?<!\\)\n", recipe) if line.strip()]
        names = prerequisites.get(target, [])
        needs = _needs(names, prerequisites, places)
        if any(name.endswith((".o", ".a")) for name in names):
            lines = [_linking_anyway(line, target) for line in lines]
        body = "\n".join(lines if one_shell or len(lines) < 2 else (f"( {s}\n)" for s in lines))
        places[target] = number
        yield Task(
            item=target,
            words=(*shell, "-c", f"cd {shlex.quote(folder)}\n{body}"),
            rule=_rule(target, lines),
            needs=needs,
            inputs=tuple(os.path.join(folder, name) for name in names),
            outputs=(os.path.join(folder, target),),
        )


def _needs(
    names: list[str], prerequisites: dict[str, list[str]], places: dict[str, int]
) -> tuple[int, ...]:
    """Through targets with no recipe of their own."""
    found, pending, seen = set(), list(names), set(names)
    while pending:
        if (name := pending.pop()) in places:
            found.add(places[name])
        else:
            pending += (fresh := set(prerequisites.get(name, ())) - seen)
            seen |= fresh
    return tuple(sorted(found))


def _rule(target: str, lines: list[str]) -> str:
    """Targets are alike where the same programs make the same kind of file."""
    commands = (part.split() for line in lines for part in re.split(r"&&|;|\|", line))
    names = (os.path.basename(words[0]) for words in commands if words)
    programs = [name for name in dict.fromkeys(names) if name not in (*CHORES, "cd")]
    suffix = os.path.splitext(target)[1]
    if {"make", "gmake"} & set(programs):  # Inner makes have nothing in common.
        return target
    return f"{f'%{suffix}' if suffix else '%'} by {', '.join(programs[:3]) or 'the shell'}"


def _linking_anyway(line: str, target: str) -> str:
    """A hidden symbol that is missing still fails the link, but only at its last step."""
    words = line.split()
    links = _COMPILERS.fullmatch(os.path.basename(words[0])) and "-c" not in words
    if not links:
        return line
    return (
        f"{line.replace(words[0], f'{words[0]} {_LINK_ANYWAY}', 1)} || touch {shlex.quote(target)}"
    )


def _variable(database: str, name: str) -> str:
    found = re.search(rf"(?m)^{name} :?= (.*)$", database)
    return found[1].strip() if found and "$" not in found[1] else ""


def _without_goals(arguments: list[str]) -> Iterator[str]:
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word.startswith("-") or "=" in word or before in ("-C", "-f", "-I", "-l", "-o", "-W"):
            yield word


def _slots(arguments: list[str], flags: str) -> int:
    asked = re.findall(r"(?:^| )(?:-[a-zA-Z]*?j|--jobs)[ =]?(\d*)", " ".join([flags, *arguments]))
    return int(asked[-1] or 0) if asked else 1
