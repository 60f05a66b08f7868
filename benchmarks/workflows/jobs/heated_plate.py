"""The steady temperature of a plate with one hot edge, by Jacobi's iteration."""

import sys

import numpy as np

size = int(sys.argv[1])
plate = np.zeros((size, size))
plate[0] = 100
for sweep in range(1_000_000):
    inner = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4
    change = np.abs(inner - plate[1:-1, 1:-1]).max()
    plate[1:-1, 1:-1] = inner
    if change < 1e-11:
        print("Converged after", sweep, "sweeps")
        break
