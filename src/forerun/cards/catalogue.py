"""Find, add and remove cards. The user's file holds only what differs from the shipped one."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from forerun.config import home
from forerun.domain.errors import BadFile, UsageError
from forerun.domain.text_files import read_text
from forerun.domain.units import MIB
from forerun.history.whole_files import write_whole
from forerun.standin.timing import Hardware

OWN_FILE = "cards.json"
OWN_PRICE = "your own"
_ID = re.compile(r"[a-z0-9][a-z0-9._-]{0,39}")
Figure = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Changes = dict[str, str | float | None]


@dataclass(frozen=True, kw_only=True)
class Card:
    id: str
    name: str  # as the driver gives it
    capability: Annotated[float, msgspec.Meta(ge=3, le=99)]
    memory_gib: Annotated[float, msgspec.Meta(ge=1, le=1e4)]  # what CUDA offers a program
    bandwidth_gb_s: Figure
    fp32_tflops: Figure
    tf32_tflops: Figure | None = None  # None where there is no faster unit
    fp16_tflops: Figure | None = None
    sms: int
    l2_mib: Figure
    watts: Figure
    process_nm: Figure
    host_gb_s: Figure
    peer_gb_s: Figure
    scheduler_name: str
    price: Annotated[float, msgspec.Meta(ge=0, le=1e15)] | None = None  # for one card and hour
    price_source: str | None = None

    @property
    def hardware(self) -> Hardware:
        return Hardware(
            *(self.name, self.capability, int(self.memory_gib * 2**30), self.bandwidth_gb_s),
            self.fp32_tflops,
            self.tf32_tflops or self.fp32_tflops,
            self.fp16_tflops or self.fp32_tflops,
            self.sms,
            *(self.l2_mib, self.watts, self.process_nm, self.host_gb_s, self.peer_gb_s),
        )

    def type_for(self, system: str) -> str | None:
        """Kubernetes and Ray both name a card after its driver's name. Others are the site's."""
        if system == "kubernetes":
            return self.name.replace(" ", "-")
        if system == "ray":
            found = re.match(r"\w+\s+([A-Z0-9]+)", self.name)
            return found[1] if found else None
        return self.scheduler_name


class _OwnFile(msgspec.Struct):
    schema: Literal[1]
    cards: dict[str, Changes]


def every() -> dict[str, Card]:
    return _cards(_own())


def find(name: str) -> Card | None:
    return every().get(name.strip().lower())


def ids_like(name: str) -> list[str]:
    """The cards that a model's number, such as `A100` or `RTX 4090`, may mean."""
    wanted = re.sub(r"nvidia|geforce|tesla|gb|[^a-z0-9]", "", name.lower())
    if len(wanted) < 2 or wanted.isalpha():
        return []
    return [card for card in every() if wanted in card.replace("-", "")]


def add(name: str, like: str | None, changes: Mapping[str, str | float | None]) -> Card:
    """A new card starts from the one that it is `like`. A known one keeps what is not given."""
    name, own, known = name.strip().lower(), _own(), every()
    if not _ID.fullmatch(name):
        raise UsageError(f"A card's id is a short word such as a10g or site-a100, not {name!r}.")
    given: Changes = {key: value for key, value in changes.items() if value is not None}
    if "price" in given:
        given["price_source"] = OWN_PRICE
    if like is not None:
        if not (model := known.get(like.strip().lower())):
            raise UsageError(f"No card is called {like!r}. `forerun machine list` shows them.")
        own[name] = msgspec.to_builtins(model) | {"price": None, "price_source": None}
        own[name] |= {"name": name, "scheduler_name": name}
    elif name not in known:
        raise UsageError(f"{name} is a new card. Name the known one nearest in design with --like.")
    own[name] = own.get(name, {}) | given
    try:
        card = _cards(own)[name]
    except BadFile as error:
        raise UsageError(f"That is no card's figure: {error.__cause__}.") from None
    _save(own)
    return card


def remove(name: str) -> bool:
    """A shipped card goes back to its shipped figures. False if the user had not changed it."""
    own = _own()
    if own.pop(name.strip().lower(), None) is None:
        return False
    _save(own)
    return True


def _cards(own: Mapping[str, Changes]) -> dict[str, Card]:
    with Path(__file__).with_name("cards.csv").open(encoding="utf-8") as file:
        rows = {row["id"]: {k: v for k, v in row.items() if v} for row in csv.DictReader(file)}
    try:
        return {
            name: msgspec.convert(
                {**rows.get(name, {}), **own.get(name, {}), "id": name}, Card, strict=False
            )
            for name in {**rows, **own}
        }
    except msgspec.ValidationError as error:
        raise _damaged(error) from error


def _own() -> dict[str, Changes]:
    path = home() / OWN_FILE
    if not path.is_file():
        return {}
    try:
        return msgspec.json.decode(read_text(path, MIB), type=_OwnFile).cards
    except msgspec.DecodeError as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> BadFile:
    return BadFile(f"{home() / OWN_FILE} is not a file of cards ({error}). Mend or remove it.")


def _save(own: dict[str, Changes]) -> None:
    home().mkdir(parents=True, exist_ok=True, mode=0o700)
    with write_whole(home() / OWN_FILE) as file:
        file.write(msgspec.json.format(msgspec.json.encode(_OwnFile(1, own))))
