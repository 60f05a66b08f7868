"""The shell probe, for a job that is a chain of stages or has many tasks."""

import os
import shutil
from pathlib import Path

from forerun.domain.forecast import Forecast
from forerun.domain.workload import Workload
from forerun.estimators.interface import Context, Declined
from forerun.estimators.probing import untrusted
from forerun.estimators.progress.programs import Programs, programs_of
from forerun.estimators.r.calls import r_call
from forerun.estimators.shell import commands
from forerun.estimators.shell.files_helper import format_of
from forerun.requests.request import ForecastRequest

LARGE_BYTES = 2**22
MOST_DEPTH = 3  # of scripts that only start another


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    probe = context.probe
    workload, policy = probe.workload, probe.policy
    try:
        is_sized = workload.knobs or workload.dataset
        if request.is_automatic and (is_sized or not has_stages(workload, workload.command)):
            return Declined()
    except commands.Unreadable as error:
        return Declined(f"The script was not sampled, since {error}.")
    if probe.sandbox.backend == "none" or (policy.network and not policy.leap_with_network):
        return Declined("The script was not sampled, since its half-made results would be real.")
    from forerun.estimators.shell.search import search

    return search(probe) or Declined("The script was not sampled to its end, but run as it is.")


def has_stages(workload: Workload, words: tuple[str, ...], depth: int = 0) -> bool:
    """False for most single programs, even where a script sets them up."""
    words = words[commands.program_index(words) :]
    if commands.is_launcher(words):
        return bool(
            shutil.which(words[0], path=workload.env.get("PATH")) or depth or "/" in words[0]
        )
    head = (
        _text(workload, words[0])[:256]
        if "/" in words[0] or words[0].endswith((".sh", ".R"))
        else b""
    )
    first_line = os.fsdecode(head).partition("\n")[0].strip() if head.startswith(b"#!") else ""
    if r_call(words, words[0], first_line, None):
        return True
    call = commands.shell_call(words, first_line)
    if call is None:
        return _works_through_records(workload, words, first_line)
    if depth > MOST_DEPTH:
        return False
    from forerun.estimators.shell.script import rewrite  # The parser is slow to load.

    text = _text(workload, call.path) if call.path else os.fsencode(call.code or "")
    name = os.path.basename(call.path or call.shell[0])
    script = rewrite(text, name, key="", path=call.path, first_site=0)
    stages = [site for site in script.sites if site.pipeline and not site.chore]
    if any(site.is_loop or not site.pipeline for site in script.sites) or any(
        not commands.sets_up(path) for path in script.sourced
    ):
        return True
    if len(stages) != 1:
        return len(stages) > 1 and not (depth == 0 and programs_of(workload).streams)
    inner = tuple(word.strip("\"'") for word in stages[0].words)
    is_script = any(word.endswith(".sh") for word in inner[:2]) and "$" in "".join(inner[:2])
    is_inline = "<" in stages[0].source and (inner[0] == "R" or commands.inline_python(inner))
    return is_script or bool(is_inline) or has_stages(workload, inner, depth + 1)


def _works_through_records(workload: Workload, words: tuple[str, ...], first_line: str) -> bool:
    """On a shortened file a program is followed to its end, which its progress can't show."""
    paths = [workload.cwd / word for word in words[1:] if format_of(word) and "\0" not in word]
    if not any(os.path.isfile(path) and path.stat().st_size > LARGE_BYTES for path in paths):
        return False
    first_line = first_line or os.fsdecode(_text(workload, words[0])[:80]).partition("\n")[0]
    return not (commands.may_run_python(words, first_line) or Programs((words,)).streams)


def _text(workload: Workload, name: str) -> bytes:
    found = None if "/" in name else shutil.which(name, path=workload.env.get("PATH"))
    local = workload.cwd / name
    return untrusted.source(str(local if local.exists() else Path(found or local)))
