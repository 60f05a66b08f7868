"""PBS Professional, OpenPBS and Torque: `qstat -xf`, its JSON, and the server's accounting log."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import msgspec

from forerun.domain.history import Status
from forerun.history.importers.cells import clock_s, moment_s, number, size_bytes
from forerun.history.importers.lines import HEAD_LINES, at_line, field, is_json_with, json_in
from forerun.history.importers.records import Item, Record, shape_of

DESCRIPTION = "PBS's `qstat -xf` and accounting logs"
_JOB_ID = re.compile(r"\s*job id: *([0-9]\S*)\s*", re.I)
_LOG_LINE = re.compile(r"([0-9/]{10} [0-9:]{8});([A-Za-z]);([^;]*);(.*)")
_LOG_PAIR = re.compile(r"""(?<!\S)([\w.]+)=("[^"]*"|'[^']*'|\S*)""")
_ATTRIBUTE = re.compile(r"\s*([\w.]+) = ?(.*)")
# PBS Professional's JOB_EXEC_KILL_* and requeueing exit statuses.
_CAUSES: dict[int, Status] = {
    **dict.fromkeys((-26, -27), "out_of_memory"),
    **dict.fromkeys((-28, -29), "timeout"),
    **dict.fromkeys((-11, -12, -14, -15, -18, -20), "lower_bound"),
}
FULL = 0.98  # of a request

Fields = Mapping[str, object]


class _Listing(msgspec.Struct):
    Jobs: dict[str, dict[str, Any]] = {}


def recognises(head: list[str]) -> bool:
    if is_json_with(head):
        return is_json_with(head, "pbs_version", "pbs_server", "Job_Name")
    listed = any(map(_JOB_ID.fullmatch, head)) and any("job_name =" in t.lower() for t in head)
    return listed or any(map(_LOG_LINE.match, head))


def read(lines: Iterable[str]) -> Iterator[Item]:
    head = list(islice(rest := iter(lines), HEAD_LINES))
    if is_json_with(head):
        for job_id, job in json_in(chain(head, rest), _Listing, "qstat's").Jobs.items():
            try:
                yield from _job(job_id, _flat(job))
            except ValueError as error:
                raise ValueError(f"job {job_id}: {error}") from None
        return
    jobs = _logged if any(map(_LOG_LINE.match, head)) else _listed
    for line, job_id, fields in jobs(chain(head, rest)):
        with at_line(line):
            yield from _job(job_id, fields)


def _flat(job: Mapping[str, Any]) -> Fields:
    inner = {
        f"{a}.{b}": v
        for a, group in job.items()
        if isinstance(group, dict)
        for b, v in group.items()
    }
    return {name.lower(): value for name, value in {**job, **inner}.items()}


def _listed(lines: Iterable[str]) -> Iterator[tuple[int, str, Fields]]:
    began, job_id, name = 0, "", ""
    fields: dict[str, str] = {}
    for line, text in enumerate(lines, 1):
        text = text.replace("\u00a0", " ")
        if found := _JOB_ID.fullmatch(text):
            if job_id:
                yield began, job_id, fields
            began, job_id, name, fields = line, found[1], "", {}
        elif found := _ATTRIBUTE.match(text):
            fields[name := found[1].lower()] = found[2].strip()
        elif name and text[:1] in "\t " and len(fields[name]) < 100_000:  # a wrapped value
            fields[name] += text.strip()
    if job_id:
        yield began, job_id, fields


def _logged(lines: Iterable[str]) -> Iterator[tuple[int, str, Fields]]:
    """An E record is a job's end, and an R record that of a run which was requeued."""
    for line, text in enumerate(lines, 1):
        if (found := _LOG_LINE.match(text.strip())) and found[2] in "ER":
            fields = {key.lower(): value.strip("\"'") for key, value in _LOG_PAIR.findall(found[4])}
            state = "F" if found[2] == "E" else "requeued"
            yield line, found[3], {"job_name": fields.get("jobname"), "job_state": state, **fields}


