"""Threads and coroutines that take their work from a queue, or wait for a semaphore."""

import pytest

pytestmark = pytest.mark.timing

THREADS = """
import queue, threading
tasks, results = queue.Queue({bound}), []
def work():
    for item in iter(tasks.get, None):
        time.sleep(0.05)
        results.append(item)
        tasks.task_done()
threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads:
    thread.start()
for n in range(8000):
    tasks.put(n)
{wait}
for thread in threads:
    tasks.put(None)
for thread in threads:
    thread.join()
for result in results:
    time.sleep(0.005)
"""


@pytest.mark.parametrize("wait", ["tasks.join()", "pass"])
def test_threads_on_a_queue(predict, wait):
    assert predict(THREADS.format(bound=0, wait=wait), budget=8).is_about(100 + 40)


def test_threads_that_find_more_work_leave_a_lower_bound(predict):
    job = THREADS.format(bound=0, wait="tasks.join()").replace("results.append", "tasks.put")

    answer = predict(job, budget=2)

    assert answer.wall_s.value is None
    assert "no end that can be known" in answer.warnings[0].message


ASYNCIO = """
import asyncio
async def fetch(gate, n):
    for turn in range({turns}):
        async with gate:
            await asyncio.sleep(0.05)
    return {{"n": n}}
async def worker(tasks):
    while True:
        await tasks.get()
        await asyncio.sleep(0.05)
        tasks.task_done()
async def main():
    gate, tasks = asyncio.Semaphore(5), asyncio.Queue()
    {body}
asyncio.run(main())
"""
BODIES = {
    "gather": "rows = await asyncio.gather(*(fetch(gate, n) for n in range(10_000)))\n"
    "    check(len(rows) == 10_000 and all('n' in row for row in rows))",
    "as_completed": "for row in asyncio.as_completed([fetch(gate, n) for n in range(10_000)]):\n"
    "        check('n' in await row)",
    "queue": "for n in range(10_000): tasks.put_nowait(n)\n"
    "    workers = [asyncio.create_task(worker(tasks)) for _ in range(5)]\n"
    "    await tasks.join()",
    "in turn": "for n in range(2000): await fetch(gate, n)",
    "in batches": "for n in range(2000): await asyncio.gather(fetch(gate, n), fetch(gate, n))",
}


@pytest.mark.parametrize("body", BODIES)
def test_coroutines(predict, body):
    assert predict(ASYNCIO.format(turns=1, body=BODIES[body]), budget=8).is_about(100)


def test_tasks_that_wait_again_leave_a_lower_bound(predict):
    job = ASYNCIO.format(turns="1 + n % 3", body=BODIES["gather"])

    assert predict(job, budget=2).wall_s.value is None


WORKERS = """
import multiprocessing, queue, threading
def work(tasks, results):
    for item in iter(tasks.get, None):
        time.sleep(0.05)
        results.put((item, "done"))
        getattr(tasks, "task_done", int)()
    results.put(None)
if __name__ == "__main__":
    Queue, Worker = {kinds}
    tasks, results = Queue(), Queue()
    workers = [Worker(target=work, args=(tasks, results), daemon=True) for _ in range(4)]
    for worker in workers:
        worker.start()
    for n in range(8000):
        tasks.put(f"task {{n}}")
    {wait}
"""
THREADED = "queue.Queue, threading.Thread"
FORKED = "multiprocessing.JoinableQueue, multiprocessing.Process"
SPAWNED = "(context := multiprocessing.get_context('spawn')).Queue, context.Process"
STOP = "[tasks.put(None) for _ in workers]\n    "
WAITS = {
    "count": STOP + "rows = [results.get() for _ in range(8000)]\n"
    "    [worker.join() for worker in workers]; check(len(rows) == 8000)",
    "signs": STOP + "rows = [row for _ in workers for row in iter(results.get, None)]\n"
    "    check(len(dict(rows)) == 8000)",
    "join": "tasks.join(); check(len(dict(results.get() for _ in range(8000))) == 8000)",
}


@pytest.mark.parametrize(
    ("kinds", "wait"),
    [(THREADED, "count"), (FORKED, "count"), (FORKED, "join"), (SPAWNED, "signs")],
    ids=["threads", "forks", "joined", "spawned"],
)
def test_workers_that_send_results_are_counted_once(predict, kinds, wait):
    answer = predict(WORKERS.format(kinds=kinds, wait=WAITS[wait]), budget=12)

    assert answer.is_about(100), answer
    assert "parallel_work" not in answer.codes


def test_processes_with_a_share_each_send_all_their_results(predict):
    job = """
    import multiprocessing
    def work(items):
        for item in items:
            time.sleep(0.05)
            results.put(item)
    results = multiprocessing.Queue()
    workers = [multiprocessing.Process(target=work, args=(range(2000),)) for _ in range(3)]
    [worker.start() for worker in workers]
    rows = [results.get() for _ in range(6000)]
    [worker.join() for worker in workers]
    """

    assert predict(job, budget=12).is_about(100)
