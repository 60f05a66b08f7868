"""What is asked: a job, the allocation in question, and what a probe may do."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from forerun.domain.notices import Confidence

SandboxChoice = Literal["auto", "namespaces", "landlock", "ptrace", "none"]

_DESCRIPTOR = re.compile(r"/(dev|proc/self)/fd/([3-9]|[0-9]{2,})")
PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """What the job demands, and what it must keep to. A forecast is held against these."""

    cuda: bool = False
    max_memory_bytes: int | None = None
    deadline_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A command, as the user would start it. `{NAME}` in it stands for the knob of that name."""

    command: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]
    knobs: Mapping[str, int | float] = field(default_factory=dict)  # their full values
    dataset: Path | None = None
    stdin: Path | None = None  # the file that its standard input comes from
    constraints: Constraints = Constraints()

    @property
    def piped_argument(self) -> str | None:
        """A word that names a pipe, as `<(...)` does. What comes through it can't be known."""
        for word in self.command[1:]:
            path = word.rpartition("=")[2]
            with suppress(OSError, ValueError):
                if _DESCRIPTOR.fullmatch(path):
                    return path
                if not path.startswith(("/dev/", "/proc/")) and (self.cwd / path).is_fifo():
                    return path
        return None

    def at(self, values: Mapping[str, int | float]) -> Self:
        """The job with its knobs filled in. Other braces, such as awk's, are the job's own."""

        def fill(found: re.Match[str]) -> str:
            return str(values[found[1]]) if found[1] in self.knobs else found[0]

        return replace(self, command=tuple(PLACEHOLDER.sub(fill, w) for w in self.command))


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The allocation that the user asked about. None means no limit was asked for."""

    cpus: float | None = None
    memory_bytes: int | None = None
    gpus: int | None = None


@dataclass(frozen=True, kw_only=True)
class LlmServer:
    """An OpenAI-compatible server that the user has named."""

    url: str
    model: str | None = None
    key: str | None = field(default=None, repr=False)
    timeout_s: float = 60.0
    embedding_model: str | None = None
    embedding_url: str | None = None
    routes: bool = False  # it may ask for a probe in place of a scaled answer


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What may be done to get an answer."""

    budget_s: float = 60.0
    sandbox: SandboxChoice = "auto"
    network: bool = False
    leap_with_network: bool = False  # A leaping job would upload wrong results.
    total_budget_s: float = 600.0  # for the whole request, with its retries and checks
    reprofiles: int = 3
    min_confidence: Confidence = "low"
    background: bool = False
    history: bool = True
    history_limit: int = 20_000  # probes and answers; real runs are not counted
    llm: LlmServer | None = None
    most_memory_bytes: int | None = None  # for a probe, whatever it asks
