"""A sandbox in which jobs are tried, one after another."""

import errno
import os
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Self

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.files import FileUse
from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox.backends import (
    BACKENDS,
    WITHOUT_A_SANDBOX,
    Backend,
    BackendStatus,
    diagnose,
    open_scratch,
)
from forerun.sandbox.ceilings import Ceilings, protective_ceilings
from forerun.sandbox.command import check_command, exec_error, through_shell
from forerun.sandbox.helper.protocol import JobSpec
from forerun.sandbox.job import Job, Outcome
from forerun.sandbox.launch import SetUpError, full_disk
from forerun.telemetry.gpu import limit_gpus

__all__ = ["Job", "Outcome", "Sandbox"]


class Sandbox:
    """Runs jobs so that nothing they do outlasts them. Leaving the context ends and clears all.

    `channel` is the one folder that jobs and the caller share, under the same path. `ceilings`
    replaces the protective limits. `landlock_abi` and `overlays` make it act as on an older kernel.
    `backend` is the one to be tried next, and so after a start the one that worked.
    `files` gathers what the jobs opened, where the policy keeps a history.
    """

    backend: Backend
    channel: Path

    def __init__(
        self,
        policy: Policy,
        limits: Limits,
        *,
        ceilings: Ceilings | None = None,
        landlock_abi: int | None = None,
        overlays: bool = True,
        io_bytes_s: int | None = None,
    ) -> None:
        self.files = FileUse()
        self._policy = policy
        self._limits = limits
        self._ceilings = ceilings
        self._landlock_abi = landlock_abi
        self._overlays = overlays
        self._io_bytes_s = io_bytes_s
        self._untried = list(BACKENDS) if policy.sandbox == "auto" else [policy.sandbox]
        self.failures: list[BackendStatus] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._scratch = stack.enter_context(closing(open_scratch()))
            self.channel = self._scratch.channel
            self._choose_backend()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, workload: Workload, *, timeout_s: float, sample: Path | None = None) -> Job:
        """Start a job on a fresh view of the files. It is killed after `timeout_s`.

        The job finds `sample`, which lies in `channel` and may be used up, in its dataset's place.
        """
        check_command(workload)
        ceilings = self._ceilings or protective_ceilings(self._limits, self._scratch.folder)
        most_bytes = min(ceilings.memory_bytes, self._policy.most_memory_bytes or 2**63)
        ceilings = replace(ceilings, io_bytes_s=self._io_bytes_s, memory_bytes=most_bytes)
        while True:
            try:
                spec = self._spec(workload, sample)
                watched = (workload, self.files) if self._policy.history else None
                job = Job(spec, self._scratch, self._limits, ceilings, timeout_s, watched)
            except SetUpError as error:
                if error.step == "exec":
                    if not (command := through_shell(workload, error.errno)):
                        raise exec_error(workload, error.errno) from error
                    script = replace(workload, command=command)
                    return self.start(script, timeout_s=timeout_s, sample=sample)
                if error.errno in (errno.ENOSPC, errno.EDQUOT) and self._scratch.is_full():
                    raise full_disk(str(self._scratch.folder.parent)) from error
                if error.step in ("cwd", "stdin", "cgroup") or self.backend == "none":
                    message = f"The job could not be started ({error})."
                    raise ForerunError("sandbox_failed", message) from error
                self.failures.append(diagnose(self.backend, error))
                self._choose_backend()
            else:
                self._cleanup.callback(job.close)
                return job

    def _choose_backend(self) -> None:
        if self._untried:
            self.backend = self._untried.pop(0)
            return
        causes = "".join(f"\n{s.backend}: {s.reason} {s.remedy}" for s in self.failures)
        raise ForerunError(
            "no_sandbox",
            f"The job was not tried, because it can't be isolated here.{causes}\n"
            + WITHOUT_A_SANDBOX,
        )

    def _spec(self, workload: Workload, sample: Path | None) -> JobSpec:
        substitutes = []
        if sample and workload.dataset:
            if self.backend == "none":
                raise UsageError(
                    "A sample can take the dataset's place only in a sandbox. "
                    "Drop --sandbox none, or name the job's size with --knob."
                )
            substitutes.append((os.path.realpath(workload.dataset), str(sample)))
        env = dict(workload.env)
        if self._limits.gpus is not None:
            env |= limit_gpus(self._limits.gpus, env)
        return JobSpec(
            backend=self.backend,
            command=tuple(workload.command),
            cwd=os.path.realpath(workload.cwd),
            env=env,
            network=self._policy.network,
            folder=str(self._scratch.job_folder()),
            channel=str(self.channel),
            procs_files=(),
            landlock_abi=self._landlock_abi,
            overlays=self._overlays,
            substitutes=tuple(substitutes),
            stdin=str(workload.stdin or os.devnull),
        )
