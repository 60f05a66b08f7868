"""The paper's eq. 12 to 17: the GPU's mean occupancy, from the traces of PyTorch's profiler."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forerun.domain.errors import ForerunError
from forerun.domain.units import GIB

TRACES_VARIABLE = "FORERUN_KERNEL_TRACES"
MOST_TRACE_BYTES = GIB // 2


def occupancy_in(folder: Path) -> float | None:
    """Over the time that the traces cover, for each GPU in use. None without a kernel."""
    filled_us = covered_us = 0.0
    for path in filter(Path.is_file, folder.glob("*.json")):
        if path.stat().st_size > MOST_TRACE_BYTES:
            raise ForerunError("bad_trace", f"{path.name} is over 512 MiB. Profile fewer steps.")
        try:
            trace = json.loads(path.read_bytes())
            events = [event for event in trace["traceEvents"] if "dur" in event]
            kernels = [event for event in events if str(event.get("cat")).lower() == "kernel"]
            if kernels:
                devices = {device["id"]: device for device in trace["deviceProperties"]}
                filled_us += sum(
                    k["dur"] * kernel_occupancy(k["args"], devices[k["args"]["device"]])
                    for k in kernels
                )
                span_us = max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events)
                covered_us += span_us * len({kernel["args"]["device"] for kernel in kernels})
        except (ValueError, KeyError, TypeError, ZeroDivisionError, RecursionError) as error:
            message = f"{path.name} in ${TRACES_VARIABLE} is not a trace of PyTorch's profiler"
            raise ForerunError("bad_trace", f"{message}: {error!r}") from None
    return min(filled_us / covered_us, 1.0) if covered_us else None


def kernel_occupancy(kernel: Mapping[str, Any], device: Mapping[str, Any]) -> float:
    """The share of a multiprocessor's threads that one kernel keeps resident."""
    threads, most_threads = math.prod(kernel["block"]), device["maxThreadsPerMultiprocessor"]
    registers = device.get("regsPerMultiprocessor", device["regsPerBlock"])
    shared_bytes = device.get("sharedMemPerMultiprocessor", device["sharedMemPerBlock"])
    blocks = min(
        math.prod(kernel["grid"]) / device["numSms"],
        most_threads // threads,
        registers // max(kernel["registers per thread"] * threads, 1),
        max(shared_bytes // max(kernel["shared memory"], 1), 1),
    )
    return float(blocks * threads / most_threads)
