"""Shortened files hold whole records, their headers, and mates in step."""

import csv
import gzip
import json
import random

import pytest

from forerun.estimators.shell import files_helper

RECORDS = {
    "a.fastq": ("", "@r{n}\n{text}\n+\n@{text}\n"),
    "a.FA": ("", ">s{n}\n{text}\n{text}\n"),
    "a.sam": ("@HD\tVN:1.6\n@SQ\tSN:c\tLN:9\n", "r{n}\t0\t{text}\n"),
    "a.vcf": ("##fileformat=VCFv4.2\n#CHROM\tPOS\n", "c\t{n}\t{text}\n"),
    "a.csv": ("\ufeffid;note\r\n", '{n};"{text}\r\nand ""more"""\r\n'),
    "a.tsv": ("id\tsize\n", '{n}\t5" {text}\n'),
    "a.jsonl": ("", '{{"id": {n}, "text": "{text}"}}\n'),
}


def records(form, count, length=40):
    chance = random.Random(0)
    return [form.format(n=n, text=chance.randbytes(length).hex()) for n in range(count)]


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", RECORDS)
def test_a_file_is_cut_between_records(tmp_path, name, suffix):
    header, form = RECORDS[name]
    rows = records(form, 4000)
    pack, unpack = (gzip.compress, gzip.decompress) if suffix else (bytes, bytes)
    (source := tmp_path / f"{name}{suffix}").write_bytes(pack((header + "".join(rows)).encode()))

    kept, share = files_helper.shorten(str(source), str(tmp_path / "short"), 0.2, None)

    assert unpack((tmp_path / "short").read_bytes()).decode() == header + "".join(rows[:kept])
    assert share == pytest.approx(0.2, rel=0.1)
    assert kept == pytest.approx(4000 * share, rel=0.1)


def test_mates_of_different_lengths_keep_the_same_reads(tmp_path):
    mates = [(tmp_path / f"s_R{n}.fq", tmp_path / f"copy{n}") for n in (1, 2)]
    for (path, _), length in zip(mates, (20, 75), strict=True):
        path.write_text("".join(records(RECORDS["a.fastq"][1], 1000, length)))
    files = [[[str(path), str(copy)] for path, copy in mates]]

    files_helper.shorten_all({"files": files, "share": 0.1, "results": tmp_path / "results"})

    first, second = (path.read_text().splitlines()[::4] for path, _ in mates)
    assert first == second
    assert 90 < len(first) < 110
    assert len(json.loads((tmp_path / "results").read_text())) == 2


def test_a_lengthened_table_has_one_header_and_whole_rows(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,x\n" + "".join(f"{n},a\n" for n in range(10)))

    files_helper.stand_in({"appends": [(str(path), None, 2.5)]})

    assert [row["x"] for row in csv.DictReader(path.read_text().splitlines())] == ["a"] * 35
