"""Compare forecasts with truths. Pure functions of the records; a miss is an infinite error."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median

MISS = math.inf


def error(estimate: dict | None, truth: float, *, on_range: bool = False) -> float:
    """The signed relative error; `on_range` measures from the nearer end of the range."""
    if estimate is None or estimate["value"] is None:
        return MISS
    if on_range:
        return min(max(truth, estimate["low"]), estimate["high"] or MISS) / truth - 1
    return estimate["value"] / truth - 1


def holds(estimate: dict | None, truth: float) -> bool:
    if estimate is None or estimate["high"] is None:
        return False
    return estimate["low"] <= truth <= estimate["high"]


def width(estimate: dict | None) -> float:
    if estimate is None or estimate["high"] is None or not estimate["low"]:
        return MISS
    return estimate["high"] / estimate["low"]


def middle(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def nine_in_ten(values: Iterable[float]) -> float | None:
    """The smallest of the values that at least nine in ten do not exceed."""
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * 9 / 10) - 1] if ordered else None


def share(flags: Iterable[bool]) -> float | None:
    flags = list(flags)
    return fmean(flags) if flags else None


def phase_s(phases: Iterable[dict], where: str) -> float | None:
    """The time forecast for a loop, wherever it is nested; None if it isn't named."""
    found = [
        phase["wall_s"] if phase["where"] == where else phase_s(phase.get("parts", ()), where)
        for phase in phases
    ]
    known = [wall_s for wall_s in found if wall_s is not None]
    return sum(known) if known else None


@dataclass(frozen=True, kw_only=True)
class JobScore:
    """One job's full runs, its probes and its runs at a tenth of the size."""

    name: str
    truths: list[dict]
    probes: list[dict]
    tenths: list[dict]

    @property
    def wall_s(self) -> float:
        return median(truth["wall_s"] for truth in self.truths)

    @property
    def ram_bytes(self) -> float:
        return fmean(truth["ram_bytes"] for truth in self.truths)

    @property
    def noise(self) -> float | None:
        """The gap between the slowest and the fastest full run, over their median."""
        walls_s = [truth["wall_s"] for truth in self.truths]
        return (max(walls_s) - min(walls_s)) / self.wall_s if len(walls_s) > 1 else None

    @property
    def stops_early(self) -> bool:
        return self.truths[0]["stops_early"]

    @property
    def start_up_s(self) -> float | None:
        return middle(truth["start_up_s"] for truth in self.truths)

    @property
    def cost_s(self) -> float | None:
        return middle(probe["wall_s"] for probe in self.probes)

    def forecast(self, key: str) -> list:
        """One field of each probe's forecast, None for a refusal."""
        return [probe["forecast"] and probe["forecast"][key] for probe in self.probes]

    def time_errors(self) -> list[float]:
        return [error(e, self.wall_s, on_range=self.stops_early) for e in self.forecast("wall_s")]

    def ram_errors(self) -> list[float]:
        return [error(estimate, self.ram_bytes) for estimate in self.forecast("ram_bytes")]

    def ranges_hold(self) -> list[bool]:
        return [holds(estimate, self.wall_s) for estimate in self.forecast("wall_s")]

    def ram_headrooms(self) -> list[float]:
        """How far each `high` lies above the highest peak of any full run."""
        peak_bytes = max(truth["ram_bytes"] for truth in self.truths)
        given = [e["high"] for e in self.forecast("ram_bytes") if e and e["high"] is not None]
        return [high_bytes / peak_bytes - 1 for high_bytes in given]

    def confident_blunders(self) -> int:
        """Probes that claim high confidence and are off by a factor of two in time or RAM."""
        each = zip(self.forecast("confidence"), self.time_errors(), self.ram_errors(), strict=True)
        return sum(c == "high" and not all(-0.5 < e < 1 for e in errors) for c, *errors in each)

    def baseline_time_error(self, *, start_up_once: bool = False) -> float | None:
        forecasts_s = [
            10 * tenth["wall_s"] - (9 * (tenth["start_up_s"] or 0) if start_up_once else 0)
            for tenth in self.tenths
        ]
        return middle(forecast_s / self.wall_s - 1 for forecast_s in forecasts_s)

    def baseline_ram_error(self) -> float | None:
        return middle(tenth["ram_bytes"] / self.ram_bytes - 1 for tenth in self.tenths)

    def phases_s(self) -> dict[str, tuple[float, float | None]]:
        """Each phase's true time and its median forecast."""
        answered = [probe for probe in self.probes if probe["forecast"]]
        truths_s = {"start-up": self.start_up_s} if self.start_up_s else {}
        for name in self.truths[0]["phases_s"]:
            truths_s[name] = fmean(truth["phases_s"][name] for truth in self.truths)
        return {
            name: (
                true_s,
                middle(
                    phase_s(probe["forecast"]["phases"], probe["phases_where"].get(name, name))
                    for probe in answered
                ),
            )
            for name, true_s in truths_s.items()
            if true_s > 0
        }


def typical_error(errors: Iterable[float]) -> float | None:
    """The median size of the errors. Signs go first, so that errors can't cancel."""
    return middle(map(abs, errors))


def select(records: Iterable[dict], **fields: object) -> list[dict]:
    return [r for r in records if all(r.get(key) == value for key, value in fields.items())]


def job_scores(records: list[dict], size: str) -> list[JobScore]:
    """A score for each job that has a successful full run at this size."""
    truths = select(records, kind="truth", size=size, exit_code=0)
    scores = []
    for name, command in {truth["job"]: truth["command"] for truth in truths}.items():
        probes = select(records, kind="probe", job=name, command=command)
        tenths = select(records, kind="truth", job=name, size="tenth", exit_code=0)
        scores.append(
            JobScore(
                name=name,
                truths=select(truths, job=name, command=command),
                probes=[probe for probe in probes if probe["part"] != "scaling"],
                tenths=tenths if size == "full" else [],
            )
        )
    return scores


def cost_ratios(records: list[dict]) -> dict[str, float]:
    """For each job, a probe's cost at 100 times the length over its cost at the usual length."""
    probes = select(records, kind="probe", part="scaling")
    ratios = {}
    for name in dict.fromkeys(probe["job"] for probe in select(probes, size="longer")):
        usual_s = middle(probe["wall_s"] for probe in select(probes, job=name, size="full"))
        longer_s = middle(
            probe["wall_s"] if _gives_a_time(probe) else MISS
            for probe in select(probes, job=name, size="longer")
        )
        ratios[name] = longer_s / usual_s
    return ratios


def paired(records: list[dict], key: str) -> list[tuple[float, float]]:
    """A figure of each plain run, beside that of its neighbour under `forerun run`."""
    pairs = zip(select(records, kind="plain"), select(records, kind="supervised"), strict=False)
    return [(a[key], b[key]) for a, b in pairs if a["exit_code"] == b["exit_code"] == 0]


def _gives_a_time(probe: dict) -> bool:
    return bool(probe["forecast"]) and probe["forecast"]["wall_s"]["value"] is not None
