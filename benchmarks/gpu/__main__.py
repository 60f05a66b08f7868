"""python -m benchmarks.gpu DATA PART... --python JOBS_PYTHON; docs/gpu.md describes the parts."""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from zlib import crc32

import numpy as np

from benchmarks import tables
from benchmarks.gpu import rows as data
from benchmarks.gpu.fitting import Steps
from forerun.cards.catalogue import every
from forerun.estimators.card.memory import CONTEXT_BYTES, safe_bytes
from forerun.estimators.card.speeds import Speed, design_of
from forerun.standin.timing import FITTED, Kernel, Timeline, burst_of

HERE = Path(__file__).parent
FAMILY_FOLDS = 3
STEPS = 20_000


def table(title, headings, lines):
    return tables.table(title, "|".join(headings), [list(map(str, line)) for line in lines])


def read_traces(path):
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {line["job"]: line for line in lines}


def trace(rows, args):
    done = {job for job, line in read_traces(args.traces).items() if "error" not in line}
    jobs = "\n".join(sorted({row.job for row in rows} - done))
    card = json.dumps(every()["l40s"].hardware)
    command = [args.python, HERE / "tracing.py", args.traces, card]
    subprocess.run(command, input=jobs, text=True, check=True)


def rebuilt(rows, traces):
    """The rows whose model today's libraries still build with as many parameters."""
    kept = [
        row
        for row in rows
        if (count := traces.get(row.job, {}).get("parameters"))
        and abs(count - (row.parameters or count)) < 6000
    ]
    print(f"{len(kept)} of {len(rows)} rows were traced, with a model that could be rebuilt.\n")
    return kept


def spread(found, truths):
    errors = np.abs(np.divide(found, truths) - 1)
    return f"{np.median(errors):.1%} / {np.quantile(errors, 0.9):.1%}"


def memory_table(rows, allocated, reserved, safe):
    too_low = sum(limit < row.used_bytes for limit, row in zip(safe, rows, strict=True))
    cells = [
        len(rows),
        spread(allocated, [row.allocated_bytes for row in rows]),
        spread(reserved, [row.reserved_bytes for row in rows]),
        too_low,
    ]
    print(
        table(
            "Memory", ["rows", "allocated, median / p90", "reserved", "safe limit too low"], [cells]
        )
    )


def memory(rows, args):
    traces = read_traces(args.traces)
    rows = rebuilt([row for row in rows if row.allocated_bytes], traces)
    allocated, reserved = (
        [traces[r.job][f"{x}_bytes"] for r in rows] for x in ("allocated", "reserved")
    )
    memory_table(rows, allocated, reserved, [safe_bytes(r, CONTEXT_BYTES) for r in reserved])


def kernels_of(traced):
    return [Kernel(*fields) for _, *fields in traced["kernels"]]


def step_s(traced, speed):
    kernels, timeline = kernels_of(traced), Timeline(speed.launch_s)
    counts = dict(enumerate(count for count, *_ in traced["kernels"]))
    timeline.add(burst_of(counts, kernels, [speed.kernel_s(kernel) for kernel in kernels]))
    return timeline.now_s


def weights_of(rows):
    """A small data set counts for more than its rows, since the large ones repeat one card."""
    sizes = Counter(row.group for row in rows)
    return np.array([(len(rows) / len(sizes) / sizes[row.group]) ** 0.25 for row in rows])


def fit(rows, args):
    traces = read_traces(args.traces)
    rows = rebuilt([row for row in rows if row.step_s], traces)
    for name, value in Steps(rows, traces).fit(weights_of(rows)).items():
        print(f'    "{name}": {value:.3g},')


