import csv
import gzip
from collections import Counter

import pytest

from forerun import ForerunError
from forerun.estimators.ladder import dataset
from forerun.estimators.ladder.dataset import open_dataset

ROWS = [[str(n), f"note {n}", "rare" if n == 777 else "ab"[n // 2500]] for n in range(5000)]


def sampled(path, count):
    scratch = path.parent / "scratch"
    scratch.mkdir(exist_ok=True)
    found = open_dataset(path, scratch)
    return found.count, found.sample(count, scratch / "sample"), scratch / "sample"


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("head", ["", "\ufeffSales report\r\n\r\n"])
def test_a_table_keeps_its_header_and_every_class(tmp_path, separator, head):
    lines = [separator.join(row) for row in (["id", "note", "label"], *ROWS)]
    (tmp_path / "t.CSV").write_text(head + "\r\n".join(lines) + "\r\n\r\n", newline="")

    whole, taken, sample = sampled(tmp_path / "t.CSV", 200)

    text = sample.read_bytes().decode()
    assert (whole, taken) == (5000, 200)
    assert text.startswith(head + lines[0] + "\r\n")
    rows = text.removeprefix(head).splitlines()[1:]
    assert len(set(rows)) == 200 and set(rows) < set(lines)
    assert {row.split(separator)[2] for row in rows} == {"a", "b", "rare"}


@pytest.mark.parametrize("most_bytes", [2**24, 2**15], ids=["parsed", "sought"])
def test_fields_that_span_lines_stay_whole(tmp_path, monkeypatch, most_bytes):
    monkeypatch.setattr(dataset, "MOST_BYTES_PARSED", most_bytes)
    rows = [[a, b + ("\nand, more" if int(a) % 10 == 0 else ""), c] for a, b, c in ROWS]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "note", "label"], *rows])

    whole, taken, sample = sampled(tmp_path / "t.csv", 500)

    with sample.open(newline="") as file:
        _, *found = csv.reader(file)
    assert whole == pytest.approx(5000, rel=0.15)
    assert len(found) == taken == pytest.approx(500, rel=0.25)
    assert all(row in rows for row in found)
    assert min(Counter(row[2] for row in found)[label] for label in "ab") > 150


def test_packed_lines_give_the_same_packed_sample_each_time(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"".join(b"%d\n" % n for n in range(1001))))

    first, second = (
        gzip.decompress(sampled(tmp_path / "log.gz", 50)[2].read_bytes()) for _ in "12"
    )

    assert first == second
    assert len(first.splitlines()) == 51


def test_a_folder_keeps_its_classes_pairs_and_settings(tmp_path):
    names = [
        f"{c}/{n}.{kind}" for c in ("cat", "dog") for n in range(100) for kind in ("jpg", "txt")
    ]
    for name in [*names, "owl/0.jpg", "classes.json"]:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text(name)
    (tmp_path / "data" / "loop").symlink_to(".")

    whole, taken, sample = sampled(tmp_path / "data", 40)

    assert (whole, taken) == (401, 41)
    assert (sample / "classes.json").exists() and (sample / "owl/0.jpg").exists()
    images, labels = ({p.stem for p in sample.glob(f"cat/*.{kind}")} for kind in ("jpg", "txt"))
    assert images == labels and len(images) == 10


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.parquet", b"PAR1\0\0", "binary"),
        ("t.json", b"[\n" + b"1,\n" * 50 + b"2]", "not lines"),
        ("t.csv", b"a,b\n1,2\n", "too few"),
        ("t.csv", b"", "too few"),
        ("t.gz", b"plain", "gzip"),
    ],
)
def test_what_cannot_be_sampled_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(ForerunError, match=f"{cause}.*--knob"):
        open_dataset(tmp_path / name, tmp_path)
