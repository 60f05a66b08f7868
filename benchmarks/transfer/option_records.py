"""Made-up records of a few programs, each at hundreds of settings, on servers that are much alike.

Here one speed factor for each server explains most of the difference, which suits a simple model.
"""

import numpy as np

from forerun.machines.records import from_mappings

SERVERS, PROGRAMS, OPTIONS, SETTINGS = 23, 3, 8, 150
SHAPES = ("same settings", "own settings", "some programs", "own settings, some programs")


def made_up_settings(shape: str, seed: int = 0):
    rng = np.random.default_rng(seed)
    levels = rng.integers(2, 5, (PROGRAMS, OPTIONS))
    effects = rng.normal(0, 0.5, (PROGRAMS, OPTIONS, 4)) * rng.random((PROGRAMS, OPTIONS, 1))
    pairs = np.triu(rng.normal(0, 0.4, (PROGRAMS, OPTIONS, OPTIONS)), 1)
    pairs *= rng.random(pairs.shape) < 0.2
    settings = [rng.integers(own, size=(SETTINGS, OPTIONS)) for own in levels]
    rows = []
    for server in range(SERVERS):
        ghz = rng.uniform(2, 3.6)
        speed = np.log(3 / ghz) + rng.normal(0, 0.25)
        ran = [server % PROGRAMS] * ("some" in shape) or range(PROGRAMS)
        for program in {*ran, rng.integers(PROGRAMS)}:
            chosen = settings[program]
            if "own" in shape:
                chosen = rng.integers(levels[program], size=(SETTINGS, OPTIONS))
            on = chosen > 0
            logs = program + effects[program, np.arange(OPTIONS), chosen].sum(axis=1)
            logs += (on @ pairs[program] * on).sum(axis=1)
            logs += speed + rng.normal(0, 0.03) + on @ rng.normal(0, 0.02, OPTIONS)
            times_s = np.exp(logs + 0.02 * rng.standard_t(4, SETTINGS))
            rows += [
                {"environment": f"s{server}", "hw_ghz": round(ghz, 1), "task_name": f"p{program}"}
                | {f"task_p{program}_{at}": float(level) for at, level in enumerate(setting)}
                | {"time_s": time_s}
                for setting, time_s in zip(chosen, times_s, strict=True)
            ]
    return from_mappings(rows)
