"""Jobs that mostly wait, so that their memory can be measured on a busy machine too."""

import multiprocessing
import sys
import time

MIB = 2**20


def hold(mib):
    held = b"x" * (int(mib) * MIB)
    time.sleep(1)
    return len(held)


def table():
    held = b"x" * (3000 * MIB)
    for _ in range(1500):
        time.sleep(0.02)
    return len(held)


def growing():
    parts = []
    for _ in range(1000):
        parts.append(b"x" * (2 * MIB))
        time.sleep(0.02)


def late_peak():
    for _ in range(1000):
        time.sleep(0.02)
    hold(3500)


def pool(workers):
    with multiprocessing.Pool(int(workers)) as processes:
        processes.map(hold, [1100] * 4)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
