"""What every method knows about a probe, apart from what the job did in it."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from forerun.domain.forecast import Progress, new_id
from forerun.domain.workload import Limits, Policy, Workload
from forerun.requests.request import ForecastRequest
from forerun.sandbox.session import Sandbox
from forerun.telemetry.machine import capacity


@dataclass(frozen=True, kw_only=True)
class ProbeSummary:
    id: str
    machine: str
    workload: Workload
    limits: Limits
    budget_s: float
    sandbox: str
    probes: int
    cost_s: float
    ram_capacity_bytes: int
    cpu_capacity_cores: float


@dataclass(kw_only=True)
class Probe:
    """One request under way. The methods that try it share its sandbox and its budget."""

    workload: Workload
    limits: Limits
    policy: Policy
    sandbox: Sandbox
    began_s: float
    on_progress: Callable[[Progress], None] | None
    runs: int = 0
    distorted: bool = False  # some run skipped work or saw a sample, so its results were wrong

    @classmethod
    def of(cls, request: ForecastRequest, sandbox: Sandbox, began_s: float) -> Self:
        return cls(
            workload=request.workload,
            limits=request.limits,
            policy=request.policy,
            sandbox=sandbox,
            began_s=began_s,
            on_progress=request.on_progress,
        )

    @property
    def deadline_s(self) -> float:
        return self.began_s + self.policy.budget_s

    @property
    def left_s(self) -> float:
        return self.deadline_s - time.monotonic()

    @property
    def may_shrink(self) -> bool:
        """Whether the job can be run at a smaller size, whose results would be wrong."""
        sampled = self.workload.dataset is not None and self.sandbox.backend != "none"
        allowed = self.policy.leap_with_network or not self.policy.network
        return bool(self.workload.knobs or sampled) and allowed

    def tell(
        self, activity: str, *, covered_s: float, ram_bytes: int, expected_s: float | None = None
    ) -> None:
        if self.on_progress:
            self.on_progress(
                Progress(
                    elapsed_s=time.monotonic() - self.began_s,
                    activity=activity,
                    covered_s=max(covered_s, 0.0),
                    ram_bytes=ram_bytes,
                    expected_s=expected_s,
                )
            )

    def context(self) -> ProbeSummary:
        machine = capacity()
        return ProbeSummary(
            id=new_id(),
            machine=platform.node(),
            workload=self.workload,
            limits=self.limits,
            budget_s=self.policy.budget_s,
            sandbox=self.sandbox.backend,
            probes=self.runs,
            cost_s=time.monotonic() - self.began_s,
            ram_capacity_bytes=machine.memory_bytes,
            cpu_capacity_cores=machine.cores,
        )
