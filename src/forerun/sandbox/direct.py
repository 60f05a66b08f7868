"""Run a job for real: measured and limited, and otherwise as if the user had started it."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.measurement import Measurement
from forerun.domain.notices import Code, Notice
from forerun.domain.workload import Limits, Workload
from forerun.sandbox.cgroup import JobCgroup, limit_not_enforced
from forerun.sandbox.command import check_command, exec_error, through_shell
from forerun.sandbox.direct_signals import SignalRelay
from forerun.telemetry.gpu import GpuWatch, limit_gpus
from forerun.telemetry.meter import Meter

_MARKER = "FORERUN_RUN_ID"


def run_direct(
    workload: Workload,
    limits: Limits,
    on_start: Callable[[Meter], None] | None = None,
) -> Measurement:
    """Run the job with our own input, output and terminal, and wait for it to end."""
    if sys.platform != "linux":
        raise ForerunError("unsupported_platform", "Running and measuring a job needs Linux.")
    check_command(workload)
    env = dict(workload.env)
    if limits.gpus is not None:
        env |= limit_gpus(limits.gpus, env)
    with contextlib.ExitStack() as stack:
        cgroup = stack.enter_context(JobCgroup(cpus=limits.cpus, memory_bytes=limits.memory_bytes))
        # Daemons that a real job leaves must survive, even if forerun itself fails.
        stack.callback(cgroup.release)
        if gpu := GpuWatch.open():
            stack.callback(gpu.close)
        relay = stack.enter_context(SignalRelay())
        job, started_s, joined = _start_in(cgroup, workload, env)
        relay.attach(job.pid)
        meter = Meter(
            job.pid,
            counters=cgroup.counters if joined else None,
            gpu=gpu,
            marker=None if joined else f"{_MARKER}={env[_MARKER]}",
        )
        meter.start()
        exit_code, rusage = 0, None
        try:
            if on_start:
                on_start(meter)
            os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
            relay.detach()
            _, status, rusage = os.wait4(job.pid, 0)
            job.returncode = os.waitstatus_to_exitcode(status)
            exit_code = job.returncode if job.returncode >= 0 else 128 - job.returncode
        except ChildProcessError as error:
            raise ForerunError(
                "exit_status_lost",
                "The job ended, but the calling program discarded its exit status. "
                "Do not ignore SIGCHLD or reap every child while forerun runs a job.",
            ) from error
        except BaseException:
            job.kill()  # As subprocess.run does when its caller is interrupted.
            job.wait()
            raise
        finally:
            measurement = meter.stop(exit_code, time.monotonic() - started_s, rusage)
        asked = {"cpus": limits.cpus, "memory": limits.memory_bytes}
        unenforced = (
            cgroup.unenforced if joined else tuple(n for n in asked if asked[n] is not None)
        )
        notices = [limit_not_enforced(unenforced)] if unenforced else []
        if left := meter.pids():
            notices.append(_left_running(left))
        return dataclasses.replace(measurement, warnings=(*measurement.warnings, *notices))


def _start_in(
    cgroup: JobCgroup, workload: Workload, env: dict[str, str]
) -> tuple[subprocess.Popen[bytes], float, bool]:
    """The job, when it started, and whether it is in the cgroup."""
    if cgroup.folders:
        # In v1, moving one thread skips a lock that costs some 10 ms, and a fork has only one.
        tasks = [folder / "tasks" for folder in cgroup.folders]
        procs_files = tuple(tasks) if all(map(Path.exists, tasks)) else cgroup.procs_files
        started_s = time.monotonic()
        with contextlib.suppress(subprocess.SubprocessError):  # The kernel refused the move.
            return _start(workload, env, procs_files), started_s, True
    env[_MARKER] = os.urandom(8).hex()
    started_s = time.monotonic()
    return _start(workload, env, ()), started_s, False


def _start(
    workload: Workload, env: Mapping[str, str], procs_files: tuple[Path, ...]
) -> subprocess.Popen[bytes]:
    paths = [os.fsencode(file) for file in procs_files]

    def join() -> None:
        # Runs between fork and exec, where another thread's locks are stuck: system calls only.
        # A shell could do this instead, but it would rewrite the job's environment.
        for path in paths:
            os.write(os.open(path, os.O_WRONLY), b"0")

    def popen(*command: str) -> subprocess.Popen[bytes]:
        # Inherited descriptors stay open, for the sake of `<(...)` and make's job server.
        return subprocess.Popen(
            command, cwd=workload.cwd, env=env, close_fds=False, preexec_fn=join if paths else None
        )

    try:
        return popen(*workload.command)
    except OSError as error:
        if command := through_shell(workload, error.errno):
            return popen(*command)
        raise exec_error(workload, error.errno or 0) from error
    except ValueError as error:
        raise UsageError(f"Cannot start {workload.command[0]!r}: {error}.") from error


def _left_running(pids: frozenset[int]) -> Notice:
    shown = ", ".join(map(str, sorted(pids)[:5])) + (", ..." if len(pids) > 5 else "")
    return Notice(
        Code.PROCESSES_LEFT_RUNNING,
        f"The job ended and left processes running (pid {shown}). "
        "They are no longer measured or limited.",
    )
