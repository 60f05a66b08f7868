"""How fast the history answers and imports."""

import json
import random
from collections.abc import Iterator
from statistics import median

from benchmarks.agent.workspace import Workspace

JOB = ("--", "python", "mlp.py", "3")
ENTRIES = 100_000
SACCT_ROWS = 1_000_000
_HEADER = "JobID|JobName|State|NCPUS|NTasks|Start|End|Timelimit|Elapsed|TotalCPU|ReqMem|MaxRSS\n"


def measure(workspace: Workspace, seed: int) -> Iterator[dict]:
    def recall_s(*words: str) -> float:
        runs = [workspace.call("speed", "predict", *words, folder="vision") for _ in range(7)]
        return median(run.wall_s for run in runs)

    yield _figure("a probe", workspace.predict("speed", *JOB, folder="vision")["cost_s"], "s")
    yield _figure("the same job again", recall_s("--method", "recall", *JOB), "s")
    header, marks, probe = (
        line for _, line in workspace.call("speed", "history", "export").log[:3]
    )
    with (workspace.root / "many.jsonl").open("w") as file:
        print(header, marks, sep="\n", file=file)
        for n in range(ENTRIES):  # Real runs are never evicted, and these are all of one job.
            run = {**json.loads(probe), "id": f"{n:012x}", "kind": "run", "at_s": n + 1.0}
            print(json.dumps(run), file=file)
    workspace.call("speed", "history", "import", str(workspace.root / "many.jsonl"))
    yield _figure("… with 100,000 entries", recall_s("--method", "recall", *JOB), "s")
    _write_sacct(workspace.root / "sacct.txt", random.Random(seed))
    run = workspace.call("speed", "history", "import", str(workspace.root / "sacct.txt"))
    yield _figure("import of 1,000,000 sacct rows, each a job", run.wall_s, "s")
    yield _figure("… its peak memory", run.largest_rss_bytes / 1e6, "MB")
    yield _figure("--name among those", recall_s("--name", "job_7"), "s")


def _write_sacct(path, rng: random.Random) -> None:
    with path.open("w") as file:
        file.write(_HEADER)
        for n in range(SACCT_ROWS):
            day = f"2025-{n % 12 + 1:02}-{n % 28 + 1:02}T"
            a, b = (f"{rng.randrange(24):02}:{rng.randrange(60):02}:{n % 59 + 1:02}" for _ in "ab")
            cells = f"{day}{a}|{day}{b}|1-00:00:00|{a}|{b}|8G|{rng.randrange(10**6)}K"
            file.write(f"{n + 1}|job_{rng.randrange(5000)}|COMPLETED|4|1|{cells}\n")


def _figure(name: str, value: float, unit: str) -> dict:
    return {"figure": name, "shown": f"{value:.3g} {unit}"}
