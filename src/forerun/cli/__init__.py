"""The command line: words become calls. Commands import what they need only when they run."""

import gc
from typing import NoReturn

__all__ = ["main"]

# Imports make many objects and no garbage. Collecting among them, then and again at exit, would
# take a fifth of an answer from the history.
COLLECT_EVERY = 100_000


def main() -> NoReturn:
    gc.set_threshold(COLLECT_EVERY)
    from forerun.cli import entry

    try:
        entry.main()
    finally:
        gc.freeze()
