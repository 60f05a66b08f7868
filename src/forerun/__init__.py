"""Know what a job needs before you run it."""

from importlib import import_module
from typing import TYPE_CHECKING

from forerun.domain.version import __version__ as __version__
from forerun.report import display

if TYPE_CHECKING:
    from forerun.api import plan, predict, run, sweep
    from forerun.domain.errors import ForerunError
    from forerun.domain.forecast import Forecast
    from forerun.domain.measurement import Measurement
    from forerun.domain.plans import Plan, Sweep
    from forerun.history_api import History

__all__ = [
    "Forecast",
    "ForerunError",
    "History",
    "Measurement",
    "Plan",
    "Sweep",
    "plan",
    "predict",
    "run",
    "sweep",
]

display.register()

_HOMES = {
    "Forecast": "forerun.domain.forecast",
    "ForerunError": "forerun.domain.errors",
    "History": "forerun.history_api",
    "Measurement": "forerun.domain.measurement",
    "Plan": "forerun.domain.plans",
    "Sweep": "forerun.domain.plans",
    **dict.fromkeys(("plan", "predict", "run", "sweep"), "forerun.api"),
}


def load_ipython_extension(shell: object) -> None:
    """`%load_ext forerun` adds the cell magic `%%forerun`."""
    import_module("forerun.notebook.magic").register(shell)


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name):
        # Every command imports this package, and `forerun --help` needs none of these.
        if name not in _HOMES:
            raise AttributeError(f"module 'forerun' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*__all__, "__version__"]
