"""LSF's reports in words: `bacct -l`, and the summary that it adds to a job's output."""

import re
from collections.abc import Iterable, Iterator

from forerun.history.importers.cells import number
from forerun.history.importers.lines import at_line, field
from forerun.history.importers.lsf_jobs import (
    cause_in,
    hosts_in,
    lsf_bytes,
    lsf_moment_s,
    lsf_record,
)
from forerun.history.importers.records import Item, Record

DESCRIPTION = "LSF's `bacct -l` and job reports"
MOST_LINES = 20_000  # of one report; the job's own output may follow it
_START = re.compile(
    r"Subject: Job ([0-9]+(?:\[[0-9]+\])?): <|Job <([0-9]+(?:\[[0-9]+\])?)>, (?:Job Name|User) <"
)
_WRAP, _WIDTH = " " * 21, 79
_FIGURE = re.compile(r"^ +([A-Z][A-Za-z ]+?) +: +(.*?)(?: sec\.)? *$", re.M)
_DATE = r"[A-Z][a-z]{2} [A-Z][a-z]{2} +[0-9]+ [0-9:]{8}(?: [0-9]{4})?"


def recognises(head: list[str]) -> bool:
    return any(_START.match(_plain(line)) for line in head)


def read(lines: Iterable[str]) -> Iterator[Item]:
    for line, start, text in _reports(lines):
        with at_line(line):
            yield _summary(start[1], text) if start[1] else _account(start[2], text)


def _reports(lines: Iterable[str]) -> Iterator[tuple[int, re.Match[str], str]]:
    began, start, kept = 0, None, list[str]()
    for line, text in enumerate(map(_plain, lines), 1):
        if found := _START.match(text):
            if start:
                yield began, start, "".join(kept)
            began, start, kept = line, found, []
        if start and len(kept) < MOST_LINES:
            kept.append(text[:10_000])
    if start:
        yield began, start, "".join(kept)


def _plain(line: str) -> str:
    """Mail programs and web pages change a report's spaces."""
    return line.replace("\u00a0", " ").rstrip() + "\n"


def _first(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.M)
    return found[1] if found else ""


def _summary(job_id: str, text: str) -> Record | None:
    about, _, usage = text.partition("Resource usage summary:")
    figures = dict(reversed(_FIGURE.findall(usage[:2000])))
    began, ended = (
        _first(rf"^{words} (?:at|on) ({_DATE})", about) for words in ("Started", "Terminated")
    )
    end_s = lsf_moment_s(ended or _first(rf"^Results reported (?:at|on) ({_DATE})", about))
    wall_s = field(figures, "Run time", number)
    if wall_s is None and (start_s := lsf_moment_s(began)) and end_s:  # before LSF 10
        wall_s = max(end_s - start_s, 0)
    if wall_s is None or not usage:
        return None
    placed = about.partition("Job was executed on host(s)")[2].partition("was used as the")[0]
    hosts = hosts_in(re.findall(r"^\s*<([^/>][^>]*)>", placed, re.M))
    nodes, outcome = max(len(hosts), 1), about.rpartition("-" * 20)[2]
    limit = re.findall(r"^#BSUB +-W *(?:([0-9]{1,6}):)?([0-9]{1,7})\b", about, re.M)
    return lsf_record(
        job_id,
        _first(r"^Subject: Job \S+ <(.*?)>(?: in cluster <[^>]*>)? \w+\s*$", about),
        status="finished" if "Successfully completed" in outcome else cause_in(outcome),
        wall_s=wall_s,
        cpu_s=field(figures, "CPU time", number),
        total_bytes=field(figures, "Max Memory", lsf_bytes),
        nodes=nodes,
        slots=hosts.total(),
        gpus=_gpus(_first(r"^#BSUB +(-gpu.*)", about), nodes, hosts.total()),
    )._replace(
        machine=_first(r"in cluster <([^>]+)>", about) or "lsf",
        at_s=end_s,
        requested_bytes=field(figures, "Total Requested Memory", lsf_bytes),
        requested_s=3600 * int(limit[0][0] or 0) + 60 * int(limit[0][1]) if limit else None,
    )


def _gpus(request: str, nodes: int, slots: int) -> int:
    """The count is for each host, unless it says for each task."""
    found = re.search(r"(?:num|ngpus_physical|ngpus_excl_p)=([0-9]{1,4})[.0]*(/task)?", request)
    if not found:
        return nodes * request.startswith("-gpu")
    return int(found[1]) * (slots if found[2] else nodes)


def _account(job_id: str, text: str) -> Record | None:
    about, _, usage = text.partition("Accounting information about this job:")
    # bacct wraps its lines even within a word, and a short line has lost the spaces at its end.
    about = re.sub(f"(?m)^(.*)\n(?={_WRAP})", lambda found: found[1].ljust(_WIDTH) + "\0", about)
    about = about.replace("\0" + _WRAP, "")
    table = re.search(r"^ *(CPU_T .*)\n(.*)", usage, re.M)
    if not table:
        raise ValueError("this job has no accounting table. Use bacct -l, or bjobs -o.")
    figures = dict(zip(table[1].split(), table[2].split(), strict=False))
    wait_s, whole_s = field(figures, "WAIT", number), field(figures, "TURNAROUND", number)
    if wait_s is None or whole_s is None:
        raise ValueError("this job's accounting table is cut short.")
    placed = _first(r"[Dd]ispatched(?: to| [0-9]+ Task\(s\) on)[^<\n]*((?:<[^>]*> ?)+)", about)
    if not placed:
        return None
    hosts = hosts_in(re.findall(r"<([^>]*)>", placed))
    nodes, request = max(len(hosts), 1), _first(r"Effective RES_REQ <(.*)", about)
    done = figures.get("STATUS", "").lower() == "done"
    return lsf_record(
        job_id,
        _first(r"Job Name <(.*?)>, User <", about)
        or _first(r"Command <(.*?)>(?:,|\s*$)", about)[:200],
        status="finished" if done else cause_in(_first(r"(Completed <exit>.*)", about)),
        wall_s=max(whole_s - wait_s, 0),
        cpu_s=field(figures, "CPU_T", number),
        total_bytes=field(figures, "MEM", lsf_bytes),
        nodes=nodes,
        slots=hosts.total(),
        gpus=_gpus(request, nodes, hosts.total()),
    )._replace(at_s=lsf_moment_s(_first(rf"^({_DATE}): Completed", about)))
