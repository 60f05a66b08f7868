"""Whether a forecast is fit to plan by, and the memory that follows from it."""

from forerun.domain.errors import ForerunError, NoFit
from forerun.domain.forecast import Forecast, codes, has_trait
from forerun.domain.notices import Code, Notice, Trait
from forerun.domain.units import MIB, format_bytes
from forerun.planning.goal import CandidateMachine, Goal
from forerun.schedulers import sizing

_GUESSED = ("zero-shot", "rag", "knn")


def require_evidence(forecast: Forecast, goal: Goal) -> None:
    if has_trait(forecast, Trait.NO_GPU) and goal.gpus != 0:
        raise ForerunError(
            "gpu_missing",
            f"The job wants a GPU, and nothing shows it on one of {forecast.machine}'s. Probe it "
            "where it will run, as with --via 'srun --gres=gpu:1' or --via 'ssh board'. To plan "
            "for a card that is not at hand, name it, as in --on l40s; for the CPU alone, add "
            "--gpus 0.",
        )
    if forecast.method in _GUESSED:
        raise ForerunError("lower_bound", "No limit is set by a guess. The job must be probed.")


def memory_for(forecast: Forecast, goal: Goal, site: CandidateMachine) -> tuple[int, list[Notice]]:
    need = sizing.memory_of(forecast)
    least_bytes = (need.value or need.low) if need else 0
    rooms = {
        f"on {site.name}": site.memory_bytes,
        "of --memory": goal.memory_bytes,
        "that the workload allows": goal.most_memory_bytes,
    }
    where, room_bytes = min(((k, v) for k, v in rooms.items() if v), key=lambda room: room[1])
    if least_bytes > room_bytes or (need and need.value is None and need.low == room_bytes):
        amount = f"{'' if need and need.value else 'more than '}{format_bytes(least_bytes)}"
        raise NoFit(
            f"It needs {amount} of memory, and there are {format_bytes(room_bytes)} {where}."
        )
    if (goal.memory_bytes or 0) > site.memory_bytes:
        raise NoFit(f"--memory is more than the {format_bytes(room_bytes)} {where}.")
    if not need or need.high is None:
        known = f"is only known to be above {format_bytes(least_bytes)}" if need else "is unknown"
        if not goal.memory_bytes:
            twice = sizing.whole_mib(2 * least_bytes) if need else 4096
            raise ForerunError(
                "lower_bound",
                f"The job's memory {known}, so no limit follows. {why(forecast)}"
                f"Or choose one yourself, such as --memory {twice}M.",
            )
        return goal.memory_bytes, [Notice(Code.OWN_LIMIT, f"The job's memory {known}.")]
    safe_bytes = sizing.memory_limit_bytes(need.high, goal.scheduler)
    if safe_bytes <= room_bytes:
        return goal.memory_bytes or safe_bytes, []
    message = (
        f"A safe limit is {format_bytes(safe_bytes)}, and there are {format_bytes(room_bytes)} "
        f"{where}. The job should need {format_bytes(least_bytes)}, but may be killed."
    )
    if room_bytes != goal.memory_bytes:
        raise NoFit(f"{message} To try even so, add --memory {int(room_bytes // MIB)}M.")
    return int(room_bytes), [Notice(Code.OWN_LIMIT, message)]


def require_vram(forecast: Forecast) -> None:
    """Growth that a probe extrapolates may outgrow the cards that it ran on."""
    cards = [gpu.capacity_bytes for gpu in forecast.gpus if gpu.vram_bytes and gpu.capacity_bytes]
    vram = forecast.vram_bytes
    if vram and cards and (need_bytes := vram.value or vram.low) > sum(cards):
        raise NoFit(
            f"It needs {format_bytes(need_bytes)} of GPU memory, and its cards on "
            f"{forecast.machine} have {format_bytes(sum(cards))}."
        )
    for notice in forecast.warnings:
        if notice.code == Code.EXCEEDS_MEMORY and Code.CARRIED in codes(forecast):
            raise NoFit(notice.message)


def why(forecast: Forecast) -> str:
    return "".join(f"{notice.message} " for notice in forecast.warnings[:3])
