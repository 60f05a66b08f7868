"""LSF's `bjobs -o`, as JSON or with a delimiter."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec

from forerun.domain.history import Status
from forerun.domain.units import KIB
from forerun.history.importers.cells import clock_s, moment_s, number, size_bytes
from forerun.history.importers.lines import HEAD_LINES, at_line, field, is_json_with, json_in
from forerun.history.importers.records import Item, Record, shape_of
from forerun.history.importers.tables import header_in, table_in

DESCRIPTION = "LSF's `bjobs -o`"
_STATES = (
    "DONE",
    "EXIT",
    "PEND",
    "PROV",
    "PSUSP",
    "RUN",
    "USUSP",
    "SSUSP",
    "UNKWN",
    "WAIT",
    "ZOMBI",
)
_CAUSES: dict[str, Status] = {
    **dict.fromkeys(("MEMLIMIT", "SWAP"), "out_of_memory"),
    **dict.fromkeys(("RUNLIMIT", "CPULIMIT", "DEADLINE"), "timeout"),
    **dict.fromkeys(
        ("PREEMPT", "REQUEUE_ADMIN", "REQUEUE_OWNER", "ZOMBIE", "CHKPNT"), "lower_bound"
    ),
}
lsf_bytes = partial(size_bytes, bare_bytes=KIB)


class _Listing(msgspec.Struct):
    RECORDS: list[dict[str, Any]] = []


def recognises(head: list[str]) -> bool:
    if is_json_with(head):
        return is_json_with(head, "bjobs", "RECORDS")
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return "jobid" in names and "stat" in names


def read(lines: Iterable[str]) -> Iterator[Item]:
    head = list(islice(rest := iter(lines), HEAD_LINES))
    if not is_json_with(head):
        for row in table_in(chain(head, rest), _fits):
            with at_line(row.line):
                yield _job(dict(zip(row.header.names, row.cells, strict=False)))
        return
    for job in json_in(chain(head, rest), _Listing, "bjobs's").RECORDS:
        try:
            yield _job({name.lower(): value for name, value in job.items()})
        except ValueError as error:
            raise ValueError(f"job {job.get('JOBID')}: {error}") from None


def _job(fields: Mapping[str, object]) -> Record | None:
    if "run_time" not in fields and "error" not in fields:
        raise ValueError("there is no run_time. Add it to the fields of bjobs -o.")
    state, wall_s = field(fields, "stat", _state), field(fields, "run_time", _seconds)
    if state not in ("DONE", "EXIT") or wall_s is None or (state == "EXIT" and not wall_s):
        return None
    job_id, index = field(fields, "jobid", str) or "", field(fields, "jobindex", number)
    if not job_id:
        raise ValueError("this job has no jobid.")
    name = field(fields, "job_name", str) or job_id
    if (task := re.search(r"\[[0-9]+\]$", name)) or index:
        job_id += task[0] if task else f"[{index:.0f}]"
    hosts = hosts_in((field(fields, "exec_host", str) or "").strip("-").split(":"))
    slots = field(fields, "nalloc_slot", number) or field(fields, "slots", number) or hosts.total()
    nodes = max(len(hosts), 1)
    return lsf_record(
        job_id,
        name,
        status="finished" if state == "DONE" else cause_in(str(fields.get("exit_reason"))),
        wall_s=wall_s,
        cpu_s=field(fields, "cpu_used", _seconds),
        total_bytes=field(fields, "max_mem", lsf_bytes),
        nodes=nodes,
        slots=slots,
        gpus=nodes * (field(fields, "gpu_num", number) or 0),
    )._replace(
        at_s=field(fields, "finish_time", lsf_moment_s),
        requested_bytes=nodes * (field(fields, "memlimit", lsf_bytes) or 0) or None,
        requested_s=field(fields, "runtimelimit", _limit_s),
    )


def lsf_record(
    job_id: str,
    name: str,
    *,
    status: Status,
    wall_s: float,
    cpu_s: float | None,
    total_bytes: int | None,
    nodes: int,
    slots: float,
    gpus: float,
) -> Record:
    """LSF sums memory over the hosts. On several hosts, each slot is taken to be a task."""
    return Record(
        identity=(job_id, wall_s),
        status=status,
        wall_s=wall_s,
        name=re.sub(r"\[[-0-9,:%]+\](%[0-9]+)?$", "", name)
        or job_id,  # An array's tasks are one job.
        command=f"job {job_id}",
        machine="lsf",
        cpu_cores=cpu_s / wall_s if cpu_s and wall_s else None,
        ram_bytes=round((total_bytes or 0) / nodes) or None,
        requested_cpus=slots or None,
        shape=shape_of(nodes, slots if nodes > 1 else 1, slots, gpus),
    )


def hosts_in(words: Iterable[str]) -> Counter[str]:
    """The slots on each host, from words such as 8*node1."""
    slots: Counter[str] = Counter()
    for word in filter(None, words):
        count, _, host = word.rpartition("*")
        slots[host] += int(count) if count.isdecimal() and len(count) < 9 else 1
    return slots


def cause_in(text: str) -> Status:
    found = re.search(r"TERM_([A-Z_]+)", text.upper())
    if found:
        return _CAUSES.get(found[1], "failed")
    if "memory usage limit" in text.lower():
        return "out_of_memory"
    return "timeout" if "run time limit" in text.lower() else "failed"


def lsf_moment_s(text: str) -> float | None:
    """LSF leaves out the year by default, and may end a time with a letter of its own."""
    at_s = moment_s(text := re.sub(r" [ELX]$", "", text))
    if at_s and not re.search(r"[0-9]{4}", text):
        then = datetime.fromtimestamp(at_s)
        if then > datetime.now() + timedelta(days=1):
            return then.replace(year=then.year - 1).timestamp()
    return at_s


def _state(text: str) -> str:
    if text.upper() not in _STATES:
        raise ValueError("is not a state of LSF's")
    return text.upper()


def _seconds(text: str) -> float | None:
    return clock_s(text.lower().removesuffix("second(s)").strip())


def _limit_s(text: str) -> float | None:
    """Minutes, perhaps followed by the host whose speed they are for."""
    text = text.partition("/")[0].lower().removesuffix("min").strip()
    return clock_s(text) if ":" in text else 60 * (number(text) or 0) or None
