"""`python -m benchmarks [PART...]` measures; `python -m benchmarks score FILE...` scores."""

import argparse
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from benchmarks import catalogue, report
from benchmarks.catalogue import BenchmarkError, Job
from benchmarks.parts import PARTS, Counts
from benchmarks.runner import Runner
from benchmarks.scoring import select
from benchmarks.tables import RESULTS, machine


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} or all (default: accuracy)")
    add("--forerun", default="forerun", metavar="PATH", help="the command under test")
    add("--baseline", metavar="PATH", help="another forerun, to score beside it")
    add("--python", default=sys.executable, metavar="PATH", help="the jobs' interpreter")
    add("--catalogue", type=Path, default=catalogue.BUNDLED, metavar="FILE", help="other jobs")
    add("--quick", action="store_true", help="four jobs, with one probe and one full run each")
    add("--only", nargs="+", metavar="NAME", help="only these jobs")
    add("--probes", type=int, metavar="N", help="probes of each job (default: 3)")
    add("--repeats", type=int, metavar="N", help="full runs of each job (default: 2)")
    add("--pairs", type=int, default=6, metavar="N", help="pairs of runs in the overhead part")
    add("--truths", type=Path, nargs="+", default=[], metavar="FILE", help="reuse full runs")
    add("--out", type=Path, metavar="FILE", help="append records here, not in results/")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - {*PARTS, "all"}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    args.parts = list(PARTS) if "all" in args.parts else args.parts or ["accuracy"]
    if args.probes is None:
        args.probes = 1 if args.quick else 3
    if args.repeats is None:
        args.repeats = 1 if args.quick else 2
    return args


def read_records(paths: list[Path]) -> list[dict]:
    try:
        records = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"Can't read the records: {error}") from error
    # A reused truth is in two files, and must count once.
    return list({json.dumps(record): record for record in records}.values())


def choose_jobs(args: argparse.Namespace) -> list[Job]:
    jobs = catalogue.load(args.catalogue)
    if not args.only:
        return [job for job in jobs if job.quick or not args.quick]
    names = [job.name for job in jobs]
    if unknown := [name for name in args.only if name not in names]:
        raise BenchmarkError(f"No job is called {unknown[0]}. There are: {', '.join(names)}.")
    return [job for job in jobs if job.name in args.only]


def find(program: str, flag: str) -> str:
    beside_us = Path(sys.executable).parent
    found = shutil.which(program, path=f"{beside_us}{os.pathsep}{os.environ['PATH']}")
    if found is None:
        raise BenchmarkError(f"Can't find {program}. Give its path with {flag}.")
    return os.path.abspath(found)  # Following the link would leave a virtual environment.


def _run_name(args: argparse.Namespace) -> str:
    """A run of some jobs must not replace the tables of a run of all."""
    words = [] if args.catalogue == catalogue.BUNDLED else [args.catalogue.stem]
    words += [*args.parts, "subset"] if args.quick or args.only else args.parts
    return "-".join([*words, "compared"] if args.baseline else words)


def measure(args: argparse.Namespace) -> Path:
    jobs = choose_jobs(args)
    needs_forerun = args.probes or "overhead" in args.parts
    runner = Runner(
        forerun=find(args.forerun, "--forerun") if needs_forerun else args.forerun,
        python=Path(find(args.python, "--python")),
        baseline=args.baseline and find(args.baseline, "--baseline"),
    )
    counts = Counts(probes=args.probes, repeats=args.repeats, pairs=args.pairs)
    earlier = read_records(args.truths)
    out = args.out or RESULTS / f"{_run_name(args)}.jsonl"
    out.parent.mkdir(parents=True, exist_ok=True)
    print(f"Records go to {out}", file=sys.stderr)
    with out.open("a" if args.out else "w", buffering=1) as file:
        for job in jobs:
            for size in job.sizes:
                for truth in select(earlier, kind="truth", job=job.name, command=job.argv(size)):
                    print(json.dumps(truth), file=file)
        for part in args.parts:
            for record in PARTS[part](runner, jobs, counts):
                print(json.dumps({"part": part, **record, **machine()}), file=file)
                print(report.line(record), file=sys.stderr)
                out.with_suffix(".md").write_text(report.markdown(read_records([out])))
    return out


def main(argv: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the running job is stopped too.
    try:
        if argv[:1] == ["score"]:
            parser = argparse.ArgumentParser(prog="python -m benchmarks score")
            parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
            files = parser.parse_args(argv[1:]).files
        else:
            files = [measure(parse(argv))]
        print(report.markdown(read_records(files)))
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. `python -m benchmarks score FILE` scores what was done.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
