"""`python -m benchmarks.gpu.public FOLDER` counts the public CUDA scripts that get a forecast."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import tables
from benchmarks.__main__ import find
from benchmarks.catalogue import BenchmarkError
from benchmarks.corpus import scripts
from benchmarks.runner import Runner

CARD = "a100-80-pcie"
HEADER = "script|repository|commit|forecast|time, s|reserved, MiB|confidence|probe's CPU, s"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.public", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds each repository as OWNER/NAME, and gets the inputs")
    add("--forerun", default="forerun", metavar="PATH", help="the command under test")
    add("--python", default=sys.executable, metavar="PATH", help="the jobs' interpreter")
    add("--only", nargs="*", default=None, metavar="NAME", help="probe only these again")
    add("--budget", metavar="TIME", help="in place of forerun's default")
    add("--out", type=Path, default=tables.RESULTS / "gpu-scripts.jsonl", metavar="FILE")
    return parser.parse_args()


def outcome(record: dict) -> str:
    """A lower bound, or an unknown fit, is not a forecast."""
    if not (forecast := record["forecast"]):
        return f"no: {record['error']['code']}"
    whole = forecast["wall_s"]["value"] is not None and forecast["card"]["fit"] != "unknown"
    return "yes" if whole else "no: a lower bound"


def cells(script: scripts.Script, record: dict) -> list[str]:
    figures = ["", "", ""]
    if outcome(record) == "yes":
        forecast = record["forecast"]
        wall = forecast["wall_s"]
        high = "no limit" if wall["high"] is None else f"{wall['high']:.0f}"
        figures = [
            f"{wall['value']:.0f} ({wall['low']:.0f} to {high})",
            f"{forecast['vram_detail']['reserved_bytes'] / 2**20:.0f}",
            forecast["confidence"],
        ]
    names = [script.name, script.repository, script.commit[:7]]
    return [*names, outcome(record), *figures, f"{record['cpu_s']:.0f}"]


def main() -> None:
    args = parse()
    runner = Runner(
        forerun=find(args.forerun, "--forerun"), python=Path(find(args.python, "--python"))
    )
    listed = scripts.load(Path(__file__).with_name("scripts.toml"))
    options = ["--on", CARD, *(["--budget", args.budget] if args.budget else [])]
    with args.out.open("a", buffering=1) as file:
        for script in (s for s in listed if args.only is None or s.name in args.only):
            job = scripts.as_job(script, args.folder.resolve(), runner.python)
            record = runner.probe(job, "full", [*options, "--", *job.argv("full")])
            print(json.dumps(record), file=file)
            print(*cells(script, record), sep=" | ", file=sys.stderr)
    latest = {r["job"]: r for r in map(json.loads, args.out.read_text().splitlines())}
    rows = [cells(script, latest[script.name]) for script in listed if script.name in latest]
    count = sum(outcome(record) == "yes" for record in latest.values())
    with tables.saved_output("gpu-scripts"):
        print(
            tables.table(f"{count} of {len(rows)} get a forecast for {CARD}", HEADER, rows), end=""
        )


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
