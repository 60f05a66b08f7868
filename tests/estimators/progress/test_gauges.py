"""What is made of a job's words and readings, with no clock."""

from pathlib import Path

import pytest

from forerun.domain.workload import Workload
from forerun.estimators.progress.counters import Counters
from forerun.estimators.progress.media import Media
from forerun.estimators.progress.pace import Gauge, pace_of
from forerun.estimators.progress.programs import programs_of


def paces(reader, lines):
    """One line a second."""
    for second, line in enumerate(lines):
        reader.read(second, line)
    return [pace for gauge in reader.gauges() if (pace := pace_of(gauge, len(lines) - 1))]


@pytest.mark.parametrize(
    "line",
    [
        "step {n}/100 loss 0.52\n",
        "[{n:3}/100] compiling\n",
        "Processed {n} of 100 files\n",
        "{n},000 / 100,000 rows\n",
        "\r {n}%|##      | {n}.0k/100k [00:01<00:09, 12.3it/s]",
        "\x1b[1m{n}/100\x1b[0m \x1b[32m━━━\x1b[0m 3s 2ms/step\b\b\b",
        "2026/12/25 10:00:01 progress: {n},0 %\n",
        "\r{n}% ",
    ],
)
def test_counters_as_programs_print_them(line):
    (pace,) = paces(Counters(), [line.format(n=n) for n in range(1, 11)])

    assert pace.left_s == pytest.approx(90)
    assert not pace.gauge.partial


@pytest.mark.parametrize(
    "line",
    [
        "Accuracy: {n}/100\n",
        "loss fell by {n}%\n",
        "on {n}/12/2026\n",
        "wrote out/{n}/100\n",
        "Downloading weights: {n}/100\n",
    ],
)
def test_what_only_looks_like_progress(line):
    assert paces(Counters(), [line.format(n=n) for n in range(1, 11)]) == []


def test_a_counter_within_epochs_counts_them_all():
    lines = ["Epoch 1/5\n1/8\n", *(f"{n}/8\n" for n in range(2, 9)), "Epoch 2/5\n1/8\n", "2/8\n"]

    (pace,) = paces(Counters(), lines)

    assert (pace.left_s, pace.gauge.partial) == (pytest.approx(30), None)


@pytest.mark.parametrize(
    "lines",
    [
        [f"Epoch 0: {n}/100\n" for n in range(10)],
        [f"batch {n}/100\n" for n in range(10)],
        [f"item {n % 8 + 1}/8\n" for n in range(12)],
    ],
)
def test_a_counter_within_rounds_of_unknown_number_is_partial(lines):
    (pace,) = paces(Counters(), lines)

    assert pace.gauge.partial


@pytest.mark.parametrize(
    ("options", "left_s"),
    [("", 90), ("-t 30", 20), ("-ss 00:01:00", 30), ("-ss 10 -to 50", 30), ("-frames:v 500", 10)],
)
def test_ffmpeg_stops_where_its_options_say(options, left_s):
    lines = [f"frame= {25 * n} fps=25 time=00:00:{n:02}.00 bitrate=1\r" for n in range(1, 11)]
    lines[0] = "  Duration: 00:01:40.00, start: 0\n" + lines[0]

    (pace,) = paces(Media(["ffmpeg", "-i", "in.mp4", *options.split(), "out.mp4"]), lines)

    assert pace.left_s == pytest.approx(left_s)


def gauge_of(shares, **fields):
    gauge = Gauge(name="test", **fields)
    for second, share in enumerate(shares):
        gauge.note(second, share)
    return gauge


def test_what_was_read_ahead_is_still_to_do():
    gauge = gauge_of([0.3 + n / 100 for n in range(11)], input_bytes=10**6)

    assert pace_of(gauge, 10).left_s == pytest.approx(90)


def test_a_stalled_or_spent_gauge_says_nothing():
    assert pace_of(gauge_of([n / 100 for n in range(11)]), 20) is None
    assert pace_of(gauge_of([n / 10 for n in range(11)]), 10) is None


def test_a_pace_that_keeps_falling_is_noticed():
    assert pace_of(gauge_of([n**0.5 / 100 for n in range(20)]), 19).slowing


@pytest.mark.parametrize(
    ("command", "streams", "goes_on"),
    [
        (["nice", "-n", "5", "xz", "big"], True, False),
        (["sh", "-c", "set -e # strict\ncd data && gzip < big | sha256sum > sum"], True, False),
        (["./solver", "mesh"], False, False),
        (["sh", "-c", "xz a; xz b"], False, True),
        (["bash", "-ec", "for f in *; do xz $f; done"], False, True),
        (["sh", "-c", "cat big | sort"], False, True),
        (["make", "all"], False, True),
    ],
)
def test_what_a_command_tells_of_the_rest(command, streams, goes_on):
    programs = programs_of(Workload(command=tuple(command), cwd=Path("/"), env={}))

    assert (programs.streams, bool(programs.goes_on)) == (streams, goes_on)
