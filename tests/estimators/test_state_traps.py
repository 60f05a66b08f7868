"""Cost that hangs on what earlier iterations left behind. All on virtual time."""

import sys
import textwrap

import pytest

DATABASE = (
    "import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute('create table seen (code)')"
)
INSERT = "db.execute('insert into seen values (?)', (i,))"
ROWS = "db.execute('select count(*) from seen').fetchone()[0]"
COUNTER = "import itertools, math\ncalls = itertools.count(1)"


def job(setup, change, size, count=2000, after=""):
    body = f"{change}\ntime.sleep(0.002 + ({size}) * 5e-5)"
    return f"{setup}\nfor i in range({count}):\n{textwrap.indent(body, '    ')}\n{after}"


CARRIED = {
    "set": job("seen = set()", "seen.add(f'k{i}')", "len(seen)"),
    "dict": job("seen = {}", "seen[i] = 1", "len(list(seen))"),
    "text": job("text = ''", "text += 'ab'", "len(text)"),
    "tuple": job("row = ()", "row = row + (i,)", "len(row)"),
    "array": job("import numpy\na = numpy.zeros(0)", "a = numpy.append(a, i)", "a.size"),
    "class attribute": job("class All:\n    items = []", "All.items.append(i)", "len(All.items)"),
    "attributes": job(
        "class Log:\n"
        "    def __init__(self): self.rows, self.text = [], ''\n"
        "    def add(self): self.rows.append(1); self.text += 'a'\n"
        "log = Log()",
        "log.add()",
        "len(log.rows) + len(log.text)",
    ),
    "shrinking list": job("todo = list(range(2000))", "todo.remove(i)", "len(todo)"),
    "shrinking dict": job("todo = dict.fromkeys(range(2000))", "del todo[i]", "len(todo)"),
    "shrinking array": job("import numpy\na = numpy.zeros(2001)", "a = a[1:]", "a.size"),
    "own formula": job("n = 400", "n = int(n * 1.01) + 1", "n", 400),
    "capped formula": job("n = 200.0", "n = min(n * 1.005, 4000)", "n"),
    "factor in a method": job(
        "class Model:\n    n = 400.0\n    def grow(self): self.n *= 1.01\nmodel = Model()",
        "model.grow()",
        "model.n",
        400,
    ),
    "sum of the index": job("total = 0", "total += i", "total / 1000"),
    "root of the index": job("", "pass", "40 * i**0.5"),
    "hump": job("import math", "pass", "2000 * math.sin(i / 640)"),
    "long warm-up": job(COUNTER, "pass", "1000 if next(calls) < 40 else 160", 20000),
    "text for later": job("text = ''", "text += 'a b '", 400, after="time.sleep(len(text) / 100)"),
}
NOT_CARRIED = {
    "table": job(DATABASE, INSERT, ROWS),
    "table, squared": job(DATABASE, INSERT, f"{ROWS} ** 2 / 1000"),
    "table, faintly": job(DATABASE, INSERT, f"400 + {ROWS} / 12", 20000),
    "table, emptied": job(
        f"{DATABASE}\ndb.executemany('insert into seen values (?)', zip(range(2000)))",
        "db.execute('delete from seen where code = ?', (i,))",
        ROWS,
    ),
    "file": job("", "print(file=open('log', 'a'), flush=True)", "len(open('log').read())"),
    "queue": job("import queue\nq = queue.Queue()", "q.put(i)", "q.qsize()"),
    "array filled in place": job("import numpy\na = numpy.zeros(2000)", "a[i] = 1", "a.sum()"),
    "set of names": job("todo = set(map(str, range(2000)))", "todo.remove(str(i))", "len(todo)"),
    "logarithm": job(COUNTER, "pass", "100 * math.log(next(calls))", 20000),
    "with the index": job(COUNTER, "pass", "i + next(calls)"),
    "over all epochs": f"{DATABASE}\nfor epoch in range(20):\n"
    + textwrap.indent(job("", INSERT, f"60 + {ROWS} / 10", 500), "    "),
    "in each epoch": f"{DATABASE}\nfor epoch in range(20):\n"
    + textwrap.indent(job("db.execute('delete from seen')", INSERT, ROWS, 600), "    "),
}


@pytest.mark.parametrize("name", CARRIED)
def test_state_that_a_jump_carries_keeps_confidence_high(simulate, name):
    answer = simulate(CARRIED[name])

    assert answer.is_right()
    assert answer.confidence == "high"


@pytest.mark.parametrize("name", NOT_CARRIED)
def test_a_trend_that_jumps_do_not_carry_is_extended(simulate, name):
    answer = simulate(NOT_CARRIED[name])

    assert answer.is_right()
    assert "trend_extended" in answer.codes


@pytest.mark.parametrize(
    "source",
    [
        job(COUNTER, "pass", "400 * 1.01 ** next(calls)", 400),
        job("pop = [0] * 1000", "pop.extend([0] * (len(pop) // 100))", "len(pop) / 2", 400),
    ],
    ids=["unseen", "list"],
)
def test_growth_by_a_factor(simulate, source):
    answer = simulate(source)

    assert answer.is_right(within=0.08)
    assert answer.holds()


def test_the_warning_names_the_store(simulate):
    assert "`db`" in simulate(NOT_CARRIED["table"]).warnings[0].message


def test_a_trend_lost_in_noise_widens_the_range_of_a_loop_that_reads_its_store(simulate):
    answer = simulate(NOT_CARRIED["table, faintly"], noise=0.1)

    assert answer.holds()
    assert answer.confidence != "high"


def test_a_store_that_is_only_written_raises_no_doubt(simulate):
    answer = simulate(job(DATABASE, INSERT, 400, after="db.commit()"), noise=0.05)

    assert (answer.confidence, answer.is_right(within=0.08)) == ("high", True)


@pytest.mark.parametrize(
    ("setup", "change", "size"),
    [(DATABASE, INSERT, ROWS), ("import queue\nq = queue.Queue()", "q.put(i)", "q.qsize()")],
    ids=["table", "queue"],
)
def test_a_later_step_on_a_store_left_short_is_within_the_range(simulate, setup, change, size):
    answer = simulate(job(setup, change, 1000, after=f"time.sleep({size} * 0.03)"))

    assert answer.holds()
    assert "state_not_carried" in answer.codes


def test_such_a_loop_runs_whole_where_the_budget_allows(simulate):
    answer = simulate(job(DATABASE, INSERT, 160, after=f"time.sleep({ROWS} * 0.01)"))

    assert (answer.evidence.probes, answer.confidence, answer.is_right()) == (2, "high", True)


def test_a_step_between_two_stations_is_within_the_range(simulate):
    answer = simulate(job("", "pass", "[160, 2000][i // 4900]", 5000))

    assert answer.holds()
    assert "uneven" in answer.codes


def test_an_agent_that_learns_is_not_vouched_for(simulate, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", object())
    answer = simulate("""
        for episode in range(600):
            done, steps = False, iter(range(20))
            while not done:
                time.sleep(0.002)
                done = next(steps, None) is None
    """)

    assert (answer.confidence, "learning_agent" in answer.codes) == ("low", True)
    assert answer.wall_s.high > 9 * answer.wall_s.value
