"""Shapes of loop that scripts often have, on virtual time."""

import pytest

KNOWABLE = {
    "a limit that a factory sets": """
        class Settings: pass
        def defaults():
            made = Settings()
            made.most_steps = None
            return made
        settings, step = defaults(), 0
        settings.most_steps = 15000
        while True:
            time.sleep(0.01)
            step += 1
            if settings.most_steps is not None and step >= settings.most_steps: break
    """,
    "next until it stops": """
        items = iter(range(20000))
        while True:
            try: item = next(items)
            except StopIteration: break
            time.sleep(0.01)
    """,
    "slices until one is empty": """
        import itertools
        items = iter(range(200000))
        while batch := list(itertools.islice(items, 100)):
            time.sleep(0.001 * len(batch))
    """,
    "slices of a file": """
        import itertools
        open('a.txt', 'w').write(('x' * 60 + '\\n') * 200000)
        lines = open('a.txt')
        while True:
            batch = list(itertools.islice(lines, 100))
            if not batch: break
            time.sleep(0.001 * len(batch))
    """,
    "groups for a later loop": """
        import collections
        d=collections.defaultdict(list)
        for i in range(30000):
            time.sleep(0.002); d[i%300].append(i)
        for k,v in d.items():
            for x in v: time.sleep(0.005)
    """,
    "output at intervals of simulated time": """
        t=0.0;dt=1e-3;nxt=0
        while t<30:
            time.sleep(0.004); t+=dt
            if t>=nxt: time.sleep(1); nxt+=0.5
    """,
    "a list of a generator": """
        def read():
            for i in range(20000):
                time.sleep(0.004); yield i
        xs=list(read())
        for x in xs: time.sleep(0.006)
    """,
    "a dict of pairs": """
        def f(x): time.sleep(0.01); return x
        s=dict((x,f(x)) for x in range(20000))
    """,
    "fileinput": """
        import fileinput
        open('a.txt','w').write(('x'*60+'\\n')*40000)
        for line in fileinput.FileInput(['a.txt']*3): time.sleep(0.005)
    """,
    "list of a map": """
        def f(x): time.sleep(0.01); return x
        r=list(map(f,range(20000)))
    """,
    "max by a key": """
        def f(x): time.sleep(0.01); return x
        r=max(range(20000),key=f)
    """,
    "a retry": """
        for i in range(5000):
            try:
                time.sleep(0.01)
                if i%400==399: raise ValueError
            except ValueError: time.sleep(4)
    """,
    "results from some point on": """
        keep=[]
        for i in range(20000):
            time.sleep(0.005)
            if i>12000: keep.append(i)
        for k in keep: time.sleep(0.05)
    """,
    "keys that never repeat": """
        done=set()
        for k in range(10000):
            if k in done: continue
            time.sleep(0.02); done.add(k)
    """,
    "folders of unlike size": """
        import os
        for a in range(40):
            os.makedirs(f'd/{a}')
            for b in range(5 if a%8 else 400): open(f'd/{a}/{b}','w').close()
        for root,ds,fs in os.walk('d'):
            for f in fs: time.sleep(0.1)
    """,
    "pairs": """
        for i in range(600):
            for j in range(i+1,600): time.sleep(0.002)
    """,
    "a growing replay buffer": """
        buf=[]
        for step in range(20000):
            buf.append(step); time.sleep(0.001)
            if len(buf)>5000: time.sleep(0.02)
    """,
}
UNCERTAIN = {
    "merges that shorten every row": """
        rows = [list(range(40)) for _ in range(100)]
        merges = iter(range(1000))
        def merged(rows):
            wanted = 40 / (1 + next(merges) / 40) ** 0.4
            return [row[: int(wanted + n / 100)] for n, row in enumerate(rows)]
        for step in range(256):
            time.sleep(sum(map(len, rows)) * 1e-4)
            rows = merged(rows)
    """,
    "an evaluation that grows": """
        hist=[]
        def evaluate():
            for h in hist: time.sleep(0.0005)
        for s in range(10000):
            time.sleep(0.005); hist.append(s)
            if (s+1)%500==0: evaluate()
    """,
    "a dear block in a grid": """
        import itertools
        for m,n,seed in itertools.product(['a','b','c','d','e'],[1,2,3,4],range(10)):
            time.sleep({'a':.1,'b':.1,'c':3,'d':.1,'e':.2}[m])
    """,
    "work where a key changes": """
        rows=[i//5000 for i in range(50000)]; cur=None; acc=[]
        for r in rows:
            time.sleep(0.001)
            if r!=cur:
                time.sleep(len(acc)*0.002); acc=[]; cur=r
            acc.append(r)
    """,
    "a graph for a later loop": """
        adj={i:set() for i in range(200)}
        for a in range(200):
            for b in range(200):
                time.sleep(0.002)
                if (a*b)%3==0: adj[a].add(b)
        for a in adj:
            for b in adj[a]: time.sleep(0.01)
    """,
    "a length that doubles now and then": """
        L=16
        for e in range(60):
            if e%10==9: L*=2
            for b in range(300): time.sleep(L*1e-4)
    """,
    "work for each new key": """
        import random
        r=random.Random(0); seen=set()
        for i in range(50000):
            k=r.randrange(8000)
            if k in seen: continue
            seen.add(k); time.sleep(0.02)
    """,
    "results from sorted data": """
        keep=[]
        rows=[{'y':i//1000} for i in range(20000)]
        for r in iter(rows):
            time.sleep(0.005)
            if str(r['y']).startswith('1'): keep.append(r)
        for k in keep: time.sleep(0.05)
    """,
    "results that stop coming": """
        keep=[]
        for r in range(20000):
            time.sleep(0.005)
            if bool(r//6000)==False: keep.append(r)
        for k in keep: time.sleep(0.05)
    """,
    "a model that grows now and then": """
        class M:
            L=16
            def grow(s): s.L*=2
        m=M()
        for e in range(60):
            if e%10==9: m.grow()
            for b in range(300): time.sleep(m.L*1e-4)
    """,
}


@pytest.mark.parametrize("name", KNOWABLE)
def test_the_time_is_right(simulate, name):
    assert simulate(KNOWABLE[name], noise=0.03).is_right(within=0.05)


@pytest.mark.parametrize("name", UNCERTAIN)
def test_the_range_holds(simulate, name):
    answer = simulate(UNCERTAIN[name], noise=0.03)

    assert answer.wall_s.high is not None
    assert answer.holds()


def test_a_time_step_that_shrinks_is_followed(simulate):
    answer = simulate("""
        t=0.0
        while t<10:
            dt=0.002/(1+t); time.sleep(0.005); t+=dt
    """)

    assert answer.is_right(within=0.2)  # At its first pace it would take a fifth of the time.


def test_a_search_does_not_end_with_its_iterator(simulate):
    answer = simulate("""
        items = iter(range(1_000_000))
        while True:
            item = next(items)
            time.sleep(0.01)
            if item > 8000: break
    """)

    assert answer.holds()
