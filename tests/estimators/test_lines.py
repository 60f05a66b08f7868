"""Loops over the lines of a file, on virtual time."""

import pytest

JOBS = {
    "four at a time, by zip": r"""
        open('a.txt','w').write(('x'*60+'\n')*80000)
        f=open('a.txt')
        for h,s,p,q in zip(f,f,f,f):
            time.sleep(0.01)
    """,
    "four at a time, by next": r"""
        open('a.txt','w').write(('x'*60+'\n')*80000)
        f=open('a.txt')
        for h in f:
            s=next(f); p=next(f); q=next(f); time.sleep(0.01)
    """,
    "three items of a list at a time": r"""
        it=iter(range(60000))
        for a in it:
            b=next(it); c=next(it); time.sleep(0.01)
    """,
    "a long header": r"""
        open('a.txt','w').write(('#'*60+'\n')*9000+('x'*60+'\n')*20000)
        for l in open('a.txt'):
            if l.startswith('#'): continue
            time.sleep(0.01)
    """,
    "few and slow, with CRLF": r"""
        import json,random
        r=random.Random(0)
        rows=['é'*r.randrange(10,300)+'\r\n' for k in range(400)]
        open('a.txt','w',newline='').write('id\r\n'+''.join(rows))
        f=open('a.txt',encoding='utf-8'); next(f)
        for n,l in enumerate(f):
            check(set(l)==set('é\n') and len(l)>10); time.sleep(2)
    """,
    "slow rows of a table": r"""
        import csv
        open('a.txt','w').write('a,b\n'+''.join(f'{k},{k}\n' for k in range(500)))
        for r in csv.DictReader(open('a.txt',newline='')):
            check(r['a']==r['b']); time.sleep(1)
        check(r['a']=='499')
    """,
    "slow records of a generator": r"""
        open('a.txt','w').write(''.join(f'@{k}\nA\n+\nI\n' for k in range(2000)))
        def reads():
            with open('a.txt') as f:
                for h in f: yield h,next(f),next(f),next(f)
        for r in reads():
            check(r[0][0]=='@'); time.sleep(0.1)
    """,
    "slow, in a large file": r"""
        open('a.txt','w').write(('x'*6999+'\n')*10000)
        for l in open('a.txt'): time.sleep(1)
    """,
    "files of unlike size": r"""
        import glob,os
        os.mkdir('d')
        for k in range(30): open(f'd/{k}','w').write(('x'*60+'\n')*(200 if k!=17 else 20000))
        for p in sorted(glob.glob('d/*')):
            with open(p) as f:
                for l in f: time.sleep(0.008)
    """,
}


@pytest.mark.parametrize("name", JOBS)
def test_the_time_is_right(simulate, name):
    assert simulate(JOBS[name], noise=0.03).is_right(within=0.05)


def test_work_on_one_part_of_a_file_is_found(simulate):
    answer = simulate(r"""
        open('a.txt','w').write(''.join((f'c{c:02}'+'x'*60+'\n')*3000 for c in range(22)))
        for l in open('a.txt'):
            time.sleep(0.0005)
            if l[:3]!='c07': continue
            time.sleep(0.05)
    """)

    assert answer.holds()
    assert answer.confidence != "high"


def test_work_that_no_sample_reached_is_not_vouched_for(simulate):
    answer = simulate(
        """
        for row in map(str, range(400_000)):
            time.sleep(0.001)
            if not row.startswith("3333"):
                continue
            time.sleep(1)
    """,
        budget=5,
    )

    assert (answer.confidence, "unseen_branch" in answer.codes) == ("low", True)
