"""Lists behind a wrapper, a generator or itertools, on virtual time."""

import pytest

DEFINITIONS = """
import glob, itertools, pathlib
rows = list(range(40_000))
def through(items):
    yield from items
def batches(items, size):
    start = 0
    while start < len(items):
        yield items[start : start + size]
        start += size
class Wrapper:
    def __init__(self, items): self.items = iter(items)
    def __iter__(self): return self
    def __next__(self): return next(self.items)
class Cursor:
    def __init__(self, items): self.items, self.at = items, 0
    def __iter__(self): return self
    def __next__(self):
        if self.at >= len(self.items):
            raise StopIteration
        self.at += 2
        return self.items[self.at - 2]
class Reader(Cursor):
    def __next__(self):
        if self.at < len(self.items):
            self.at += 1
            return self.at
        raise StopIteration
class Crawler(Cursor):
    def __next__(self):
        if self.at >= len(self.items):
            raise StopIteration
        self.at += 1
        if self.at < 90_000: self.items.append(0)
"""
LOOP = "for item in {}:\n    time.sleep(0.05)"


@pytest.mark.parametrize(
    "items",
    [
        "through(rows)",
        "batches(rows, 8)",
        "enumerate(through(batches(rows, 7)))",
        "Wrapper(rows)",
        "Wrapper(through(rows))",
        "Cursor(rows)",
        "Reader(rows)",
        "filter(lambda n: n % 4, rows)",
        "itertools.chain(range(50), rows, rows)",
        "itertools.chain.from_iterable([rows[:100]] * 300)",
        "itertools.starmap(pow, zip(rows, itertools.repeat(2)))",
        "itertools.groupby(rows, lambda n: n // 5)",
    ],
)
def test_the_end_of_a_wrapped_list_is_found(simulate, items):
    assert simulate(DEFINITIONS + LOOP.format(items)).is_right()


def test_a_list_that_its_wrapper_adds_to_has_no_known_end(simulate):
    assert simulate(DEFINITIONS + LOOP.format("Crawler(rows)"), budget=5).wall_s.value is None


def test_a_strict_zip_with_a_part_that_cannot_be_moved(simulate):
    items = "zip(rows, iter(rows.copy().pop, 0), strict=True)".replace("rows,", "rows[1:],")

    assert simulate(DEFINITIONS + LOOP.format(items)).is_right()


@pytest.mark.parametrize(
    "items", ["pathlib.Path({!r}).rglob('*.txt')", "glob.iglob({!r} + '/**/*.txt', recursive=True)"]
)
def test_a_lazy_listing_of_files_is_counted(simulate, tmp_path, items):
    for n in range(600):
        (folder := tmp_path / "in" / str(n % 7 if n < 50 else 9)).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.txt").touch()

    answer = simulate(DEFINITIONS + LOOP.format(items.format(str(tmp_path / "in"))), budget=10)

    assert answer.is_right()
