"""Run job.py's steps under the stand-in, many jobs in one interpreter. It reads them from stdin.

A forecast through the command line spends most of its time importing PyTorch and the model's
library. This pays for that once, and gives the kernels that the fit needs.
"""

import gc
import json
import sys
import tempfile
import time
from importlib import import_module, util
from pathlib import Path


def stand_in(folder: str):
    """The job's Python need not have forerun, so the two packages are loaded by their paths."""
    for name in ("guest", "standin"):
        home = Path(__file__).parents[2] / "src" / "forerun" / name
        spec = util.spec_from_file_location(f"_forerun_{name}", home / "__init__.py")
        sys.modules[spec.name] = util.module_from_spec(spec)
    clock = import_module("_forerun_guest.clock").Clock(time.monotonic, 0.0)
    settings = {"card": json.loads(sys.argv[2]), "count": 1, "cores": None}
    return import_module("_forerun_standin.boot").start(folder, settings, clock)


def trace(job: str, recorder) -> dict:
    row = json.loads(job)
    model, step = import_module("job").build(row)
    if row["source"] == "peakcast" or row["mode"] == "train":
        step()
    recorder.mark()
    before = recorder.launched.copy()
    step()
    recorder.mark()
    allocator = recorder.allocator()
    return {
        "parameters": sum(p.numel() for p in model.parameters()),
        "allocated_bytes": allocator.peak_allocated_bytes,
        "reserved_bytes": allocator.peak_reserved_bytes,
        "kernels": [[n, *recorder.kernels[i]] for i, n in (recorder.launched - before).items()],
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, open(sys.argv[1], "a") as out:
        recorder = stand_in(folder)
        for job in sys.stdin.read().splitlines():
            gc.collect()
            gc.freeze()
            for log in Path(folder).iterdir():
                log.unlink()
            recorder.begin_process()
            try:
                found = trace(job, recorder)
            except Exception as error:
                found = {"error": repr(error)[:300]}
            print(json.dumps({"job": job, **found}), file=out, flush=True)


if __name__ == "__main__":
    main()
