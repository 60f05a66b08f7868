"""Forecast each job, run it in full, and set the two side by side."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from string import Template

from benchmarks import meter
from benchmarks.memory import MemoryMeter
from benchmarks.tables import RESULTS, saved_output
from benchmarks.workflows.report import report

HERE = Path(__file__).resolve().parent
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workflows", description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these jobs, or kinds of job")
    parser.add_argument("--sources", type=Path, help="a folder of clones, each as OWNER+NAME")
    parser.add_argument("--forerun", default=str(Path(sys.executable).with_name("forerun")))
    parser.add_argument("--baseline", help="another forerun, to probe the same jobs")
    parser.add_argument("--budget", default="15s", help="for each probe (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=RESULTS / "workflows.jsonl")
    parser.add_argument(
        "--again",
        nargs="+",
        default=[],
        choices=["probe", "truth", "many", "baseline"],
        help="measure these anew; any others that --out holds are kept",
    )
    parser.add_argument("--skip", nargs="+", default=[], choices=["truth", "many"])
    options = parser.parse_args()
    jobs = [
        job for path in sorted(HERE.glob("*_jobs.json")) for job in json.loads(path.read_text())
    ]
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    records = {(r["job"], r["part"]): r for r in map(json.loads, lines)}
    for job in jobs:
        if options.only and not {job["name"], job["kind"]} & set(options.only):
            continue
        if lacking := _lacking(job, options.sources):
            print(f"{job['name']}: left out, since it needs {lacking}", file=sys.stderr)
            continue
        for record in _measure(job, options, records):
            records[job["name"], record["part"]] = record
            with options.out.open("a") as file:
                print(json.dumps(record), file=file)
    # A trial run with its output elsewhere leaves the published table as it is.
    with (
        saved_output(options.out.stem) if options.out.resolve().parent == RESULTS else nullcontext()
    ):
        print(report(jobs, records, options.budget))


def _lacking(job: dict, sources: Path | None) -> str | None:
    for need in job.get("needs", []):
        module = need.removeprefix("python:")
        if not (find_spec(module) if module != need else shutil.which(need, path=PATH)):
            return need
    if (source := job.get("source")) and not _clone(source, sources):
        return f"a clone of {source['repo']} in --sources"
    return None


def _clone(source: dict, sources: Path | None) -> Path | None:
    folder = sources and sources / source["repo"].replace("/", "+")
    return folder if folder and folder.is_dir() else None


def _measure(job: dict, options: argparse.Namespace, records: dict) -> Iterator[dict]:
    def is_due(part: str) -> bool:
        is_new = part in options.again or (job["name"], part) not in records
        return is_new and part not in options.skip

    parts = [p for p in ("probe", *["baseline"] * bool(options.baseline), "truth") if is_due(p)]
    rounds = [(job.get("prepare", ""), parts)]
    rounds += [(job["many"], ["many"])] if "many" in job and is_due("many") else []
    for prepare, parts in (each for each in rounds if each[1]):
        with _prepared(job, prepare, options.sources) as (cwd, environment):
            command = [Template(word).safe_substitute(environment) for word in job["command"]]
            for part in parts:  # A probe changes no file, so the full run can follow it.
                program = options.baseline if part == "baseline" else options.forerun
                found = (
                    _truth(command, cwd, environment)
                    if part == "truth"
                    else _probe(
                        [program, "predict", "--budget", options.budget], command, cwd, environment
                    )
                )
                print(f"{job['name']}: {part}, {found['wall_s']:.1f} s", file=sys.stderr)
                yield {"job": job["name"], "part": part, **found}


@contextmanager
def _prepared(job: dict, prepare: str, sources: Path | None) -> Iterator[tuple[Path, dict]]:
    # Not /tmp, which is often a tmpfs: files written there would count as memory.
    parent = os.environ.get("TMPDIR", "/var/tmp")
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=parent) as root:
        cwd, repo = Path(root, "work"), Path(root, "repo")
        cwd.mkdir()
        repo.mkdir()
        if source := job.get("source"):
            archive = ["git", "-C", _clone(source, sources), "archive", source["commit"]]
            packed = subprocess.check_output([*archive, *source.get("paths", [])])
            subprocess.run(["tar", "-x", "-C", repo], input=packed, check=True)
        environment = os.environ | {
            "PATH": PATH,
            "JOBS": str(HERE / "jobs"),
            "REPO": str(repo),
            "FORERUN_HOME": f"{root}/state",
        }
        subprocess.run(["sh", "-ec", prepare], cwd=cwd, env=environment, check=True)
        yield cwd, environment


def _truth(command: list[str], cwd: Path, environment: dict) -> dict:
    with closing(MemoryMeter()) as memory:
        run = meter.run(memory.wrap(command), cwd, environment, memory.sample)
        memory.finish(run.largest_rss_bytes)
    if run.exit_code:
        sys.exit(f"{' '.join(command)} failed:\n{run.stderr_tail}")
    return {"wall_s": run.wall_s, "ram_bytes": memory.peak_bytes, "other_cores": run.other_cores}


def _probe(predict: list[str], command: list[str], cwd: Path, environment: dict) -> dict:
    run = meter.run([*predict, "--json", "--fresh", "--", *command], cwd, environment)
    try:
        answer = json.loads("\n".join(line for _, line in run.log))
    except ValueError:
        answer = {"error": {"code": "no_json", "message": run.stderr_tail}}
    return {"wall_s": run.wall_s, "answer": answer, "other_cores": run.other_cores}


if __name__ == "__main__":
    main()