def _job(job_id: str, fields: Fields) -> Iterator[Item]:
    job_id, _, server = job_id.partition(".")
    if job_id.endswith("[]"):  # An array's own record only sums up its tasks.
        yield "An array is listed without its tasks, unless qstat has -t."
        return
    wall_s, state = field(fields, "resources_used.walltime", clock_s), fields.get("job_state")
    if not state:
        raise ValueError("this job has no job_state.")
    if wall_s is None or str(state).upper() not in ("F", "C", "X", "REQUEUED"):
        yield None
        return
    asked = _asked(fields)
    used_bytes = field(fields, "resources_used.mem", size_bytes) or 0  # summed over the nodes
    limit_s = field(fields, "resource_list.walltime", clock_s)
    cpu_s = field(fields, "resources_used.cput", clock_s)
    ends = (field(fields, name, moment_s) for name in ("end", "obittime", "comp_time", "mtime"))
    status = _status(
        fields, wall_s >= (limit_s or math.inf), used_bytes >= FULL * (asked["mem"] or math.inf)
    )
    yield Record(
        identity=(job_id, wall_s),
        status=status,
        wall_s=wall_s,
        name=field(fields, "job_name", str) or job_id,
        command=f"job {job_id}",
        machine=server.partition(".")[0] or "pbs",
        at_s=next(filter(None, ends), None),
        cpu_cores=cpu_s / wall_s if cpu_s and wall_s else None,
        ram_bytes=round(used_bytes / asked["nodes"]) or None,
        requested_cpus=asked["ncpus"] or None,
        requested_bytes=min(round(asked["mem"]), 2**62) or None,
        requested_s=limit_s,
        shape=shape_of(asked["nodes"], asked["mpiprocs"], asked["ncpus"], asked["ngpus"]),
    )


def _status(fields: Fields, used_its_time: bool, filled_its_memory: bool) -> Status:
    if fields.get("job_state") == "requeued":
        return "lower_bound"
    if (code := field(fields, "exit_status", _whole)) == 0:
        return "finished"
    # Torque numbers its causes otherwise, and older servers report only the signal.
    if used_its_time:
        return "timeout"
    if filled_its_memory and code is not None and (code < 0 or code > 128):
        return "out_of_memory"
    return _CAUSES.get(code or 0, "failed")


def _whole(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise ValueError("is not a whole number")
    return int(text)


def _slots(hosts: str) -> int:
    """The cores in a/0*8+b/0*8, or in Torque's a/0-3,6+b/0."""
    spans = re.findall(r"[/,]([0-9]{1,6})(?:-([0-9]{1,6}))?(?:\*([0-9]{1,6}))?", hosts)
    return sum(
        int(times or 1) * (int(last or first) - int(first) + 1) for first, last, times in spans
    )


def _asked(fields: Fields) -> dict[str, float]:
    """Totals for the whole job. The server's own sums come before those of the chunks."""
    totals = dict.fromkeys(("nodes", "ncpus", "mpiprocs", "ngpus", "mem"), 0.0)
    chunks = field(fields, "resource_list.select", str) or field(fields, "resource_list.nodes", str)
    for chunk in chunks.lower().split("+") if chunks else ():
        first, *_ = parts = chunk.split(":")
        count = _whole(first) if first.isdecimal() else 1
        each = dict(part.partition("=")[::2] for part in parts)
        totals["nodes"] += count
        totals["ncpus"] += count * (field(each, "ncpus", number) or field(each, "ppn", number) or 1)
        totals["mpiprocs"] += count * (field(each, "mpiprocs", number) or 0)
        totals["ngpus"] += count * (
            field(each, "ngpus", number) or field(each, "gpus", number) or 0
        )
        totals["mem"] += count * (field(each, "mem", size_bytes) or 0)
    for name in ("ncpus", "mpiprocs", "ngpus"):
        totals[name] = field(fields, f"resource_list.{name}", number) or totals[name]
    totals["nodes"] = max(field(fields, "resource_list.nodect", number) or totals["nodes"], 1)
    totals["ncpus"] = max(totals["ncpus"], field(fields, "exec_host", _slots) or 0)
    each_bytes = field(fields, "resource_list.pmem", size_bytes) or 0
    totals["mem"] = (
        field(fields, "resource_list.mem", size_bytes)
        or totals["mem"]
        or each_bytes * totals["ncpus"]
    )
    return totals
