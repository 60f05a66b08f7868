"""What lowers confidence in a leap probe's answer, in words for the user."""

from pathlib import Path

from forerun.domain.notices import Code
from forerun.domain.units import format_duration
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.phases import where
from forerun.estimators.probing.confidence import (
    Doubt,
    ceiling_doubts,
    doubt,
    measured_doubts,
)
from forerun.estimators.probing.failures import last_words

_NOTES: dict[str, str] = {
    Code.SHORT_CONTAINER: (
        "The loop at {} builds data that could not be filled in, so later steps saw too little. "
        "Raise --budget enough for that loop to finish."
    ),
    Code.SHORT_FILE: (
        "The loop at {} writes files that the job reads back, and the probe wrote only part of "
        "them. Raise --budget enough for that loop to finish."
    ),
    Code.SHORT_RESULT: (
        "A later loop seems to go over what the loop at {} makes, and saw only the part that the "
        "probe ran. Raise --budget enough for that loop to finish."
    ),
    Code.COUNTER_NOT_MOVED: (
        "The counter that ends the loop at {} could not be moved. "
        "Raise --budget enough for that loop to finish."
    ),
    Code.UNLIKE_ITEMS: (
        "The loop at {} goes over a short list, and some items were skipped. "
        "If they differ in cost, the forecast is off; a larger --budget runs more of them."
    ),
    Code.LARGEST_NOT_RUN: (
        "The largest item of the loop at {} would take most of the budget, so its time was worked "
        "out from the smaller ones. Memory may peak higher on it. Raise --budget to run it."
    ),
    Code.LEARNING_AGENT: (
        "The loop at {} seems to train an agent. Its episodes get longer or shorter as it learns, "
        "which a probe can't foresee. Measure a whole run with `forerun run`."
    ),
    Code.BEYOND_FILE_CACHE: (
        "The loop at {} reads more than this machine's memory holds. The few files that the probe "
        "read may have been in the cache, so the real job may wait longer for the disk."
    ),
    Code.UNPLACED_BRANCH: (
        "The loop at {} has a periodic branch whose turn could not be worked out, "
        "so its cost may be missing."
    ),
    Code.UNSEEN_BRANCH: (
        "The branch at {} goes by chance, by the data, or by the iteration's number in a way that "
        "could not be worked out, and the probe hardly saw its work. Whatever that costs may be "
        "missing. A test such as `step % n == 0`, written in the `if` itself, can be followed."
    ),
    Code.PARALLEL_WORK: (
        "Other threads or processes were at work beside the loop at {}. Their work was not "
        "skipped with it, so it may be counted twice or not at all."
    ),
    Code.LIBRARY_LOOP: (
        "The loop at {} is in a library that forerun has no guide to, and was skipped like one of "
        "yours. Work that depends on what it builds may be too short."
    ),
    Code.UNKNOWN_VERSION: (
        "This version of {} is not built as forerun expects, so its loops were not skipped by "
        "their guide. Please report the version."
    ),
    Code.UNLIKE_TRIALS: (
        "The trials of the study at {} differ widely in cost. Its sampler may come to favour "
        "cheap or dear ones, which the probe can't foresee."
    ),
    Code.PRUNED_TRIALS: (
        "The study at {} prunes its trials, and will prune more as it learns. It may take far "
        "less than the forecast; a larger --budget sees more of that."
    ),
    Code.SHORT_HISTORY: (
        "The history of the study at {} was too slow to fill in, so its sampler and storage may "
        "slow down more than the probe saw."
    ),
    Code.CONVERGES: (
        "The loop at {} runs until a residual is small enough. Its end was worked out from the "
        "residual's trend, and comes later if that flattens."
    ),
    Code.CHEAPER_ROUNDS: (
        "The rounds of the booster at {} were still getting cheaper, and the forecast carries that "
        "on. A larger --budget sees more of them."
    ),
    Code.SOLVER_STEPS: (
        "The solver at {} took steps of a steady length, and the forecast is for such steps to the "
        "end. If the system grows stiffer or settles later, the real time differs."
    ),
    Code.POOL_CONSUMER: (
        "The loop over the results of the pool at {} does much work itself. The forecast adds "
        "that to the pool's time; with a core to spare, the job takes only the longer of the two."
    ),
    Code.ASSERTION_WAIVED: (
        "The assertion at {} failed on the probe's partial results, and was passed over."
    ),
    Code.CUDA_MISSING: (
        "The job looks for a GPU at {} and found none. These figures are for its CPU fallback, "
        "and say nothing about a run on a GPU. For that, name a card, as in --on l40s."
    ),
    Code.GUEST_FAULT: (
        "forerun could not follow the loop at {}, and let it run as it is. Please report this: "
        "{error}"
    ),
}


