"""Explain a job's failure in its own words, with a remedy where we know one."""

import re

from forerun.domain.errors import ForerunError
from forerun.domain.units import format_duration
from forerun.domain.workload import Policy

SHOWN_LINES = 20

_NETWORK = re.compile(
    r"name resolution|Name or service not known|Network is unreachable|Could not resolve host"
    r"|ConnectionError|URLError|gaierror|[Cc]ouldn't connect to|Error downloading"
)
# torchrun ends with a long report of its own, which would push out the ranks' errors.
_LAUNCHER_REPORT = re.compile(r"^[WE]\d{4} .*elastic/multiprocessing/api\.py", re.MULTILINE)
_NO_MODULE = "ModuleNotFoundError|ImportError"
_NO_CUDA = "no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|no CUDA-capable"
_REMEDIES = (
    (_NO_MODULE, "Check that the command names the job's own Python."),
    (
        r"CUDA out of memory|OutOfMemoryError|RESOURCE_EXHAUSTED",
        "It ran out of GPU memory here. Try a smaller batch, or a larger GPU.",
    ),
    (
        _NO_CUDA,
        "It needs a CUDA GPU and found none. To forecast it without one, name a card, "
        "as in --on l40s. `forerun machine list` shows the cards.",
    ),
    (r"MemoryError|Cannot allocate memory", "It asked for more memory than it could get here."),
    (
        r"EOFError: EOF when reading",
        "It reads from the keyboard, and a probe has no input to give.",
    ),
    (
        r"Value too large for defined data type",
        "An overlay can't copy a file of another owner. Try --sandbox landlock.",
    ),
    (
        r"Read-only file system|cross-device link"
        r"|PermissionError: \[Errno 13\]",
        "The sandbox may have refused a write. `forerun doctor` shows which sandboxes work here.",
    ),
)


def last_words(output: str, lines: int = SHOWN_LINES) -> str:
    """The end of the output, with each progress bar as it last stood."""
    shown = [line.rstrip("\r").rpartition("\r")[2].rstrip() for line in output.split("\n")]
    return "\n".join(line[:400] for line in [line for line in shown if line][-lines:])


def is_jobs_own(output: str) -> bool:
    """True for a failure that no leap could have caused."""
    ending = last_words(output, 3)
    return bool(_NETWORK.search(ending) or re.search(f"{_NO_MODULE}|{_NO_CUDA}", ending))


def job_failed(exit_code: int, wall_s: float, output: str, policy: Policy) -> ForerunError:
    words = last_words(_LAUNCHER_REPORT.split(output)[0]) or last_words(output)
    remedy = next((remedy for pattern, remedy in _REMEDIES if re.search(pattern, words)), None)
    if _NETWORK.search(words) and not policy.network:
        remedy = _network_remedy("It seems to need the network")
    lead = f"The job failed with exit status {exit_code} after {format_duration(wall_s)}."
    return ForerunError("job_failed", "\n".join(filter(None, [lead, words, remedy])))


def stalled(idle_s: float, output: str, policy: Policy) -> ForerunError:
    lead = f"The job did no work and made no progress for {format_duration(idle_s)}."
    remedy = "If it only sleeps that long, raise --budget."
    if not policy.network:
        remedy += " " + _network_remedy("It may be waiting for the network")
    return ForerunError("stalled", "\n".join(filter(None, [lead, last_words(output, 5), remedy])))


def _network_remedy(lead: str) -> str:
    return (
        f"{lead}, which a probe has off. Let it download its files once in a real run, "
        "or allow the network with --network."
    )
