"""Short jobs that sleep, each with a trap for a probe. The tests run them on virtual time."""

import textwrap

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
    "closure": job(
        "def make():\n"
        "    n = 0\n"
        "    def step():\n        nonlocal n\n        n += 1\n"
        "    return step, lambda: n\n"
        "step, count = make()",
        "step()",
        "count()",
    ),
    "default argument": job(
        "def note(seen=[]):\n    seen.append(1)\n    return len(seen)", "pass", "note()"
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
    "vocabulary for later": job(
        f"{COUNTER}\nwords = set()",
        "words.update(range(int(30 * next(calls) ** 0.5)))",
        400,
        after="time.sleep(len(words) / 20)",
    ),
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


FILES = """
import glob, os, pathlib
os.mkdir("in")
for n in range(300):
    with open(f"in/{n:04}.txt", "w") as file:
        file.truncate(3_000_000 if n == 133 else 1000 + n % 7)
"""
SIZED = {
    "paths": FILES
    + "for p in sorted(glob.glob('in/*')): time.sleep(0.1 + len(open(p).read()) / 1e5)",
    "names": FILES
    + "for n, p in enumerate(sorted(os.listdir('in'))):\n"
    + "    time.sleep(0.1 + os.path.getsize(os.path.join('in', p)) / 1e5)",
    "stems": FILES
    + "for stem in [f'{n:04}' for n in range(300)]:\n"
    + "    time.sleep(0.1 + len(open(f'in/{stem}.txt').read()) / 1e5)",
    "by index": FILES
    + "paths = sorted(pathlib.Path('in').iterdir())\nfor n in range(len(paths)):\n"
    + "    for block in range(len(paths[n].read_text()) // 100): time.sleep(0.005)",
    "strings": """
        import random
        draw = random.Random(2).paretovariate
        for text in ["x" * int(100 * draw(1.1)) for _ in range(3000)]:
            time.sleep(len(text) * 5e-5)
    """,
    "squares": """
        import random
        draw = random.Random(2).lognormvariate
        for key, rows in {n: [0] * int(draw(4, 1)) for n in range(3000)}.items():
            time.sleep(0.003 + len(rows) ** 2 * 1e-6)
    """,
    "records": """
        tasks = [{"id": n * 7 % 3001, "work": 3 if n % 500 == 250 else 0.01} for n in range(3000)]
        results = [time.sleep(task["work"]) for task in tasks]
    """,
    "kinds": """
        for name in [f"{n}.mp4" if n % 400 == 399 else f"{n}.jpg" for n in range(4000)]:
            time.sleep(0.01)
            if name.endswith(".mp4"):
                time.sleep(4)
    """,
    "objects": """
        class Document:
            def __init__(self, n): self.words = [0] * (30000 if n == 1234 else 10 + n % 3)
        for document in [Document(n) for n in range(3000)]:
            time.sleep(len(document.words) * 1e-3)
    """,
    "by key": """
        groups = {f"g{n}": [0] * (30000 if n == 1234 else 10) for n in range(3000)}
        for key in sorted(groups):
            time.sleep(len(groups[key]) * 1e-3)
    """,
    "size plays no part": """
        for text in ["x" * (10**6 if n == 700 else 10 + n % 9) for n in range(3000)]:
            time.sleep(0.02)
    """,
}
NAMES = {
    "own time": """
        class Model:
            t = 0.0
            def time(self): return self.t
        model = Model()
        for step in range(2000):
            model.t += 0.5
            time.sleep(0.01 + model.time() * 1e-5)
        check(model.time() == 1000)
    """,
    "own info": """
        class Report:
            def info(self, step): time.sleep(3)
        log = Report()
        for step in range(10000):
            time.sleep(0.01)
            if step % 500 == 499:
                log.info(step)
    """,
    "own decorators": """
        trace = memory_profile = lambda function: function
        @memory_profile
        def step(): time.sleep(0.02)
        @trace
        def forward():
            for n in range(6000):
                step()
        forward()
    """,
    "cache by another name": """
        from functools import lru_cache as keep
        @keep(None)
        def load(n): time.sleep(0.1)
        for step in range(6000):
            load(step % 100)
            time.sleep(0.01)
    """,
    "clock by another name": """
        from time import perf_counter as tick
        began = tick()
        while (tick() - began) / 60 < 10:
            time.sleep(0.01)
    """,
    "clock behind a function": """
        began = time.time_ns()
        def elapsed(): return time.time_ns() - began
        while elapsed() < 600e9:
            time.sleep(0.01)
    """,
}
