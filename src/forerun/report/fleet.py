"""A fleet's nodes, and a job's place among them."""

from collections.abc import Sequence
from typing import TextIO

from rich.text import Text

from forerun.domain.fleet import Node, Placement
from forerun.domain.notices import Notice
from forerun.domain.units import format_bytes
from forerun.report.forecast import warning_rows
from forerun.report.plans import money, plan_text, span, table_of
from forerun.report.terminal import console_for, rendered
from forerun.report.text import one_line


def nodes_text(nodes: Sequence[Node], stream: TextIO) -> str:
    table = table_of("node", "CPU", "cores", "RAM", "GPUs", "CPU index", "runs")
    for node in nodes:
        if profile := node.profile:
            hardware = profile.hardware
            table.add_row(
                *map(one_line, (node.name, hardware.cpu)),
                f"{min(hardware.cores, node.cpus):g}",
                format_bytes(hardware.ram_bytes),
                one_line(", ".join(card.name for card in hardware.gpus)),
                f"{profile.indices.cpu:.3g}",
                str(len(profile.runs)),
            )
    return rendered(console_for(stream), table)


def placement_text(placement: Placement, stream: TextIO) -> str:
    table = table_of("", "node", "cores", "time", "cost" * (placement.plan.cost is not None))
    for bid in placement.bids:
        if plan := bid.plan:
            figures = f"{plan.cpus:g}", span(plan.forecast.wall_s), money(plan.cost)
            table.add_row(">" * (bid.node == placement.node), Text(one_line(bid.node)), *figures)
    refusals = [
        Notice(b.error.code, f"{b.node}: {b.error.message}") for b in placement.bids if b.error
    ]
    parts = [table, warning_rows(refusals)] if refusals else [table]
    return f"{rendered(console_for(stream), *parts)}\n\n{plan_text(placement.plan, stream)}"
