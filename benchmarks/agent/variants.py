"""The paper's experiment: job variants in random order, from an empty knowledge base."""

import json
import random
from collections.abc import Iterator
from itertools import product
from statistics import fmean, median

from benchmarks import scoring
from benchmarks.agent.workspace import Workspace

EPOCHS = (2, 3, 4, 6)
GRIDS = (
    ("vision", "resnet18.py --epochs {} --samples {}", EPOCHS, (250, 600)),
    ("vision", "resnet50.py --epochs {} --samples {}", (2, 3, 4), (64, 128)),
    ("vision", "efficientnet.py --epochs {} --samples {}", EPOCHS, (128, 256)),
    ("vision", "resmlp.py --epochs {} --samples {}", (2, 3, 5), (128, 256)),
    ("vision", "mlp.py {}", (2, 3, 4)),
    ("vision", "mixer.py --steps {}", (50, 75, 100)),
    ("tabular", "tabular_resnet.py --epochs {} --rows {}", EPOCHS, (20000, 40000)),
    ("tabular", "ft_transformer.py --epochs {} --rows {}", (2, 3, 5), (4000, 6000, 9000)),
    ("vision", "inference.py --images {} --batch-size {}", (6000, 12000), (32, 128)),
)
RESOURCES = ("wall_s", "cpu_cores", "ram_bytes")


def in_order(seed: int) -> list[tuple[str, list[str]]]:
    every = [
        (folder, ["python", *command.format(*sizes).split()])
        for folder, command, *axes in GRIDS
        for sizes in product(*axes)
    ]
    random.Random(seed).shuffle(every)
    return every


def agent(workspace: Workspace, seed: int) -> Iterator[dict]:
    """The agent never sees a truth. Each follows its forecast, unless the folder has it already."""
    lines = (workspace.root / "records.jsonl").read_text().splitlines()
    truths = {tuple(r["command"]): r["truth"] for r in map(json.loads, lines) if "truth" in r}
    for folder, command in in_order(seed):
        answer = workspace.predict(f"agent-{seed}", "--", *command, folder=folder)
        truth = truths.get(tuple(command)) or workspace.truth(command, folder)
        yield {"arm": "agent", "command": command, **answer, "truth": truth}


def llm(workspace: Workspace, seed: int) -> Iterator[dict]:
    """Retrieval draws on the probes that the agent had made by the same point."""
    lines = [line for _, line in workspace.call(f"agent-{seed}", "history", "export").log]
    entries = [json.loads(line) for line in lines]
    for folder, command in in_order(seed):
        for arm in ("zero-shot", "rag"):
            answer = workspace.predict("llm", "--method", arm, "--", *command, folder=folder)
            yield {"arm": arm, "command": command, **answer}
        made = [
            line
            for line, entry in zip(lines, entries, strict=True)
            if entry.get("kind") == "probe" and entry["words"] == command
        ]
        (workspace.root / "step.jsonl").write_text("\n".join([lines[0], *made]))
        workspace.call("llm", "history", "import", str(workspace.root / "step.jsonl"))


def table(records: list[dict]) -> Iterator[str]:
    truths = {tuple(r["command"]): r["truth"] for r in records if "truth" in r}
    arms = {arm: [r for r in records if r.get("arm") == arm] for arm in ("zero-shot", "rag")}
    for arm, asked in arms.items():  # Where the server failed, forerun probed instead.
        arms[arm] = [r for r in asked if r["forecast"]["method"] in arms]
    arms["agent"] = every = [r for r in records if r.get("arm") == "agent"]
    arms["… by a probe"] = [r for r in every if r["forecast"]["evidence"]["probes"]]
    arms["… without one"] = [r for r in every if not r["forecast"]["evidence"]["probes"]]
    yield "| arm | variants | time error | CPU error | RAM error | in range | RAM safe | median s |"
    yield "|---" * 8 + "|"
    for arm, found in arms.items():
        if pairs := [(r["forecast"], truths[tuple(r["command"])]) for r in found]:
            errors = (fmean(abs(scoring.error(f[n], t[n])) for f, t in pairs) for n in RESOURCES)
            held = fmean(scoring.holds(f["wall_s"], t["wall_s"]) for f, t in pairs)
            safe = fmean((f["ram_bytes"]["high"] or 0) >= t["ram_bytes"] for f, t in pairs)
            shares = " | ".join(f"{share:.1%}" for share in (*errors, held, safe))
            yield f"| {arm} | {len(found)} | {shares} | {median(r['cost_s'] for r in found):.2f} |"
