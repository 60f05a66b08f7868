"""`--report`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from forerun.cli.outputs import check_output

if TYPE_CHECKING:
    from forerun.domain.forecast import Forecast
    from forerun.domain.plans import Plan


def page_writer(
    path: str | None, command: Sequence[str], options: Mapping[str, Any]
) -> "Callable[[Forecast | Plan], None]":
    """It fails now, if at all, and not after the probe."""
    if path is None:
        return lambda _: None
    from forerun.domain.errors import needing
    from forerun.domain.secrets import Scrubber
    from forerun.report.outputs import write_text
    from forerun.report.past_runs import past_runs
    from forerun.requests.options import read_options

    with needing("report", "--report"):
        from forerun.report.page import page
    check_output("report")

    def write(result: "Forecast | Plan") -> None:
        title, runs = past_runs(command, read_options(options), result.machine)
        text = page(*Scrubber(command, os.environ).within((result, title)), runs)
        write_text(path, lambda file: file.write(text))

    return write