def doubts_of(attempt: Attempt, cwd: Path, budget_s: float) -> list[Doubt]:
    found = _stopped(attempt, cwd, budget_s)
    for code, place in dict(reversed(attempt.trace.notes)).items():
        if code in _NOTES:
            at, error = where(place, cwd).removesuffix(":0"), attempt.trace.faults.get(place)
            found.append(doubt(Code(code), _NOTES[code].format(at, error=error)))
    for command in attempt.unentered[:1]:
        message = (
            f"The probe could not enter `{command}`, so nothing in it was skipped. It needs "
            "Python 3.9 or newer, started without -I, -E or -S and with its environment kept."
        )
        found.append(doubt(Code.PYTHON_NOT_ENTERED, message))
    return found + measured_doubts(attempt.outcome)


def _stopped(attempt: Attempt, cwd: Path, budget_s: float) -> list[Doubt]:
    outcome = attempt.outcome
    if attempt.finished:
        return []
    if found := ceiling_doubts(outcome):
        return found
    if attempt.interrupted:
        message = "The probe was interrupted. These figures leave out whatever it had not reached."
        return [doubt(Code.INTERRUPTED, message)]
    if outcome.stopped == "timeout" or attempt.cut:
        spent = "its part of the budget" if attempt.cut else "the budget"
        message = (
            f"The job had not finished when {spent} of {format_duration(budget_s)} ran out. "
            f"{_why_unfinished(attempt, cwd)} Later phases were not seen. "
            "Raise --budget, name the job's size with --knob or --dataset so that smaller runs "
            "can be tried, or measure a whole run with `forerun run`."
        )
        return [doubt(Code.BUDGET_SPENT, message)]
    if not attempt.trace.leapt():
        return []
    what = "hung" if attempt.hung else f"failed with `{last_words(outcome.output, 1)}`"
    message = (
        f"After iterations were skipped the job {what}, and there was no time to run them all. "
        "The real job may be sound, or may fail there too. Raise --budget to find out."
    )
    return [doubt(Code.FAILED_AFTER_LEAP, message)]


def _why_unfinished(attempt: Attempt, cwd: Path) -> str:
    if attempt.asleep and not any(attempt.trace.loops()):
        return "It was asleep. If that is a wait for the network, allow it with --network."
    if not attempt.trace.roots and not attempt.cut:
        return "It kept no steady pace in an input file, and printed no counter with a total."
    if not attempt.orders.leap:
        return "With --network nothing is skipped, unless --leap-with-network allows it."
    running = sorted((x for x in attempt.trace.loops() if not x.finished), key=lambda x: x.from_s)
    if not running:
        return "Its time went outside any finished iteration of a loop in your own Python code."
    endless = [x for x in running if x.bound is None and len(x.strides) > 1 and not x.jumps]
    loop = endless[0] if endless else running[-1]
    place = where(loop.place, cwd)
    if loop.place in attempt.orders.held:
        return f"The loop at {place} has to run whole."
    if ("pool_backlog", loop.place) in attempt.trace.notes:
        return f"The loop at {place} waits for a pool of workers, which can't be skipped ahead."
    if endless:
        return f"The loop at {place} has no end that can be known in advance."
    if any(jump.optional for jump in loop.jumps):
        return f"Most of it went to waiting for the loop at {place} to stop early."
    return f"The iterations of the loop at {place} are too slow to be timed in that."
