"""Read each batch script in a folder, write it back, and rewrite it with other amounts.

Run: python -m benchmarks.batch_scripts.reading FOLDER
"""

import difflib
import os
import sys
from collections import Counter
from pathlib import Path

from benchmarks.tables import saved_output, table
from forerun.domain.errors import ForerunError
from forerun.domain.plans import Resources
from forerun.domain.units import MIB
from forerun.schedulers.scripts.reading import read_script


def outcomes(path):
    script = read_script(path)
    yield script.system, "read"
    if os.fsencode(script.rewritten(script.asked)) == path.read_bytes():
        yield script.system, "identical"
    cpus = script.asked.cpus if script.keeps_cpus else 3
    text = script.rewritten(Resources(cpus=cpus, memory_bytes=777 * MIB, time_s=7 * 60))
    again = type(script)(path, text)
    lines = difflib.ndiff(script.text.split("\n"), text.split("\n"))
    only_directives = all(x[2:].lstrip().startswith(script.prefix) for x in lines if x[0] in "+-")
    # An amount for each core is rounded up to a whole MiB.
    fits = 0 <= again.asked.memory_bytes - 777 * MIB < MIB * cpus * script.shape.tasks
    kept = all(
        getattr(again.shape, x) == getattr(script.shape, x) for x in ("nodes", "tasks", "gpus")
    )
    if only_directives and fits and kept and (again.asked.cpus, again.asked.time_s) == (cpus, 420):
        yield script.system, "rewritten"
    else:
        print(f"{path.name} was rewritten wrongly")


def main(folder):
    counts = Counter()
    for path in sorted(Path(folder).iterdir()):
        try:
            counts.update(outcomes(path))
        except ForerunError as error:
            counts["any", "refused"] += 1
            print(error)
    kinds = ("read", "identical", "rewritten")
    rows = [
        [name, *(str(counts[name, kind]) for kind in kinds)] for name in ("slurm", "pbs", "lsf")
    ]
    print(table("Public batch scripts", "scheduler|" + "|".join(kinds), rows))
    print(f"Refused: {counts['any', 'refused']}")


if __name__ == "__main__":
    with saved_output("batch-reading"):
        main(sys.argv[1])
