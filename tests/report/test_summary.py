import io
import re
from dataclasses import replace
from datetime import datetime

import pytest

from forerun.domain.forecast import Estimate, Phase, Progress, VramDetail
from forerun.domain.measurement import GpuUse
from forerun.domain.notices import Notice
from forerun.domain.units import GIB, parse_bytes
from forerun.domain.workload import Limits
from forerun.report.forecast import forecast_text
from forerun.report.progress import live_progress

NOW = datetime(2026, 3, 2, 14, 5)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def summary(forecast, stream=None, *, now=NOW, explain=False):
    return forecast_text(forecast, stream or io.StringIO(), now=now, explain=explain)


def exactly(value):
    return Estimate(value=value, low=value, high=value)


def test_the_summary_of_a_plain_forecast(forecast):
    assert summary(forecast).replace("\N{MULTIPLICATION SIGN}", "x").splitlines() == [
        "Time  1 h 27 min  (1 h 23 min to 1 h 32 min)",
        "Ends  about 15:32, if started now",
        "CPU   1.9 cores  (peak 2.0)",
        "RAM   1.13 GiB  (safe limit 1.24 GiB)",
        "",
        "Where the time goes",
        "  start-up       1 min 48 s   2%",
        "  train.py:88    1 h 25 min  98%  ██████████      30x  for epoch in range(args.epochs):",
        "    train.py:90  1 h 20 min  92%  █████████   14,070x  for images, labels in loader:",
        "",
        "Confidence high, from a probe of 11 s.",
    ]


def test_lower_bounds_read_at_least(forecast):
    text = summary(
        replace(
            forecast,
            wall_s=Estimate(value=None, low=600, high=None),
            ram_bytes=Estimate(value=None, low=2 * GIB, high=None),
            confidence="low",
            warnings=(Notice("out_of_memory", "It needs more than 2 GiB."),),
        )
    )

    assert "at least 10 min" in text
    assert "after 14:15" in text
    assert "at least 2 GiB" in text
    assert "safe limit" not in text
    assert "! It needs more than 2 GiB. [out_of_memory]" in text


def test_a_job_that_may_stop_early_reads_up_to(forecast):
    text = summary(replace(forecast, warnings=(Notice("early_exit", "It may stop early."),)))

    assert "up to about 1 h 27 min" in text
    assert "by about 15:32" in text


@pytest.mark.parametrize(
    ("wall_s", "ending"), [(12 * 3600, "02:05 tomorrow"), (3 * 86400, "14:05 on 2026-03-05")]
)
def test_the_finish_names_its_day(forecast, wall_s, ending):
    assert ending in summary(replace(forecast, wall_s=exactly(wall_s)))


@pytest.mark.parametrize("wall_s", [0, 5, 1e15])
def test_no_clock_time_for_seconds_or_ages(forecast, wall_s):
    assert "Ends" not in summary(replace(forecast, wall_s=exactly(wall_s)))


@pytest.mark.parametrize("high_bytes", [1.2341 * GIB, 10.04 * GIB, 100.4 * GIB, GIB + 1, 2 * GIB])
def test_the_printed_safe_limit_is_never_rounded_down(forecast, high_bytes):
    text = summary(replace(forecast, ram_bytes=exactly(high_bytes)))

    printed_bytes = parse_bytes(re.search(r"safe limit (.*)\)", text)[1])
    assert high_bytes <= printed_bytes <= 1.011 * high_bytes


def test_gpu_figures_limits_and_evidence(forecast):
    on_gpu = replace(
        forecast,
        gpu_fraction=exactly(0.93),
        vram_bytes=Estimate(value=5 * GIB, low=3 * GIB, high=6 * GIB),
        gpus=(GpuUse(index=0, name="L4", capacity_bytes=None, gpu_fraction=None, vram_bytes=GIB),),
        vram_detail=VramDetail(
            allocated_bytes=2 * GIB,
            reserved_bytes=4 * GIB,
            floor_bytes=None,
            startup_peak_bytes=9 * GIB,
        ),
        limits=Limits(cpus=0.5, memory_bytes=2 * GIB, gpus=1),
    )

    text = summary(on_gpu, explain=True)

    assert "93% busy" in text
    assert "5 GiB  (safe limit 6 GiB)" in text
    assert "0.5 cores, 2 GiB of memory, 1 GPU" in text
    assert "L4: load unknown, 1 GiB of an unknown amount" in text
    assert "tensors 2 GiB, allocator's cache 4 GiB, start-up peak 9 GiB" in text
    assert "41 iterations run, 14,059 skipped" in text
    assert "WANDB_MODE=offline" in text
    assert "  other" in text


def test_a_jobs_text_stays_text(forecast):
    source = "for x in y[bold]: :smile: \x1b[2J\x07"
    phase = Phase(where="[red]a\udcff.py:1", iterations=1, wall_s=1, source=source)
    notice = Notice("odd", "[/nothing] \x1b]0;title\x07")

    text = summary(replace(forecast, phases=(phase,), warnings=(notice,)))

    assert r"[red]a\udcff.py:1" in text
    assert r"for x in y[bold]: :smile: \x1b[2J\x07" in text
    assert r"[/nothing] \x1b]0;title\x07" in text


@pytest.mark.parametrize("columns", [30, 40, 59, 60, 80, 90])
def test_narrow_terminals_keep_the_figures(forecast, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    deep = Phase(where="package/" * 15 + "fit.py:7", iterations=5, wall_s=900, source="x" * 200)

    text = summary(replace(forecast, phases=(*forecast.phases, deep)), explain=True)

    assert max(map(len, text.splitlines())) <= columns
    assert "1 h 27 min" in text
    assert re.search(r"fit\.py:7 +15 min", text)


def test_an_ascii_terminal_gets_ascii(forecast):
    text = summary(forecast, io.TextIOWrapper(io.BytesIO(), encoding="ascii"), explain=True)

    assert text.isascii()
    assert "#########" in text


def test_colour_only_on_a_terminal_without_no_color(forecast, monkeypatch):
    colour = re.compile(r"\x1b\[(\d+;)*3\dm")
    assert "\x1b" not in summary(forecast)
    assert colour.search(summary(forecast, Terminal()))
    monkeypatch.setenv("NO_COLOR", "1")
    assert not colour.search(summary(forecast, Terminal()))


def test_progress_shows_on_a_terminal_only():
    terminal, pipe = Terminal(), io.StringIO()

    with live_progress(terminal) as show, live_progress(pipe) as quiet:
        show(Progress(elapsed_s=3, activity="timing [b]a.py:8", covered_s=90, ram_bytes=GIB))

    assert "timing [b]a.py:8" in terminal.getvalue()
    assert "1 min 30 s of the job covered" in terminal.getvalue()
    assert (quiet, pipe.getvalue()) == (None, "")


def test_a_folder_that_holds_every_file_is_shown_only_under_explain(forecast):
    places = ("start-up", "jobs/train.py:8", "jobs/tools/fit.py:3")
    phases = tuple(Phase(where=where, iterations=None, wall_s=10) for where in places)
    nested = replace(forecast, phases=phases)

    assert re.findall(r"\S+\.py:\d", summary(nested)) == ["train.py:8", "tools/fit.py:3"]
    assert "jobs/train.py:8" in summary(nested, explain=True)


def test_no_probe_is_claimed_where_none_was_made(forecast):
    earlier = replace(forecast.evidence, probes=0)
    unseen = replace(earlier, observed_s=0.0)

    assert "Confidence high, from an earlier probe." in summary(replace(forecast, evidence=earlier))
    assert "Confidence high, with no probe." in summary(replace(forecast, evidence=unseen))
