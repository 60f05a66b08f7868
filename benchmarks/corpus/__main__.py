"""`python -m benchmarks.corpus FOLDER HALF` scores forerun on public scripts. It resumes."""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import comparison, report
from benchmarks.__main__ import find, read_records
from benchmarks.catalogue import BenchmarkError, Job
from benchmarks.corpus import scripts
from benchmarks.runner import Runner
from benchmarks.scoring import select
from benchmarks.tables import RESULTS, machine

ENVIRONMENT = {
    "MPLBACKEND": "Agg",
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds each repository as OWNER/NAME, and gets the inputs")
    add("half", choices=scripts.HALVES)
    add("--forerun", default="forerun", metavar="PATH", help="the command under test")
    add("--baseline", metavar="PATH", help="another forerun, to score beside it")
    add("--python", default=sys.executable, metavar="PATH", help="the jobs' interpreter")
    add("--only", nargs="+", metavar="NAME", help="only these scripts")
    add("--repeats", type=int, default=2, metavar="N", help="full runs of each (default: 2)")
    add("--lanes", type=int, default=1, metavar="N", help="scripts at once, each on its own core")
    add("--minutes", type=float, default=600, metavar="N", help="start no script after this long")
    add("--out", type=Path, metavar="FILE", help="keep the records here, not in results/")
    args = parser.parse_args()
    if not 0 < args.lanes <= len(os.sched_getaffinity(0)):
        parser.error("--lanes needs a core for each lane")
    return args


def steps_left(job: Job, programs: list[str], repeats: int, records: list[dict]) -> list[str]:
    """A full run, the probe, the other full runs, and then the baseline's probe."""
    steps = ["truth"] * repeats + programs[1:]
    steps.insert(min(1, repeats), programs[0])
    for record in select(records, job=job.name, command=job.argv("full")):
        if (step := record.get("program", "truth")) in steps:
            steps.remove(step)
    return steps


def run_steps(runner: Runner, end_s: float, work: tuple[Job, list[str]]) -> list[dict]:
    job, steps = work
    if time.monotonic() > end_s:
        return []
    try:
        return [
            runner.truth(job, "full") if s == "truth" else runner.probe(job, "full", program=s)
            for s in steps
        ]
    except KeyboardInterrupt:  # The job has been stopped, and the main process says so.
        sys.exit(130)


def take_core(cores: "multiprocessing.SimpleQueue[int]") -> None:
    os.sched_setaffinity(0, {cores.get()})


def tables(records: list[dict], listed: int) -> str:
    failed = {r["job"] for r in select(records, kind="truth") if r["exit_code"]}
    head = "Measured on {cpus} cores of {processor}, each script on one.".format(**records[-1])
    notes = (
        f"\n\nThe list has {listed} scripts. Failed by themselves: {', '.join(failed) or 'none'}."
    )
    return f"{head}{notes}\n\n{comparison.markdown(records)}"


def main() -> None:
    args = parse()
    runner = Runner(
        forerun=find(args.forerun, "--forerun"),
        baseline=args.baseline and find(args.baseline, "--baseline"),
        python=Path(find(args.python, "--python")),
    )
    half = [script for script in scripts.load() if script.half == args.half]
    if unknown := {*(args.only or ())} - {script.name for script in half}:
        raise BenchmarkError(f"The {args.half} half has no script called {unknown.pop()}.")
    chosen = [script for script in half if not args.only or script.name in args.only]
    jobs = [scripts.as_job(script, args.folder.resolve(), runner.python) for script in chosen]
    out = args.out or RESULTS / f"corpus-{args.half}.jsonl"
    records = read_records([out]) if out.exists() else []
    work = [(job, steps_left(job, [*runner.programs], args.repeats, records)) for job in jobs]
    os.environ.update(ENVIRONMENT)
    context = multiprocessing.get_context("fork")
    cores = context.SimpleQueue()
    for core in sorted(os.sched_getaffinity(0)):
        cores.put(core)
    run = partial(run_steps, runner, time.monotonic() + 60 * args.minutes)
    with context.Pool(args.lanes, take_core, [cores]) as lanes, out.open("a", buffering=1) as file:
        for done in filter(None, lanes.imap_unordered(run, work)):
            for record in done:
                records.append({"part": "corpus", **record, **machine()})
                print(json.dumps(records[-1]), file=file)
                print(report.line(record), file=sys.stderr)
            out.with_suffix(".md").write_text(tables(records, len(half)))
        lanes.close()
        lanes.join()
    if records:
        print(tables(records, len(half)))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the running jobs stop too.
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")
