"""The schedulers that a plan can be written for. Each is imported only when it is asked for."""

from pkgutil import resolve_name

from forerun.domain.errors import UsageError
from forerun.schedulers.interface import Scheduler

_CLASSES = {
    "slurm": "slurm:Slurm",
    "pbs": "pbs:Pbs",
    "lsf": "lsf:Lsf",
    "k8s": "kubernetes:Kubernetes",
    "docker": "docker:Docker",
    "systemd": "systemd:Systemd",
    "ray": "ray:Ray",
}
NAMES = tuple(_CLASSES)


def scheduler_named(name: object) -> Scheduler:
    """By its name or its module's, in any case. None gives the one that writes no text."""
    if name is None:
        return Scheduler()
    for known, path in _CLASSES.items():
        if str(name).strip().lower() in (known, path.partition(":")[0]):
            found: Scheduler = resolve_name(f"{__package__}.{path}")()
            found.name = known
            return found
    raise UsageError(f"{name!r} is not one of {', '.join(NAMES)}.")
