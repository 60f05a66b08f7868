"""Keep this CPU's profile with its true times, and score `--on` between all that are kept."""

import argparse
import sys
from pathlib import Path

from benchmarks import catalogue
from benchmarks.catalogue import BenchmarkError
from benchmarks.machines import recorded
from benchmarks.machines.public import public_rows
from benchmarks.machines.scoring import HEADER, pair_rows
from benchmarks.runner import Runner
from benchmarks.tables import saved_output, table

JOBS = (
    "while-counter",
    "nested-module",
    "rare-branch",
    "growing-memory",
    "shell-pipeline",
    "inference",
    "mlp-mixer",
)


def record(args: argparse.Namespace) -> None:
    jobs = {job.name: job for job in catalogue.load(catalogue.BUNDLED)}
    forerun = str(Path(sys.executable).with_name("forerun"))
    runner = Runner(forerun=forerun, python=args.python.absolute())
    print("Wrote", recorded.record(runner, [jobs[name] for name in args.only], args.folder))


def score(args: argparse.Namespace) -> None:
    machines = recorded.load(args.folder)
    public = [row for path in args.records for row in public_rows(path)]
    with saved_output("machines"):
        print(
            table("Recorded CPUs", f"from|to|{HEADER}", pair_rows(machines))
            or f"Kinds of CPU recorded: {len(machines)}. No pair can be scored.\n"
        )
        print(table("Public records", f"data|evidence|{HEADER}", public))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.machines", description=__doc__)
    parser.add_argument("--folder", type=Path, default=recorded.CPUS, help="of the CPUs' files")
    commands = parser.add_subparsers(required=True)
    recording, scoring = commands.add_parser("record"), commands.add_parser("score")
    recording.add_argument("--python", type=Path, default=sys.executable, help="the jobs' Python")
    recording.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    recording.set_defaults(run=record)
    scoring.add_argument("records", nargs="*", type=Path, help="tables of reshi, pitot or ncnn")
    scoring.set_defaults(run=score)
    args = parser.parse_args()
    try:
        args.run(args)
    except (BenchmarkError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
