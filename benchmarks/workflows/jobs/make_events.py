"""Write a table of random events: `make_events.py FILE ROWS USERS`, as CSV or Parquet."""

import sys

import numpy as np
import polars as pl

name, rows, users = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
chance = np.random.default_rng(0)
events = pl.DataFrame(
    {
        "user": chance.integers(0, users, rows),
        "ts": chance.integers(1_700_000_000, 1_730_000_000, rows),
        "amt": (chance.random(rows) * 500).round(2),
        "cat": chance.integers(0, 7, rows),
    }
).with_columns(pl.from_epoch("ts"), cat=pl.format("kind-{}", "cat"))
events.write_parquet(name) if name.endswith(".parquet") else events.write_csv(name)
