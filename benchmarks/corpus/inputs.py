"""Seeded inputs for the scripts: `python inputs.py KIND COUNT PATH`, under the jobs' Python.

They are made up, but as uneven as real ones: lengths and sizes are log-normal, and words follow
Zipf's law.
"""

import gzip
import os
import sys
from pathlib import Path

import numpy as np

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
BLOCK = 20_000  # Long files draw their rows from this many, which is far quicker.
SAMPLES = [f"s{n}" for n in range(20)]
rng = np.random.default_rng(0)


def _lengths(count, usual):
    return np.maximum(2, rng.lognormal(np.log(usual), 0.5, count).astype(int))


def _letters(alphabet, length):
    return rng.choice(np.frombuffer(alphabet.encode(), np.uint8), length).tobytes().decode()


def _drawn(rows, count):
    return (rows[at] for at in rng.integers(len(rows), size=count).tolist())


def _words(count):
    return [_letters("eeettaaooiinnsshrdlcumwfgypbvk", n) for n in _lengths(count, 6)]


def _sentences(count):
    words = np.array(_words(30_000))
    ranks = [(rng.zipf(1.25, n) - 1) % len(words) for n in _lengths(min(count, BLOCK), 18)]
    rows = [" ".join(words[rank]).capitalize() + " ." for rank in ranks]
    return rows if count <= BLOCK else _drawn(rows, count)


def _reads(count, usual):
    return _drawn([_letters("ACGT", n) for n in _lengths(min(count, 2000), usual)], count)


def _genotypes(count, first, second):
    calls = [f"{first}/{first}", f"{first}/{second}", f"{second}/{second}"]
    rows = [
        "\t".join(calls[n] for n in rng.binomial(2, share, len(SAMPLES)))
        for share in rng.beta(0.6, 1.5, 2000)
    ]
    return zip(np.cumsum(rng.integers(1, 60, count)).tolist(), _drawn(rows, count), strict=True)


def text(count):
    return _sentences(count)


def names(count):
    return _words(count)


def translations(count):
    """As a translation model prints them: a source and a hypothesis."""
    for n, line in enumerate(_sentences(count)):
        yield f"S-{n}\t{line}\nH-{n}\t-0.5\t{line.upper()}"


def fastq(count):
    return (f"@r{n}\n{read}\n+\n{'I' * len(read)}" for n, read in enumerate(_reads(count, 120)))


def fasta(count):
    return (f">r{n}\n{read}" for n, read in enumerate(_reads(count, 1000)))


def genome(count):
    return [">chr1", _letters("ACGT", count)]


def kraken(count):
    taxa = rng.choice([562, 9606, 1280], count, p=[0.3, 0.6, 0.1]).tolist()
    return (f"C\tr{n}\t{taxon}\t120\t{taxon}:86" for n, taxon in enumerate(taxa))


def vcf(count):
    yield "##fileformat=VCFv4.2"
    yield "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *SAMPLES])
    for at, calls in _genotypes(count, 0, 1):
        yield f"chr1\t{at}\t.\tA\tG\t50\tPASS\t.\tGT\t{calls}"


def geno(count):
    yield "\t".join(["#CHROM\tPOS", *SAMPLES])
    yield from (f"chr1\t{at}\t{calls}" for at, calls in _genotypes(count, "A", "G"))


def bed(count):
    starts, lengths = rng.integers(5 * 10**7, size=count).tolist(), _lengths(count, 900).tolist()
    for n, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        yield f"chr{n % 5 + 1}\t{start}\t{start + length}"


def temperatures(count):
    stations = _drawn(_words(400), BLOCK)
    return _drawn([f"{station};{rng.normal(15, 10):.1f}" for station in stations], count)


def photo(width, path):
    from PIL import Image

    size = width, width * 3 // 4
    coarse, fine = (
        Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size)
        for n in (6, 120)
    )
    Image.blend(coarse, fine, 0.25).save(path, "JPEG", quality=90)


def photos(count, folder):
    folder.mkdir()
    distinct = min(count, 60)
    for n, width in enumerate(_lengths(distinct, 640).tolist()):
        photo(width, folder / f"{n:05}.jpg")
    for n, like in enumerate(rng.integers(distinct, size=count - distinct), distinct):
        os.link(folder / f"{like:05}.jpg", folder / f"{n:05}.jpg")


def mnist(count, folder):
    """The first images of Fashion-MNIST, in MNIST's files, with a sixth as many to test on."""
    folder.mkdir()
    for part, rows in (("train", count), ("t10k", count // 6)):
        for name, start, row_bytes in (("images-idx3", 16, 784), ("labels-idx1", 8, 1)):
            with gzip.open(FASHION_MNIST / f"{part}-{name}-ubyte.gz") as file:
                data = file.read(start + rows * row_bytes)
            (folder / f"{part}-{name}-ubyte").write_bytes(data[:4] + rows.to_bytes(4) + data[8:])


def citations(count, folder):
    """Papers with their words and subjects, and which cites which, in the Cora data set's files."""
    folder.mkdir()
    words = rng.binomial(1, 0.013, (count, 1433))
    papers = np.column_stack([np.arange(count), words, rng.integers(7, size=count)])
    np.savetxt(folder / "cora.content", papers, "%d", "\t")
    np.savetxt(folder / "cora.cites", rng.integers(count, size=(2 * count, 2)), "%d", "\t")


LINES = (text, names, translations, fastq, fasta, genome, kraken, vcf, geno, bed, temperatures)
FILES = (photo, photos, mnist, citations)

if __name__ == "__main__":
    kind, count, path = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    make = {maker.__name__: maker for maker in (*LINES, *FILES)}[kind]
    if make in FILES:
        make(count, path)
    else:
        with path.open("w") as file:
            file.writelines(f"{line}\n" for line in make(count))
