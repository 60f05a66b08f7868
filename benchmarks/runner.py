"""Single measurements. Each runs in a fresh copy of the job's folder and returns one record."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks import meter
from benchmarks.catalogue import BenchmarkError, Job
from benchmarks.memory import MemoryMeter, children, read_numbers


@dataclass(frozen=True, kw_only=True)
class Runner:
    forerun: str
    python: Path
    baseline: str | None = None  # another forerun, to probe the same jobs

    def truth(self, job: Job, size: str) -> dict:
        with self._scratch(job) as (cwd, environment), closing(MemoryMeter()) as memory:
            argv, stdin = memory.wrap(job.argv(size)), job.stdin and cwd / job.stdin
            run = meter.run(argv, cwd, environment, memory.sample, stdin=stdin)
            memory.finish(run.largest_rss_bytes)
        return _record("truth", job, size, run) | {
            "ram_bytes": memory.peak_bytes,
            "start_up_s": meter.first_line_s(run.log, job.started) if job.started else None,
            "phases_s": {p.name: meter.time_before_lines_s(run.log, p.ends) for p in job.phases},
        }

    @property
    def programs(self) -> dict[str, str]:
        return {"forerun": self.forerun} | ({"baseline": self.baseline} if self.baseline else {})

    def probe(
        self, job: Job, size: str, arguments: list[str] | None = None, program: str = "forerun"
    ) -> dict:
        words = ["predict", "--json", *(arguments or job.predict_arguments(size))]
        with self._scratch(job) as (cwd, environment):
            stdin = job.stdin and cwd / job.stdin
            run = meter.run([self.programs[program], *words], cwd, environment, stdin=stdin)
        try:
            answer = json.loads("\n".join(line for _, line in run.log))
        except ValueError:
            answer = {"error": {"code": "no-json", "message": run.stderr_tail}}
        return _record("probe", job, size, run) | {
            "program": program,
            "forecast": None if "error" in answer else answer,
            "error": answer.get("error"),
            "phases_where": {phase.name: phase.where for phase in job.phases},
        }

    def plain(self, job: Job, size: str) -> dict:
        with self._scratch(job) as (cwd, environment):
            # Sampled like the supervised run, since our own looks slow a job that fills the cores.
            own = _OwnUse(job.argv(size))
            run = meter.run(job.argv(size), cwd, environment, own.sample, 1.0)
        return _record("plain", job, size, run) | {
            "working_s": _working_s(run),
            "queued": own.queued,
        }

    def supervised(self, job: Job, size: str) -> dict:
        """The job under `forerun run`, and what forerun's own processes took."""
        own = _OwnUse(job.argv(size))
        with self._scratch(job) as (cwd, environment):
            result = cwd.parent / "measurement.json"
            argv = [self.forerun, "run", "--json-file", str(result), "--", *job.argv(size)]
            run = meter.run(argv, cwd, environment, own.sample, 1.0)
            measurement = json.loads(result.read_text()) if result.exists() else None
        return _record("supervised", job, size, run) | {
            "working_s": _working_s(run),
            "queued": own.queued,
            "own_rss_bytes": sum(own.peak_bytes.values()),
            "measurement": measurement,
        }

    def help(self) -> dict:
        run = meter.run([self.forerun, "--help"], Path.cwd(), dict(os.environ))
        return {"kind": "help", "job": "--help", "exit_code": run.exit_code, "wall_s": run.wall_s}

    @contextmanager
    def _scratch(self, job: Job) -> Iterator[tuple[Path, dict[str, str]]]:
        # Not /tmp, which is often a tmpfs: files written there would count as memory.
        parent = os.environ.get("TMPDIR", "/var/tmp")
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=parent) as root:
            copy = shutil.copytree(job.folder, Path(root, "job"), symlinks=True)
            overrides = {
                "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
                "PYTHONUNBUFFERED": "1",  # so that a line arrives when it is printed
                "FORERUN_HOME": f"{root}/state",  # so that no answer is recalled
            }
            cwd, environment = copy / job.cwd, os.environ | overrides
            for place, source in job.inputs.items():
                _put(source, cwd / place)
            if job.prepare:
                made = meter.run(["sh", "-c", job.prepare], cwd, environment)
                if made.exit_code:
                    raise BenchmarkError(
                        f"The input of {job.name} was not made: {made.stderr_tail}"
                    )
                os.sync()  # Writing it out later would slow the job.
            yield cwd, environment


def _put(source: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, place, copy_function=_link, dirs_exist_ok=True)
    else:
        place.unlink(missing_ok=True)
        _link(source, place)


def _link(source: Path, place: Path) -> None:
    """A copy would still be going to disk while the job is timed."""
    try:
        os.link(source, place)
    except OSError:  # It is on another file system.
        shutil.copy(source, place)


class _OwnUse:
    """The peak resident memory of each process above the job, and what they keep it from."""

    def __init__(self, job_argv: list[str]) -> None:
        self._job_arguments = [os.fsencode(word) for word in job_argv[1:]]
        self.peak_bytes: dict[int, int] = {}
        self._waits: list[tuple[float, float]] = []  # when, and the job's wait for a core so far

    @property
    def queued(self) -> float:
        """The share of its time in which a thread of the job waited for a core.

        Unlike the job's pace, this does not move with the speed of a shared host.
        """
        waits = self._waits or [(0.0, 0.0)]
        (first_s, before_s), (last_s, after_s) = waits[0], max(waits, key=lambda wait: wait[1])
        return (after_s - before_s) / (last_s - first_s) if last_s > first_s else 0.0

    def sample(self, pid: int) -> None:
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:-1] == self._job_arguments:
                self.peak_bytes.pop(pid, None)  # It may have been seen before its exec.
                threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
                waited_ns = sum(int(thread.read_text().split()[1]) for thread in threads)
                self._waits.append((time.monotonic(), waited_ns / 1e9))
                return
            mark_bytes = read_numbers(f"/proc/{pid}/status").get("VmHWM", 0)
            self.peak_bytes[pid] = max(self.peak_bytes.get(pid, 0), mark_bytes)
            for child in children(pid):
                self.sample(child)


def _working_s(run: meter.Run) -> float | None:
    """From the job's first log line to its last, which leaves out forerun's own start."""
    return run.log[-1][0] - run.log[0][0] if len(run.log) > 1 else None


def _record(kind: str, job: Job, size: str, run: meter.Run) -> dict:
    return {
        "kind": kind,
        "job": job.name,
        "size": size,
        "command": job.argv(size),
        "stops_early": job.stops_early,
        "exit_code": run.exit_code,
        "wall_s": run.wall_s,
        "cpu_s": run.cpu_s,
        "other_cores": run.other_cores,
        "stderr_tail": run.stderr_tail if run.exit_code else "",
    }
