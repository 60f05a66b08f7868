"""What one trial is to do differently from the one before, and how it spends the budget."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from forerun.estimators.leap.injection import GuestConfig


@dataclass(frozen=True, kw_only=True)
class Orders:
    """Commands and loops are named by their sites' keys."""

    shortened: frozenset[str] = frozenset()  # commands that get shortened inputs
    share: float = 1.0  # of those inputs
    scouting: bool = False  # a larger share will follow, so the fewest tasks will do
    whole: frozenset[str] = frozenset()  # commands that shortening broke, or did not help
    in_order: frozenset[str] = frozenset()  # loops that broke when their tasks were reordered
    whole_loops: frozenset[str] = frozenset()  # loops that came to a `break` when sampled
    known_to_end: frozenset[str] = frozenset()  # commands that ended on a smaller share
    unnamed: Mapping[str, list[str]] = field(default_factory=dict)  # inputs that were seen read
    may_link: bool = True  # stand-ins for tasks' outputs may be hard links
    guests: Mapping[str, GuestConfig] = field(default_factory=dict)


@dataclass(frozen=True)
class Allowances:
    budget_s: float

    @property
    def sampling_s(self) -> float:
        """For the tasks of one loop."""
        return max(0.08 * self.budget_s, min(1.5, self.budget_s / 5))

    @property
    def stage_s(self) -> float:
        """After this long a stage is shortened, or forecast by its pace."""
        return max(0.07 * self.budget_s, min(1.5, self.budget_s / 5))

    @property
    def guest_s(self) -> float:
        """The same, for a stage that may yet skip ahead by itself."""
        return 0.3 * self.budget_s

    @property
    def trial_s(self) -> float:
        """For the work on shortened inputs in the last trial."""
        return 0.17 * self.budget_s
