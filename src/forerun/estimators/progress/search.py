"""The progress probe by itself, with no guest in the job."""

import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import psutil

from forerun.domain.forecast import Forecast
from forerun.estimators.leap.attempt import Attempt, Idleness
from forerun.estimators.leap.injection import GuestConfig, probe_variables
from forerun.estimators.leap.search import best_forecast
from forerun.estimators.leap.trace import Trace
from forerun.estimators.probing.context import Probe
from forerun.estimators.progress.film import timed_all_over
from forerun.estimators.progress.forecast import Watched, forecast
from forerun.estimators.progress.input_sampler import InputSampler
from forerun.estimators.progress.media import Media
from forerun.estimators.progress.watch import GaugeWatch

LOOK_S = 0.05
TOUR_S = 12.0


def watch_progress(probe: Probe) -> Forecast:
    workload = probe.workload.at(probe.workload.knobs)
    # Python holds back what it prints to a pipe, and counters would come in bursts.
    variables = probe_variables(workload.env) | {"PYTHONUNBUFFERED": "1"}
    probe.runs += 1
    job = probe.sandbox.start(
        replace(workload, env={**workload.env, **variables}), timeout_s=max(probe.left_s, 0.1)
    )
    watch, idleness = GaugeWatch(workload, job), Idleness(job.started_at_s)
    tour, pace, reserved_bytes, cut = None, None, None, False
    with ExitStack() as stack:
        while not cut and not job.wait(LOOK_S):
            if tour:
                tour.look()
            else:
                watch.look()
                pace = watch.pace()
                if tour := _tour(probe, watch):
                    stack.enter_context(closing(tour))
            if watch.programs.compresses:
                reserved_bytes = max(reserved_bytes or 0, _reserved_bytes(job.pids()))
            cut = tour.over if tour else watch.is_settled(pace)
            if sample := job.latest():
                idleness.look(sample, Trace())
                activity = f"watching {pace.gauge.name}" if pace else "running"
                covered_s = sample.at_s - job.started_at_s
                probe.tell(activity, covered_s=covered_s, ram_bytes=sample.ram_bytes)
        ended_s = time.monotonic()
        outcome = job.finish()
        toured = tour is not None and tour.skipped
        if tour and toured:
            pace = tour.pace(ended_s)
    unfinished = outcome.stopped == "timeout" or (cut and outcome.measurement.exit_code != 0)
    if pace and unfinished and isinstance(watch.printed, Media) and _is_isolated(probe):
        pace = timed_all_over(probe, workload, watch.printed, pace)
    if pace and (unfinished or (toured and not outcome.stopped)):
        watched = Watched(
            outcome=outcome,
            started_s=job.started_at_s,
            pace=pace,
            streams=watch.programs.streams,
            reserved_bytes=reserved_bytes,
            environment=variables,
        )
        return forecast(watched, probe.context())
    plain = Attempt(
        orders=GuestConfig(enter=False),
        outcome=outcome,
        trace=Trace(),
        started_s=job.started_at_s,
        hung=False,
        cut=False,
        idle_s=idleness.idle_s,
        unentered=(),
    )
    answer = best_forecast(probe, [plain])
    return answer if plain.finished else replace(answer, method="progress")


def _is_isolated(probe: Probe) -> bool:
    return probe.sandbox.backend != "none" and not probe.policy.network


def _tour(probe: Probe, watch: GaugeWatch) -> InputSampler | None:
    """Only where the broken archive is thrown away, and no thread reads ahead of the work."""
    isolated = _is_isolated(probe)
    gauges, reading = list(watch.offsets.gauges()), watch.offsets.reading
    # A shell that redirected the input holds it too, with the same offset.
    if not (isolated and watch.programs.compresses and len({f.identity for f in reading}) == 1):
        return None
    file, gauge = reading[-1], gauges[-1] if gauges else None
    if not gauge or gauge.partial or gauge.input_bytes != file.size_bytes:
        return None
    with suppress(OSError, psutil.Error):  # Then its pace at the file's start has to do.
        if len(gauge.readings) > 5 and all(
            psutil.Process(f.pid).num_threads() == 1 for f in reading
        ):
            return InputSampler(file, min(TOUR_S, 0.85 * probe.left_s))
    return None


def _reserved_bytes(pids: list[int]) -> int:
    total_bytes = 0
    for pid in pids:
        with suppress(psutil.Error):
            total_bytes += psutil.Process(pid).memory_info().data
    return total_bytes
