"""`forerun serve`."""

import os
from typing import Any

import click

from forerun.domain.errors import needing


@click.command(short_help="Answer schedulers and agents over A2A and REST.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Default 127.0.0.1.")
@click.option(
    "--port", default=8737, type=click.IntRange(0, 65535), metavar="N", help="Default 8737."
)
@click.option("--url", metavar="URL", help="The address for the card, if behind a proxy.")
@click.option("--allow", metavar="FOLDER", multiple=True, help="Let callers' jobs read this.")
@click.option("--budget", metavar="TIME", help="The longest that a probe may take (default 60s).")
@click.option("--memory", metavar="SIZE", help="The most for a job (default: half the machine's).")
@click.option(
    "--queue",
    default=16,
    type=click.IntRange(0, 1000),
    metavar="N",
    help="Probes that may wait (16).",
)
def serve(**options: Any) -> None:
    """Serve forecasts and plans. Callers send FORERUN_TOKEN, or to report runs FORERUN_WRITE_TOKEN.

    \b
    Example:
      FORERUN_TOKEN=$(openssl rand -hex 24) forerun serve --allow ~/jobs
    """
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")  # Its old tracing.
    with needing("serve", "The server"):
        from forerun.server import server

    server.serve(**options)
