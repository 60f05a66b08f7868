"""What a caller over the network may ask."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast, get_args

import msgspec
from msgspec import Meta, Struct, defstruct, field

from forerun.domain.errors import ForerunError, UsageError
from forerun.requests.options import SETTINGS, SPECS, Amount, public_name

Skill = Literal["predict", "plan", "report"]
Figure = Annotated[float, Meta(ge=0, le=1e9)]
Size = Annotated[int, Meta(ge=0, le=2**60)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
MOST_DEPTH = 8
WORKLOAD_KEYS = ("command", "script", "args", "cwd", "dataset", "knobs", "constraints")
_OPERATOR_ONLY = {"env", "via", "policy", *SETTINGS} - {"budget"}


class JobFields(Struct, kw_only=True, forbid_unknown_fields=True):
    """The keys of a workload file."""

    command: list[Amount] | None = None
    script: str | None = None
    args: list[Amount] | None = None
    cwd: str | None = None
    dataset: str | None = None
    knobs: dict[str, Amount] | None = None
    constraints: dict[str, Amount | bool | None] | None = None


def _with_options(name: str, command: str, *more: tuple[Any, ...]) -> type[JobFields]:
    """A job with those options of the command that callers may give."""
    fields = [
        (
            key,
            (Name if key == "name" else spec.served) | None,
            field(default=None, name=public_name(key)),
        )
        for key, spec in SPECS.items()
        if spec.served and command in spec.commands and (key != "deadline" or command == "plan")
    ]
    kind: Any = defstruct(name, [*fields, *more], bases=(JobFields,), kw_only=True, module=__name__)
    return cast(type[JobFields], kind)


class Measured(Struct, kw_only=True):
    """What `forerun run --json-file` writes will do."""

    wall_s: Annotated[float, Meta(gt=0, le=1e9)]
    cpu_cores: Figure
    ram_bytes: Size
    exit_code: Annotated[int, Meta(ge=0, le=255)] = 0
    out_of_memory: bool = False
    peak_cpu_cores: Figure | None = None
    shared_memory_bytes: Size = 0
    gpu_fraction: Annotated[float, Meta(ge=0, le=1)] | None = None
    vram_bytes: Size | None = None
    unified_bytes: Size | None = None


KINDS: dict[Skill, type[JobFields]] = {
    "predict": _with_options("PredictRequest", "predict"),
    "plan": _with_options("PlanRequest", "plan"),
    # `machine` is where the job ran, by default the server.
    "report": _with_options(
        "RunReport", "run", ("measurement", Measured), ("machine", Name | None, None)
    ),
}


@dataclass(frozen=True)
class EncodedRequest:
    """A checked request. `text` is its JSON, spelt the same way whenever it is the same."""

    skill: Skill
    text: str

    @property
    def fields(self) -> Any:
        return msgspec.json.decode(self.text, type=KINDS[self.skill])


def encoded_request(given: object, skill: object = None) -> EncodedRequest:
    """The workload's keys stand beside the options, or under `workload`."""
    if not isinstance(plain := _whole(given, MOST_DEPTH), dict):
        raise UsageError('Send a JSON object, such as {"command": ["python", "train.py"]}.')
    if isinstance(workload := plain.get("workload"), dict):
        plain = workload | {key: value for key, value in plain.items() if key != "workload"}
    named = plain.pop("skill", None)
    if (skill := skill or named or "predict") not in get_args(Skill):
        raise UsageError(f"The skills are {', '.join(KINDS)}, not {skill!r}.")
    if forbidden := sorted(_OPERATOR_ONLY & plain.keys()):
        raise ForerunError("forbidden", f"Only the server's operator may set {forbidden[0]}.")
    chosen = next(known for known in KINDS if known == skill)
    try:
        return EncodedRequest(
            chosen, msgspec.json.encode(msgspec.convert(plain, KINDS[chosen])).decode()
        )
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise UsageError(f"{error}.") from None


def parsed(body: bytes | str) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The request is not valid JSON: {error}.") from None


def _whole(value: object, depth: int) -> object:
    """A2A's data parts turn 30 into 30.0, which a job's own parser would refuse."""
    if not depth:
        raise UsageError(f"The request is nested over {MOST_DEPTH} deep.")
    if isinstance(value, Mapping):
        return {key: _whole(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item, depth - 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):  # It would be encoded as null.
        raise UsageError(f"{value} is not a number that JSON allows.")
    return int(value) if isinstance(value, float) and value.is_integer() else value
