"""How much of a probe's time the job spent waiting for the supervisor to judge its calls."""

import time
from bisect import bisect_left

from forerun.domain.notices import Code, Notice
from forerun.telemetry.processes import own_cpu_s

_NOTABLE_S = 0.25
_NOTABLE_SHARE = 0.05
_WAIT_PER_CPU_S = 1.3  # The job also spends time of its own on stopping and going on.


class OverheadGauge:
    """The job waits while the supervisor works, so the supervisor's CPU time tells."""

    def __init__(self, supervisor_pid: int) -> None:
        self._pid = supervisor_pid
        self._readings: list[tuple[float, float]] = []  # the time, and the CPU time by then
        self.update()

    def update(self) -> None:
        if (cpu_s := own_cpu_s(self._pid)) is not None:
            self._readings.append((time.monotonic(), cpu_s))

    def share(self) -> float:
        """Of the whole probe, or of its second half if that is more. 0 unless it is notable."""
        if not self._readings:
            return 0.0
        first, (end_s, total_s) = self._readings[0], self._readings[-1]
        middle = self._readings[bisect_left(self._readings, ((first[0] + end_s) / 2, 0.0))]
        shares = [
            (total_s - cpu_s) / (end_s - at_s)
            for at_s, cpu_s in (first, middle)
            if total_s - cpu_s >= _NOTABLE_S
        ]
        share = min(_WAIT_PER_CPU_S * max(shares, default=0.0), 0.95)
        return share if share >= _NOTABLE_SHARE else 0.0

    def warnings(self) -> list[Notice]:
        if not (share := self.share()):
            return []
        message = (
            f"Guarding the job's file and socket calls took about {share:.0%} of the probe's time, "
            "so the real job may be that much faster. A job on overlays is guarded far less; "
            "`forerun doctor` says whether this folder can have them."
        )
        return [Notice(Code.SANDBOX_OVERHEAD, message)]
