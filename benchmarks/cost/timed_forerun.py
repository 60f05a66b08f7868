"""Run forerun's command line, and note when its parts run. Usage: timed_forerun.py OUT ARGUMENT...

A function is wrapped once forerun has imported its module, so no import moves.
"""

import atexit
import json
import sys
import time
from importlib.machinery import PathFinder

TIMED = {
    "forerun.sandbox.session": ("Sandbox.__enter__", "Sandbox.start"),
    "forerun.sandbox.job": ("Job.close",),
    "forerun.history.fingerprint": ("fingerprint",),
}
spans: list[tuple[str, float, float]] = []


def timed(name, function):
    def wrapper(*args, **kwargs):
        began_s = time.monotonic()
        try:
            return function(*args, **kwargs)
        finally:
            spans.append((name, began_s, time.monotonic()))

    return wrapper


class Finder:
    @staticmethod
    def find_spec(module_name, path, target=None):
        if module_name not in TIMED:
            return None
        spec = PathFinder.find_spec(module_name, path, target)
        execute = spec.loader.exec_module

        def execute_and_wrap(module):
            execute(module)
            for name in TIMED[module_name]:
                kind, _, function = name.rpartition(".")
                owner = getattr(module, kind) if kind else module
                setattr(owner, function, timed(name, getattr(owner, function)))

        spec.loader.exec_module = execute_and_wrap
        return spec


def save(path):
    with open(path, "w") as file:
        json.dump(spans, file)


if __name__ == "__main__":
    atexit.register(save, sys.argv.pop(1))
    sys.meta_path.insert(0, Finder)
    from forerun.cli import main

    main()
