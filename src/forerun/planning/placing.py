"""Choose the node that meets a job's deadline at least cost. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from forerun.domain.errors import ForerunError, NoFit
from forerun.domain.fleet import Node, NodePlan, Placement
from forerun.domain.notices import Notice
from forerun.domain.plans import Plan, Price
from forerun.domain.units import format_bytes


def node_plan_of(node: Node, answer: Plan | ForerunError, price: Price | None) -> NodePlan:
    """`answer` is that of a node with the same hardware."""
    if isinstance(answer, Plan):
        lacks = (
            (answer.memory_bytes > node.memory_bytes, format_bytes(answer.memory_bytes)),
            (answer.cpus > node.cpus, f"{answer.cpus:g} cores"),
            (answer.gpus > node.gpus, f"{answer.gpus} GPUs"),
        )
        if lack := next((what for lacking, what in lacks if lacking), None):
            answer = NoFit(f"The job needs {lack}, which is more than Ray has there.")
    if isinstance(answer, ForerunError):
        return NodePlan(node=node.name, node_id=node.id, error=Notice(answer.code, answer.message))
    held = answer.forecast.wall_s.value or 0, answer.cpus, answer.memory_bytes, answer.gpus
    plan = replace(answer, machine=node.name, cost=price.of(*held) if price else None)
    return NodePlan(node=node.name, node_id=node.id, plan=plan)


def placed(bids: Sequence[NodePlan]) -> Placement:
    """With no prices, the cost is the core time that is booked."""
    if offers := [(bid, bid.plan) for bid in bids if bid.plan]:
        bid, plan = min(offers, key=lambda offer: _cost(offer[1]))
        return Placement(node=bid.node, node_id=bid.node_id, plan=plan, bids=tuple(bids))
    errors = {bid.error: bid.node for bid in bids if bid.error}
    codes = [error.code for error in errors]
    reasons = [f"{node}: {error.message}" for error, node in errors.items()]
    message = "\n".join(["No node can take the job.", *reasons[:10]])
    raise ForerunError("no_fit" if "no_fit" in codes else codes[0], message)


def _cost(plan: Plan) -> tuple[float, int, float]:
    return plan.cost or 0, plan.gpus, plan.cpus * (plan.forecast.wall_s.value or 0)
