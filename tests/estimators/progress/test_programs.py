"""Real programs under the progress probe."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.timing
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
ISOLATED = [sys.executable, "-I", "-u", "job.py"]  # so that the leap can't enter it
READER = """
    kept = []
    with open(sys.argv[1], "rb", buffering=0) as file:
        while block := file.read(2**16):
            time.sleep(0.02)
            {}
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def big(tmp_path):
    with (tmp_path / "big.dat").open("wb") as file:
        file.truncate(3000 * 2**16)
    return "big.dat"


def test_a_reader_is_paced_by_its_offset(predict, big):
    answer = predict(READER.format("pass"), command=[*ISOLATED, big], method="progress", budget=2)

    assert answer.method == "progress"
    assert answer.is_about(60)
    assert answer.wall_s.high > 1.35 * answer.wall_s.value  # The rest of the file may differ.
    assert (answer.confidence, "end_not_seen" in answer.codes) == ("medium", True)


def test_a_reader_that_keeps_its_input_has_more_to_do(predict, big):
    job = READER.format("kept.append(b'x' * 2**16)")

    answer = predict(job, command=[*ISOLATED, big], method="progress", budget=2)

    assert answer.wall_s.value is None
    assert "partial_progress" in answer.codes
    assert "--knob" in answer.warnings[0].message


def test_auto_reads_the_counter_of_a_job_that_it_cannot_leap(predict):
    job = "for n in range(3000):\n    time.sleep(0.02)\n    print(f'step {n + 1}/3000')"

    answer = predict(job, command=ISOLATED, budget=5)

    assert answer.method == "progress"
    assert answer.is_about(60)


def test_one_of_several_commands_gives_a_lower_bound(predict, big):
    line = f"{' '.join(ISOLATED)} {big}; sleep 500"

    answer = predict(READER.format("pass"), command=["sh", "-c", line], method="progress", budget=2)

    assert answer.wall_s.value is None
    assert answer.wall_s.low > 30


def test_a_program_that_ends_in_time_is_measured_whole(predict):
    assert predict(command=["sleep", "0.2"], method="progress").method == "complete"


@needs("xz")
@pytest.mark.parametrize(
    "command", [["xz", "-T1", "big.tar"], ["sh", "-c", "xz -T1 <big.tar >out"]]
)
def test_a_compressor_is_timed_all_over_its_input(predict, tmp_path, sandbox, command):
    if sandbox == "none":
        pytest.skip("no sandbox works here")
    if YAMA.exists() and int(YAMA.read_text()) > 1:
        pytest.skip("no process may be traced here, so only a file's start can be timed")
    path = tmp_path / "big.tar"
    path.write_bytes(random.Random(0).randbytes(2**20 * 100))
    before = path.stat()

    answer = predict(command=command)

    assert answer.method == "progress"
    assert "places in big.tar" in answer.evidence.basis
    assert answer.wall_s.value > 2 * answer.evidence.observed_s
    assert [(p.name, p.stat().st_mtime_ns) for p in tmp_path.iterdir()] == [
        ("big.tar", before.st_mtime_ns)
    ]


@needs("xz")
def test_without_a_sandbox_no_input_is_skipped(predict, tmp_path):
    (tmp_path / "big.tar").write_bytes(random.Random(0).randbytes(2**20 * 50))

    answer = predict(command=["xz", "-T1", "big.tar"], sandbox="none", budget=2)

    assert answer.evidence.basis == "its offset in big.tar"


@needs("sort")
def test_reading_is_not_sorts_progress(predict, tmp_path):
    (tmp_path / "words").write_bytes(random.Random(0).randbytes(2**20 * 30).hex("\n", 4).encode())

    answer = predict(command=["sort", "-R", "-S", "1M", "words"], method="progress", budget=2)

    assert answer.wall_s.value is None


@needs("ffmpeg")
def test_ffmpeg_is_paced_by_its_position(predict):
    command = "ffmpeg -re -f lavfi -i testsrc=duration=120:size=64x64 -c:v mpeg4 out.mp4"

    answer = predict(command=command.split(), budget=5)

    assert answer.method == "progress"
    assert answer.is_about(120)


@needs("ffmpeg")
def test_a_film_is_timed_all_over(predict, tmp_path, isolated):
    make = "ffmpeg -v error -f lavfi -i color=duration=400:size=16x16:rate=10 -c:v mpeg4 in.avi"
    subprocess.run(make.split(), cwd=tmp_path, check=True)

    answer = predict(command=["ffmpeg", "-re", "-i", "in.avi", "out.avi"], budget=40)

    assert answer.evidence.basis == "ffmpeg's pace at 5 places in its input"
    assert answer.is_about(400)
    assert answer.wall_s.high < 1.4 * 400
