"""What every kind of GPU can be asked. An answer that the driver won't give is None."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """One GPU, or one MIG slice."""

    index: int
    name: str
    capacity_bytes: int | None
    unified: bool = False  # it has no memory of its own, and takes the machine's
    uuid: str | None = None


class Device(Protocol):
    """Reads one GPU."""

    @property
    def gpu(self) -> Gpu: ...

    def used_bytes(self) -> int | None:
        """Memory in use by everyone. With unified memory, that of the whole machine."""

    def busy_fraction(self) -> float | None:
        """The share of the last moment in which some kernel ran, whoever's it was."""

    def processes(self) -> dict[int, int | None] | None:
        """Bytes by pid. The pids may belong to another namespace than ours."""

    def close(self) -> None:
        """Let go of the driver."""
