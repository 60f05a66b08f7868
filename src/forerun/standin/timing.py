"""How long a card takes over a kernel, and how its queue overlaps with the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

QUEUE_KERNELS = 1024  # the host waits once it is this far ahead
LINK_SHARE = 0.7  # of a link's nominal rate
TRANSFERS = ("transfer", "collective", "overlapped")


class Hardware(NamedTuple):
    """A card's nominal figures: dense rates, with fp32 accumulation."""

    name: str
    capability: float
    memory_bytes: int
    bandwidth_gb_s: float
    fp32_tflops: float
    tf32_tflops: float  # each of these two is the fp32 rate where the card has no faster unit
    fp16_tflops: float
    sms: int
    l2_mib: float
    watts: float
    process_nm: float
    host_gb_s: float  # one way, to the host
    peer_gb_s: float  # and to another card

    @property
    def shares_fp32_lanes(self) -> bool:
        """Graphics designs since Ampere count lanes that also do the integer work."""
        return self.capability > 8.0 and int(self.capability) not in (9, 10)


class Kernel(NamedTuple):
    kind: str
    flops: float
    bytes: float
    precision: str = "fp32"  # or "tf32", "fp16", "bf16", "fp64"
    launches: int = 1


# Fitted by `python -m benchmarks.gpu DATA fit`. `KIND.compute` and `KIND.memory` are shares of
# the card's nominal rate and bandwidth.
FITTED: dict[str, float] = {
    "matmul.compute": 0.901,
    "matmul.memory": 0.553,
    "convolution.compute": 0.991,
    "convolution.memory": 1.0,
    "convolution_backward.compute": 0.731,
    "convolution_backward.memory": 0.301,
    "grouped.compute": 0.756,
    "grouped.memory": 0.915,
    "grouped_backward.compute": 0.218,
    "grouped_backward.memory": 0.695,
    "depthwise.compute": 0.278,
    "depthwise.memory": 0.788,
    "depthwise_backward.compute": 0.14,
    "depthwise_backward.memory": 0.708,
    "planar_depthwise.compute": 0.121,
    "planar_depthwise.memory": 0.852,
    "planar_depthwise_backward.compute": 0.0538,
    "planar_depthwise_backward.memory": 0.733,
    "attention.compute": 0.644,
    "attention.memory": 0.795,
    "recurrent.compute": 0.75,
    "recurrent.memory": 0.8,
    "layout.memory": 0.911,
    "elementwise.memory": 1.0,
    "strided.memory": 1.0,
    "batch_norm.memory": 0.84,
    "norm.memory": 1.0,
    "softmax.memory": 0.3,
    "reduction.memory": 0.445,
    "pooling.memory": 0.426,
    "indexing.memory": 0.773,
    "shared_lanes": 0.443,
    "tensor_cores": 1.0,
    "power_exponent": 1.0,
    "tensor_power_exponent": 0.699,
    "cache_speedup": 1.54,
    "overlap_exponent": 2.62,
    "kernel_s": 3e-06,
    "launch_s": 1.2e-05,
}
# The watts that one fp32 TFLOPS takes at full speed, for each nanometre of the process.
WATTS_PER_TFLOPS_NM = 1.2
TENSOR_WATTS_SHARE = 0.25


def peak_flops_s(card: Hardware, precision: str, fitted: Mapping[str, float]) -> float:
    """The rate of a perfect matrix product. A card with a low power limit can't hold its clock."""
    tflops = {
        "tf32": card.tf32_tflops,
        "fp16": card.fp16_tflops,
        "bf16": card.fp16_tflops if card.capability >= 8 else card.fp32_tflops,
    }.get(precision, card.fp32_tflops)
    wanted_watts = WATTS_PER_TFLOPS_NM * card.process_nm * tflops
    if uses_tensor_cores(card, precision):
        wanted_watts *= TENSOR_WATTS_SHARE * (2 if precision == "tf32" else 1)
        share, exponent = fitted["tensor_cores"], fitted["tensor_power_exponent"]
    else:
        share = fitted["shared_lanes"] if card.shares_fp32_lanes else 1.0
        wanted_watts, exponent = wanted_watts * share, fitted["power_exponent"]
    if precision == "fp64":
        share /= 2 if card.capability in (6.0, 7.0, 8.0, 9.0, 10.0) else 32
    return float(1e12 * tflops * share * min(card.watts / wanted_watts, 1.0) ** exponent)


