"""Run a command to its end, and note its time, CPU, memory and timestamped log."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SAMPLE_INTERVAL_S = 0.1

Log = list[tuple[float, str]]  # seconds since the start, and the line


@dataclass(frozen=True, kw_only=True)
class Run:
    exit_code: int
    wall_s: float
    cpu_s: float
    largest_rss_bytes: int
    other_cores: float  # what the rest of the machine used meanwhile
    log: Log
    stderr_tail: str


def run(
    argv: list[str],
    cwd: Path,
    environment: dict[str, str],
    sample: Callable[[int], None] | None = None,
    interval_s: float = SAMPLE_INTERVAL_S,
    stdin: Path | None = None,
) -> Run:
    """`sample` is called with the command's process id for as long as it runs."""
    log: Log = []
    done = threading.Event()

    def read_log() -> None:
        for line in process.stdout:
            log.append((time.monotonic() - started_s, line.decode(errors="replace").rstrip()))

    def keep_sampling() -> None:
        while sample and not done.wait(interval_s):
            sample(process.pid)

    with tempfile.TemporaryFile() as stderr, open(stdin or os.devnull, "rb") as source:
        busy_before_s, started_s = _machine_busy_s(), time.monotonic()
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=environment,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )
        threads = [threading.Thread(target=f, daemon=True) for f in (read_log, keep_sampling)]
        for thread in threads:
            thread.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.monotonic() - started_s
            process.returncode = os.waitstatus_to_exitcode(status)
        except BaseException:
            _stop(process)
            raise
        finally:
            done.set()
        busy_s = _machine_busy_s() - busy_before_s
        for thread in threads:
            thread.join()
        process.stdout.close()
        stderr.seek(max(0, stderr.tell() - 2000))
        cpu_s = usage.ru_utime + usage.ru_stime
        return Run(
            exit_code=process.returncode,
            wall_s=wall_s,
            cpu_s=cpu_s,
            largest_rss_bytes=usage.ru_maxrss * 1024,
            other_cores=max(0.0, busy_s - cpu_s) / wall_s,
            log=log,
            stderr_tail=stderr.read().decode(errors="replace"),
        )


def time_before_lines_s(log: Iterable[tuple[float, str]], pattern: str) -> float:
    """The total of the gaps in the log that end in a matching line."""
    total_s = previous_s = 0.0
    for at_s, line in log:
        if re.search(pattern, line):
            total_s += at_s - previous_s
        previous_s = at_s
    return total_s


def first_line_s(log: Iterable[tuple[float, str]], pattern: str) -> float | None:
    return next((at_s for at_s, line in log if re.search(pattern, line)), None)


def _stop(process: subprocess.Popen) -> None:
    for signal_number in (signal.SIGINT, signal.SIGKILL):  # First a chance to clean up.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal_number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)


def _machine_busy_s() -> float:
    with open("/proc/stat") as file:
        user, nice, system, _, _, irq, softirq, steal = map(int, file.readline().split()[1:9])
    return (user + nice + system + irq + softirq + steal) / os.sysconf("SC_CLK_TCK")
