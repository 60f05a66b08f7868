import csv
import io
import math
import os
import random
import subprocess
import sys

import pytest

KINDS = ("conv", "attention", "io")


def world(machines=12, tasks=30, seed=0):
    """Rows in which each machine has its own speed for each kind of task."""
    rng = random.Random(seed)
    sizes = [math.exp(rng.uniform(0, 4)) for _ in range(tasks)]
    for m in range(machines):
        speed, bents = math.exp(rng.gauss(0, 0.7)), [math.exp(rng.gauss(0, 0.4)) for _ in KINDS]
        ghz = round(2 / speed * rng.uniform(0.7, 1.3), 2)
        for t, size in enumerate(sizes):
            yield {
                "environment": f"m{m}",
                "hw_ghz": ghz,
                "task_name": f"t{t}",
                "task_kind": KINDS[t % 3],
                "task_size": round(size, 2),
                "time_s": size * speed * bents[t % 3] * math.exp(rng.gauss(0, 0.02)),
            }


@pytest.fixture
def rows():
    return list(world())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


class Desk:
    def write(self, name, rows):
        with open(name, "w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)

    def call(self, *words, status=0, **variables):
        command = [sys.executable, "-m", "forerun", *map(str, words)]
        done = subprocess.run(
            command, input="", env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    def table(self, *words):
        return list(csv.DictReader(io.StringIO(self.call(*words).stdout)))


@pytest.fixture
def desk():
    return Desk()