def uses_tensor_cores(card: Hardware, precision: str) -> bool:
    return card.capability >= {"fp16": 7.0, "bf16": 8.0, "tf32": 8.0}.get(precision, 99)


def kernel_s(kernel: Kernel, card: Hardware, fitted: Mapping[str, float] = FITTED) -> float:
    """The fit passes arrays for the kernel's numbers, so nothing here branches on them."""
    kind = kernel.kind
    fixed_s = kernel.launches * fitted["kernel_s"]
    if kind in TRANSFERS:
        link_gb_s = card.host_gb_s if kind == "transfer" else card.peer_gb_s
        return fixed_s + kernel.bytes / (LINK_SHARE * 1e9 * link_gb_s)
    if kind == "layout" and not uses_tensor_cores(card, kernel.precision):
        return 0.0
    cached = 1 / (1 + (kernel.bytes / kernel.launches / (card.l2_mib * 2**20)) ** 2)
    bytes_s = 1e9 * card.bandwidth_gb_s * fitted[kind + ".memory"]
    memory_s = kernel.bytes / bytes_s * (1 - cached + cached / fitted["cache_speedup"])
    if kind + ".compute" not in fitted:
        return fixed_s + memory_s
    flops_s = peak_flops_s(card, kernel.precision, fitted) * fitted[kind + ".compute"]
    power = fitted["overlap_exponent"]
    busy_s: float = (memory_s**power + (kernel.flops / flops_s) ** power) ** (1 / power)
    return fixed_s + busy_s


class Burst(NamedTuple):
    """A stretch of the job, up to a wait for the card or a pause on the host."""

    lead_s: float  # the host's own work, before it launches anything
    launches: int
    card_s: float
    waits: bool = False  # it ends by waiting for the card
    joins: bool = False  # the card ends it by waiting for the traffic to other cards
    batch_s: float = 0.0  # it ends by taking a batch from workers that make one this often
    overlapped_s: float = 0.0  # traffic between cards, which runs beside the kernels


class Timeline:
    """The clocks of the host and of the card, which works through a queue behind it."""

    def __init__(self, launch_s: float = FITTED["launch_s"]) -> None:
        self.launch_s = launch_s
        self.host_s = self.card_s = 0.0
        self.busy_s = 0.0  # the card at work
        self.launching_s = 0.0  # the card idle while kernels were launched
        self.starved_s = 0.0  # and while the host waited for workers
        self.exchanging_s = 0.0  # and while gradients were exchanged
        self._batch_at_s = self._link_s = 0.0
        self._launches = 0

    @property
    def now_s(self) -> float:
        """When all that has been asked for will be done."""
        return max(self.host_s, self.card_s)

    def add(self, burst: Burst) -> None:
        self.host_s += burst.lead_s
        if burst.launches:
            start_s = max(self.card_s, self.host_s)
            if burst.overlapped_s:
                self._link_s = max(self._link_s, start_s) + burst.overlapped_s
            self.host_s += burst.launches * self.launch_s
            self.card_s = max(start_s + burst.card_s, self.host_s)
            self.busy_s += burst.card_s
            self.launching_s += self.card_s - start_s - burst.card_s
            self._launches += burst.launches
            queue_s = QUEUE_KERNELS * self.busy_s / self._launches
            self.host_s = max(self.host_s, self.card_s - queue_s)
        if burst.joins:
            self.exchanging_s += max(self._link_s - self.card_s, 0.0)
            self.card_s = max(self.card_s, self._link_s)
        if burst.waits:
            self.host_s = self.card_s = max(self.now_s, self._link_s)
        if burst.batch_s:
            ready_s = self._batch_at_s + burst.batch_s
            self.starved_s += max(ready_s - self.now_s, 0.0)
            self.host_s = self._batch_at_s = max(self.host_s, ready_s)


def burst_of(
    counts: Mapping[int, int], kernels: Sequence[Kernel], times_s: Sequence[float]
) -> Burst:
    """The card's part of a burst that ran each kernel, by its index, so many times."""
    launches, card_s, overlapped_s = 0, 0.0, 0.0
    for index, count in counts.items():
        kernel = kernels[index]
        launches += count * kernel.launches * (kernel.kind != "layout")
        if kernel.kind == "overlapped":
            overlapped_s += count * times_s[index]
        else:
            card_s += count * times_s[index]
    return Burst(0.0, launches, card_s, overlapped_s=overlapped_s)
