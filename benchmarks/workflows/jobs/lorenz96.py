"""The Lorenz 96 model of the atmosphere, by `solve_ivp`."""

import sys

import numpy as np
from scipy.integrate import solve_ivp


def slope(_, x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


end = float(sys.argv[1])
start = 8 + 0.01 * np.random.default_rng(0).standard_normal(40)
path = solve_ivp(slope, (0, end), start, rtol=1e-6, t_eval=np.linspace(0, end, 20_000))
print("Variance", path.y.var())
