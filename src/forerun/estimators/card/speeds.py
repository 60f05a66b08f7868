"""A card's likely speed, and how much slower or faster it may prove."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from forerun.standin.timing import FITTED, TRANSFERS, Hardware, Kernel, kernel_s, uses_tensor_cores

Case = Literal["likely", "slow", "fast"]
# The designs that the model was fitted on: a compute capability, and whether on tensor cores.
MEASURED = frozenset(
    {(6.0, False), (6.1, False), (7.0, False), (7.5, False), (8.0, False)}
    | {(8.6, False), (8.6, True), (8.9, False), (8.9, True)}
)
# The most that a kernel's time may be out by, as a factor, in nine cases of ten.
USUAL = 1.25
_BY_KIND = {"convolution": 1.35, "grouped": 1.9, "depthwise": 1.6, "recurrent": 2.0}
SKEW = 1.16
UNFAMILIAR = 1.4  # a further factor for a design that was not measured
LINKS = 2.0
LAUNCH = {"fast": 0.6, "likely": 1.0, "slow": 3.5}  # Older hosts take 37 to 70 microseconds.
HOST = {"fast": 0.7, "likely": 1.0, "slow": 1.4}


@dataclass(frozen=True)
class Speed:
    card: Hardware
    case: Case = "likely"
    fitted: Mapping[str, float] = field(default_factory=lambda: FITTED)
    measured: Collection[tuple[float, bool]] = MEASURED

    @property
    def launch_s(self) -> float:
        return self.fitted["launch_s"] * LAUNCH[self.case]

    @property
    def host(self) -> float:
        """The time of the card's host, over this machine's."""
        return HOST[self.case]

    def is_familiar(self, kernel: Kernel) -> bool:
        return design_of(self.card, kernel) in self.measured

    def kernel_s(self, kernel: Kernel) -> float:
        spread = next((v for part, v in _BY_KIND.items() if part in kernel.kind), USUAL)
        spread = LINKS if kernel.kind in TRANSFERS else spread
        # A card is more often held back by something than it is helped, and a new design more so.
        slower, faster = SKEW * spread, spread
        if not self.is_familiar(kernel):
            slower *= UNFAMILIAR if kernel.flops else UNFAMILIAR**0.5
        factor = {"likely": 1.0, "slow": slower, "fast": 1 / faster}[self.case]
        return factor * kernel_s(kernel, self.card, self.fitted)


def design_of(card: Hardware, kernel: Kernel) -> tuple[float, bool]:
    return card.capability, bool(kernel.flops) and uses_tensor_cores(card, kernel.precision)
