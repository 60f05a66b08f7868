"""Six threads take blocks from a queue, wait as for a slow store, and compress them."""

import queue
import random
import sys
import threading
import time
import zlib

BLOCK = bytes(random.Random(0).choices(range(16), k=20_000))
tasks, sizes = queue.Queue(), []


def work():
    while True:
        number = tasks.get()
        time.sleep(0.01)
        sizes.append(len(zlib.compress(BLOCK[number % 1000 :])))
        tasks.task_done()


for _ in range(6):
    threading.Thread(target=work, daemon=True).start()
for number in range(int(sys.argv[1])):
    tasks.put(number)
tasks.join()
print(sum(sizes))
