"""Programs that run many tasks. Each module here learns the list that its program would run."""

from collections.abc import Callable

from forerun.estimators.shell.launchers import find, make, parallel, snakemake, xargs
from forerun.estimators.shell.launchers.call import Call, Listing

LISTERS: dict[str, Callable[[Call], Listing]] = {
    "find": find.list_tasks,
    "gmake": make.list_tasks,
    "make": make.list_tasks,
    "parallel": parallel.list_tasks,
    "snakemake": snakemake.list_tasks,
    "xargs": xargs.list_tasks,
}
