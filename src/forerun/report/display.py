"""A forecast in a Python session. Every command imports this, so the reports are loaded late."""

import io
from typing import TYPE_CHECKING

from forerun.domain.display import WRITERS

if TYPE_CHECKING:
    from forerun.domain.forecast import Forecast


def register() -> None:
    WRITERS.update({"text/plain": _summary, "text/html": _report})


def _summary(forecast: "Forecast") -> str:
    from forerun.report.forecast import forecast_text

    return forecast_text(forecast, io.StringIO(), now=None)


def _report(forecast: "Forecast") -> str | None:
    try:
        from forerun.report.page import fragment
    except ImportError:  # Without the `report` extra, a notebook shows the summary.
        return None
    return fragment(forecast)
