"""What a stand-in can't know, in words for the user."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from forerun.cards.catalogue import Card
from forerun.domain.notices import Code
from forerun.domain.units import format_bytes
from forerun.estimators.card.logs import Note
from forerun.estimators.card.memory import Verdict
from forerun.estimators.leap.phases import where
from forerun.estimators.probing.confidence import Doubt, doubt

NOTABLE_SHARE = 0.25  # of the job's time
MOST_NAMED = 3
# For each of the stand-in's notes: its warning, and how much further the range reaches each way.
NOTES: dict[str, tuple[Code, str, float, float]] = {
    "no_stand_in": (
        Code.NO_STAND_IN,
        "There is no stand-in for {}, so its time and memory are guesses.",
        1.0,
        2.0,
    ),
    "untimed": (
        Code.NO_STAND_IN,
        "The arithmetic of {} is not modelled, only its memory traffic. It may take far longer.",
        1.0,
        2.0,
    ),
    "extension": (
        Code.NO_STAND_IN,
        "The job imports {}, whose own CUDA code the stand-in can't see. Whatever that does on "
        "the card is missing.",
        1.5,
        2.0,
    ),
    "value_shape": (
        Code.VALUE_SHAPE,
        "The size of the result of {} hangs on values that the stand-in does not have. It kept "
        "every row of a large mask, and guessed a small one.",
        1.5,
        1.1,
    ),
    "value_branch": (
        Code.VALUE_BRANCH,
        "The job decides by values that the stand-in made up, {}. It saw a slowly falling loss, "
        "and text that goes on to its limit.",
        1.0,
        1.0,
    ),
    "generates": (
        Code.VALUE_BRANCH,
        "The text from {} may end before its limit of tokens. The forecast is for the limit.",
        3.0,
        1.0,
    ),
    "compiled": (
        Code.NOT_COMPILED,
        "torch.compile, {}, was passed over. The real job may be twice as fast and need less "
        "memory, after some minutes of compiling that are in the range alone.",
        2.0,
        1.0,
    ),
    "torch_version": (
        Code.UNKNOWN_VERSION,
        "The stand-in is tested with PyTorch 2.5 to 2.14, and the job has {}.",
        1.0,
        1.0,
    ),
}


def noted_doubts(notes: Sequence[Note], cwd: Path) -> list[Doubt]:
    found = []
    for key, (code, text, _, _) in NOTES.items():
        named = dict.fromkeys(_named(note, cwd) for note in notes if note.code == key)
        if named:
            more = f" and {len(named) - MOST_NAMED} more" * (len(named) > MOST_NAMED)
            found.append(doubt(code, text.format(", ".join([*named][:MOST_NAMED]) + more)))
    return found


def _named(note: Note, cwd: Path) -> str:
    if note.code in ("extension", "torch_version") or not note.place.file:
        return note.detail
    return f"{note.detail[:80]} at {where(note.place, cwd)}".strip()


def fit_doubts(card: Card, verdict: Verdict, cwd: Path) -> list[Doubt]:
    need, has = format_bytes(verdict.need.value or 0), format_bytes(card.hardware.memory_bytes)
    if verdict.fit == "no":
        at = f" at {where(verdict.fails_at, cwd)}" if verdict.fails_at else ""
        held = verdict.detail.held_bytes or {}
        remedy = "a smaller batch, autocast or checkpointing"
        if 2 * held.get("activations", 0) < sum(held.values()):
            remedy = "half precision, LoRA or FSDP"
        message = (
            f"The job needs {need} of GPU memory, and {card.id} has {has}. It would run out{at}. "
            f"Try {remedy}, or a larger card."
        )
        return [doubt(Code.EXCEEDS_VRAM, message)]
    message = f"The job needs {need} of the {has} on {card.id}. That is too near to be sure."
    return [doubt(Code.TIGHT_VRAM, message)] * (verdict.fit == "tight")


def pace_doubts(card: Card, shares: Mapping[str, float], cards: int, workers: int) -> list[Doubt]:
    """`shares` are of the job's time."""
    found = []
    if shares["loading_s"] > NOTABLE_SHARE:
        loader = f"{workers} worker{'s' * (workers > 1)}" if workers else "no workers"
        message = (
            f"The data loader, with {loader}, sets the pace: the card waits for it "
            f"{shares['loading_s']:.0%} of the time. More workers would help, and a faster card "
            "hardly. The loader was timed on this machine."
        )
        found.append(doubt(Code.LOADER_BOUND, message))
    if shares["launching_s"] > NOTABLE_SHARE:
        message = (
            f"The kernels are small, so for {shares['launching_s']:.0%} of the time the card waits "
            "for the host to launch them. Hosts differ threefold in that. A larger batch helps."
        )
        found.append(
            doubt(Code.LAUNCH_BOUND, message, "low" if shares["launching_s"] > 0.5 else "medium")
        )
    if shares["unfamiliar_s"] > NOTABLE_SHARE:
        message = (
            f"No card of the design of {card.id} was measured at this precision, so the range is "
            "wide. One `forerun run` on it corrects later forecasts."
        )
        found.append(doubt(Code.UNFAMILIAR_CARD, message))
    if cards > 1:
        message = (
            f"The traffic between {cards} cards follows from a nominal {card.peer_gb_s:g} GB/s, "
            "and has not been checked against any measurement."
        )
        found.append(doubt(Code.SEVERAL_CARDS, message))
    return found
