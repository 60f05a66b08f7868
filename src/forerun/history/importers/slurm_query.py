"""Ask sacct for the user's jobs since the last time."""

import os
import platform
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime

from forerun.domain.errors import ForerunError
from forerun.domain.history import Imported
from forerun.history.importers import sacct
from forerun.history.importers.files import Import
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Item
from forerun.history.rows import digest
from forerun.history.store import Store

DAY_S = 86400
FIRST_SPAN_S = 90 * DAY_S
OVERLAP_S = DAY_S  # The controller queues its records while the database is down.
MOST_WAIT_S = 600
COLUMNS = (  # The name comes last, since it may hold anything.
    "JobID,Cluster,State,Start,End,Elapsed,Timelimit,NNodes,AllocCPUS,NTasks,TotalCPU,ReqMem,"
    "MaxRSS,AllocTRES,TRESUsageInTot,JobName"
)


def import_slurm(
    store: Store, *, since_s: float | None, name: str | None, machine: str | None
) -> Imported:
    if not shutil.which("sacct"):
        message = (
            "sacct is not on PATH. Run this on the cluster's login node, or import its output."
        )
        raise ForerunError("not_known", message)
    # One home may serve several clusters.
    settings = (os.environ.get(variable) for variable in ("SLURM_CONF", "SLURM_CLUSTERS"))
    origin, now_s = digest("sacct", platform.node(), *settings), time.time()
    last_s = store.imported_until_s(origin)
    usual_s = min(last_s, now_s) - OVERLAP_S if last_s else now_s - FIRST_SPAN_S
    start_s = usual_s if since_s is None else max(since_s, DAY_S)
    batch = Import(store, name, machine)
    try:
        batch.add_items("sacct", "sacct", _jobs(start_s, now_s + 1), "")
    except (BadLine, ValueError) as error:
        message = f"sacct's output can't be read: {error} Nothing was imported."
        raise ForerunError("bad_file", message) from None
    (done,) = batch.commit()
    if start_s <= usual_s:  # A shorter span leaves a gap for the next call to fill.
        store.set_imported_until(origin, now_s)
    return done


def _jobs(start_s: float, end_s: float) -> Iterator[Item]:
    start, end = (f"{datetime.fromtimestamp(at_s):%Y-%m-%dT%H:%M:%S}" for at_s in (start_s, end_s))
    command = ["sacct", "--parsable2", "--duplicates", "--noconvert", f"--uid={os.getuid()}"]
    command += [f"--starttime={start}", f"--endtime={end}", f"--format={COLUMNS}"]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                env={**os.environ, "SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"},
                encoding="utf-8",
                errors="replace",
                timeout=MOST_WAIT_S,
            )
        except subprocess.TimeoutExpired:
            message = "sacct gave no answer in 10 minutes. Ask for less, as with --since 7d."
            raise ForerunError("not_known", message) from None
        # A site may set MaxQueryTimeRange, and sacct then complains but may exit with 0.
        if "too wide" in done.stderr.lower() and end_s - start_s > DAY_S / 4:
            yield from _jobs(start_s, middle_s := (start_s + end_s) / 2)
            yield from _jobs(middle_s, end_s)
            return
        if done.returncode or "error:" in done.stderr:
            said = " ".join(done.stderr.split())[-400:].rstrip(".")
            raise ForerunError("not_known", f"sacct failed: {said}. Nothing was imported.")
        output.seek(0)
        # A shorter line is the rest of a name that holds a line end.
        yield from sacct.read(line for line in output if line.count("|") >= COLUMNS.count(","))
