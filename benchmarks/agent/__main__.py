"""`python -m benchmarks.agent FOLDER PART...` measures, and prints what FOLDER holds."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.__main__ import find
from benchmarks.agent import learning, speed, variants
from benchmarks.agent.workspace import Workspace
from benchmarks.catalogue import BenchmarkError
from benchmarks.tables import saved_output

PARTS = {
    "variants": variants.agent,
    "llm": variants.llm,
    "speed": speed.measure,
    "learning": learning.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agent", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the jobs' copies, histories and records")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--forerun", default="forerun", metavar="PATH")
    parser.add_argument("--python", default=sys.executable, metavar="PATH")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    python = Path(find(args.python, "--python"))
    workspace = Workspace(args.folder.absolute(), find(args.forerun, "--forerun"), python)
    out = args.folder / "records.jsonl"
    with out.open("a", buffering=1) as file:
        for part in args.parts:
            for record in PARTS[part](workspace, args.seed):
                print(json.dumps(record), file=file)
    records = [json.loads(line) for line in out.read_text().splitlines()]
    with saved_output("agent"):
        print(*variants.table(records), sep="\n")
        print(*(f"\n{r['figure']}: {r['shown']}" for r in records if "figure" in r), sep="")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
