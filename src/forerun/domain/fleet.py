"""A fleet's nodes, and the one that should take a job."""

from dataclasses import dataclass

from forerun.domain.machines import Profile
from forerun.domain.notices import Notice
from forerun.domain.plans import Plan


@dataclass(frozen=True, kw_only=True)
class Node:
    """The amounts are those that Ray may book."""

    id: str
    name: str
    cpus: float
    gpus: float
    memory_bytes: int
    profile: Profile | None = None
    error: Notice | None = None


@dataclass(frozen=True, kw_only=True)
class NodePlan:
    """A node's plan for a job, or why it has none."""

    node: str
    node_id: str
    plan: Plan | None = None
    error: Notice | None = None


@dataclass(frozen=True, kw_only=True)
class Placement:
    schema: int = 1
    node: str
    node_id: str
    plan: Plan
    bids: tuple[NodePlan, ...]