def time(rows, args):
    traces, cards = read_traces(args.traces), every()
    rows = rebuilt([row for row in rows if row.step_s], traces)
    steps = Steps(rows, traces)
    designs = [
        {design_of(cards[r.card].hardware, k) for k in kernels_of(traces[r.job])} for r in rows
    ]
    for title, folds in (("card", 1), ("card and model family", FAMILY_FOLDS)):
        keys = [(row.card, crc32(row.family.encode()) % folds) for row in rows]
        scored = defaultdict(list)
        for card, fold in sorted(set(keys)):
            used = np.array([c != card and (folds == 1 or f != fold) for c, f in keys])
            fitted = steps.fit(weights_of(rows) * used)
            seen = set().union(
                *(found for found, is_used in zip(designs, used, strict=True) if is_used)
            )
            speeds = [
                Speed(cards[card].hardware, case, fitted, seen)
                for case in ("fast", "likely", "slow")
            ]
            for row in (row for row, key in zip(rows, keys, strict=True) if key == (card, fold)):
                ratios = [step_s(traces[row.job], speed) / row.step_s for speed in speeds]
                for group in (row.group, f"on {card}", "all"):
                    scored[group].append(ratios)
        time_table(f"Step time, with the row's {title} left out of the fit", scored)


def time_table(title, scored):
    lines = []
    for group in sorted(scored, key=lambda name: (name != "all", name.startswith("on "), name)):
        low, value, high = np.array(scored[group]).T
        held = f"{np.mean((low <= 1) & (high >= 1)):.0%}"
        bias, width = f"{np.median(value) - 1:+.0%}", f"{np.median(high / low):.1f}"
        lines.append([group, len(value), spread(value, 1), bias, held, width])
    print(
        table(
            title,
            ["", "rows", "error, median / p90", "bias", "ranges that hold", "high / low"],
            lines,
        )
    )


def command_line(rows, args):
    """A sample of the rows, as a user would forecast them, with the constants that are shipped."""
    traces = read_traces(args.traces)
    rows = sorted(rebuilt(rows, traces), key=lambda row: crc32(f"{row.card}{row.job}".encode()))
    groups = {row.group: [r for r in rows if r.group == row.group and r.step_s] for row in rows}
    chosen = [row for turn in zip(*groups.values(), strict=False) for row in turn][: args.sample]
    lines = []
    for row in chosen:
        job = [args.python, HERE / "job.py", row.job, str(STEPS)]
        words = [
            "predict",
            "--json",
            "--no-history",
            "--budget",
            "300",
            "--on",
            row.card,
            "--",
            *job,
        ]
        done = subprocess.run([sys.executable, "-m", "forerun", *words], capture_output=True)
        answer = json.loads(done.stdout)
        loops = [p["wall_s"] for p in answer.get("phases", []) if p["iterations"] == STEPS]
        cells = [row.group, row.card, json.loads(row.job)["model"]]
        if not loops:
            lines.append([*cells, "no forecast", "", "", "", ""])
            continue
        traced_s = step_s(traces[row.job], Speed(every()[row.card].hardware, fitted=FITTED))
        wall, detail = answer["wall_s"], answer["vram_detail"]
        truth_s = wall["value"] - loops[0] + STEPS * row.step_s
        cells += [f"{loops[0] / STEPS / x - 1:+.1%}" for x in (row.step_s, traced_s)]
        cells.append("yes" if wall["low"] <= truth_s <= wall["high"] else "no")
        for name in ("allocated_bytes", "reserved_bytes"):
            cells.append(f"{detail[name] / getattr(row, name) - 1:+.1%}" if row.used_bytes else "")
        lines.append(cells)
        print(*cells, file=sys.stderr)
    headings = ["data", "card", "model", "step time", "against its trace", "range holds"]
    print(table("Through the command line", [*headings, "allocated", "reserved"], lines))


PARTS = {"trace": trace, "memory": memory, "fit": fit, "time": time, "command-line": command_line}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public measurements")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--python", default=sys.executable, help="with torch, timm, transformers")
    parser.add_argument("--traces", type=Path, default=HERE.parent / "results" / "gpu.jsonl")
    parser.add_argument("--sample", type=int, default=12, help="rows for command-line")
    args = parser.parse_args()
    for part in args.parts:
        if part in ("trace", "fit"):
            PARTS[part](data.read(args.data), args)
            continue
        with tables.saved_output(f"gpu-{part}"):
            PARTS[part](data.read(args.data), args)


main()
