"""Seeded inputs for the shell jobs: `make_inputs.py KIND PLACE COUNT SIZE`."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np

DISTINCT = 12  # Further files are links to these, so that thousands cost little to make.
GENOME_BASES = 500_000
READ_BASES = 100
random = np.random.default_rng(0)
genome = np.frombuffer(b"ACGT", "u1")[random.integers(4, size=GENOME_BASES)]


def image(path: Path, pixels: int) -> None:
    side = int(pixels**0.5) // 8
    coarse = random.integers(256, size=(side, side, 3), dtype="u1").repeat(8, 0).repeat(8, 1)
    header = f"P6 {8 * side} {8 * side} 255\n".encode()
    subprocess.run(["convert", "ppm:-", path], input=header + coarse.tobytes(), check=True)


def sound(path: Path, seconds: int) -> None:
    ticks = np.arange(44100 * seconds)
    signal = 8000 * np.sin(ticks / 20) + random.normal(0, 1500, len(ticks))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 44100, 0, "NONE", ""))
        file.writeframes(signal.astype("<i2").tobytes())


def text(path: Path, words: int) -> None:
    letters = random.integers(97, 123, size=(20_000, 6), dtype="u1")
    chosen = letters[np.minimum(random.zipf(1.2, words), len(letters)) - 1]
    gaps = np.where(np.arange(words) % 12 == 11, 10, 32).astype("u1")
    path.write_bytes(np.column_stack([chosen, gaps]).tobytes())


def reads(path: Path, pairs: int) -> None:
    """Two files of mates, and beside their folder the genome that they are from."""
    path.parent.with_name("genome.fa").write_bytes(b">chr1\n" + genome.tobytes() + b"\n")
    starts = random.integers(GENOME_BASES - 4 * READ_BASES, size=pairs)
    windows = np.lib.stride_tricks.sliding_window_view(genome, READ_BASES)
    complement = np.zeros(256, "u1")
    complement[list(b"ACGT")] = list(b"TGCA")
    for mate, bases in ((1, windows[starts]), (2, complement[windows[starts + 250, ::-1]])):
        bases[random.random(bases.shape, "f4") < 0.02] = ord("A")
        records = (
            b"@r%d\n%s\n+\n%s\n" % (n, b.tobytes(), b"I" * READ_BASES) for n, b in enumerate(bases)
        )
        path.with_name(path.name.replace("R1", f"R{mate}")).write_bytes(b"".join(records))


def buses(path: Path, rows: int) -> None:
    columns = (random.integers(1, most, rows).tolist() for most in (29, 24, 300, 2000))
    lines = (
        f"2024-03-{d:02}T{h:02}:15:00,{r},{b},37.98,23.72\n"
        for d, h, r, b in zip(*columns, strict=True)
    )
    path.write_text("".join(lines))


def events(path: Path, rows: int) -> None:
    columns = (random.integers(most, size=rows).tolist() for most in (5000, 900, 40))
    with path.open("w") as file:
        for user, amount, page in zip(*columns, strict=True):
            print(
                json.dumps({"user": f"u{user}", "amount": amount, "url": f"/p/{page}?r=1"}),
                file=file,
            )


def main(kind: str, place: str, count: str, size: str) -> None:
    """`place` has {} for each file's number. Sizes vary from half to twice the one given."""
    paths = [Path(place.format(number)) for number in range(int(count))]
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        if number < DISTINCT:
            globals()[kind](path, int(int(size) * (2 ** random.uniform(-1, 1) if number else 1)))
            continue
        for mate in ("R1", "R2") if kind == "reads" else ("R1",):
            os.link(*(str(p).replace("R1", mate) for p in (paths[number % DISTINCT], path)))


if __name__ == "__main__":
    main(*sys.argv[1:])
