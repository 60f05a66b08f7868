"""Loops with no length that read a file in pieces."""

import gzip
import random

import pytest

pytestmark = pytest.mark.timing

PIECES = """
def pieces(file):
    while piece := file.read(4096):
        yield piece
file = open("data.csv", "rb")
"""
LOOPS = {
    "walrus": "while piece := file.read(4096):",
    "break": "while True:\n    piece = file.read(4096)\n    if not piece:\n        break",
    "sentinel": "for piece in iter(lambda: file.read(4096), b''):",
    "generator": "for piece in pieces(file):",
    "packed": "import gzip\nfile = gzip.open('data.csv.gz')\nwhile piece := file.read(4096):",
    "pandas": "import pandas\nfor piece in pandas.read_csv('data.csv', chunksize=128):",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_the_offset_gives_the_end(predict, tmp_path, loop):
    if loop == "pandas":
        pytest.importorskip("pandas")
    draw = random.Random(0).getrandbits
    text = "".join(f"x{draw(120):030x}\n" for _ in range(128 * 12000)).encode()
    (tmp_path / "data.csv").write_bytes(text)
    if loop == "packed":
        (tmp_path / "data.csv.gz").write_bytes(gzip.compress(text, 1))

    answer = predict(PIECES + LOOPS[loop] + "\n    time.sleep(0.002)", budget=6)

    assert 10000 < max(filter(None, answer.iterations().values())) < 14000
    assert "early_exit" not in answer.codes


def test_a_file_opened_by_codecs_is_leapt(predict, tmp_path):
    (tmp_path / "data.txt").write_text(("é" * 100 + "\n") * 50_000, encoding="utf-8")
    job = (
        "import codecs\nfor _ in codecs.open('data.txt', encoding='utf-8'):\n    time.sleep(0.002)"
    )

    answer = predict(job, budget=6)

    assert 41_000 < max(filter(None, answer.iterations().values())) < 59_000


def test_a_loop_that_assigns_a_polars_frame_is_leapt(predict):
    pytest.importorskip("polars")
    job = "import polars\nfor n in range(2000):\n    frame = polars.DataFrame({'a': [n]})"

    answer = predict(job + "\n    time.sleep(0.05)", budget=10)

    assert "guest_fault" not in answer.codes and 2000 in answer.iterations().values()


def test_pandas_chunks_of_a_file_that_fits_its_buffer(predict, tmp_path):
    pytest.importorskip("pandas")
    (tmp_path / "data.csv").write_text("a,b\n" + "123,456\n" * 20000)
    job = "import pandas\nfor _ in pandas.read_csv('data.csv', chunksize=10):\n    time.sleep(0.05)"

    assert predict(job, budget=6).is_about(100)


@pytest.mark.parametrize("lines", ["open('data.txt')", "enumerate(open('data.txt'))"])
def test_generators_stacked_on_a_file(predict, tmp_path, lines):
    (tmp_path / "data.txt").write_text(("x" * 999 + "\n") * 200_000)
    answer = predict(f"""
        def lines():
            for line in {lines}:
                yield line
        def tenths():
            for n, line in enumerate(lines()):
                if n % 10 == 0:
                    yield line
        for line in tenths():
            time.sleep(0.01)
    """, method="leap")  # fmt: skip

    assert answer.iterations()["job.py:9"] == pytest.approx(20_000, rel=0.05)


def test_a_loader_over_a_stream_of_lines(predict, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "data.txt").write_text(("x" * 999 + "\n") * 20000)
    answer = predict("""
        from torch.utils import data
        class Lines(data.IterableDataset):
            def __iter__(self):
                for line in open("data.txt"):
                    yield len(line)
        for batch in data.DataLoader(Lines(), 10):
            time.sleep(0.05)
    """, budget=15, method="leap")  # fmt: skip

    assert answer.is_about(100)


def test_a_loop_that_may_stop_at_a_match_does_not_go_by_the_offset(predict, tmp_path):
    (tmp_path / "data.csv").write_bytes(bytes(2**25))
    loop = "while piece := file.read(4096):\n    time.sleep(0.01)\n    if b'x' in piece: break"

    assert predict(PIECES + loop, budget=2).confidence == "low"
