"""Warnings: the table of their codes, and what each code means for the rest of forerun."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Literal, Self

Confidence = Literal["high", "medium", "low"]
Level = Confidence | Literal["bound"]  # "bound": only lower bounds can be given
LEVELS: tuple[Level, ...] = ("bound", "low", "medium", "high")


class Trait(Enum):
    CEILING = auto()  # the sandbox stopped the job, and would stop another method's run too
    FINAL = auto()  # a longer probe can't clear it
    SHORT_OUTPUT = auto()  # running one loop whole would clear it
    ONE_REQUEST = auto()  # it describes one request, and is not recalled with the job
    ONE_MACHINE = auto()  # it is not carried to another machine
    MEMORY_LIMIT = auto()  # it holds only under the memory limit that was asked about
    LASTING = auto()  # it still holds once real runs give the figures
    OUTRANKS_RUNS = auto()  # a probe with it is the answer, even beside real runs
    DISTURBS = auto()  # it casts doubt on a real run's figures
    NO_GPU = auto()  # the job wants a GPU, and the figures are not for one
    PLANNED = auto()  # a plan brings it about on purpose, and does not repeat it


class Code(StrEnum):
    """Each code, the highest confidence that it allows, and its traits."""

    at_best: Level
    traits: tuple[Trait, ...]

    def __new__(cls, text: str, at_best: Level = "high", *traits: Trait) -> Self:
        code = str.__new__(cls, text)
        code._value_, code.at_best, code.traits = text, at_best, traits
        return code

    __repr__ = str.__repr__

    # A probe that did not see the whole job
    BUDGET_SPENT = "budget_spent", "bound"
    INTERRUPTED = "interrupted", "bound"
    OUT_OF_MEMORY = "out_of_memory", "bound", Trait.CEILING, Trait.FINAL, Trait.OUTRANKS_RUNS
    RUNAWAY = "runaway", "bound", Trait.CEILING, Trait.FINAL
    FAILED_AFTER_LEAP = "failed_after_leap", "bound"
    SHORT_CONTAINER = "short_container", "bound", Trait.SHORT_OUTPUT
    SHORT_FILE = "short_file", "bound", Trait.SHORT_OUTPUT
    SHORT_RESULT = "short_result", "bound", Trait.SHORT_OUTPUT
    COUNTER_NOT_MOVED = "counter_not_moved", "bound"
    PARTIAL_PROGRESS = "partial_progress", "bound"
    SLOWING = "slowing", "bound"
    STAGE_FAILED = "stage_failed", "bound"
    UNREADABLE_LOOP = "unreadable_loop", "bound"
    TOO_FEW_STEPS = "too_few_steps", "bound"
    NO_GROWTH_SEEN = "no_growth_seen", "bound"

    # The leap
    PARALLEL_WORK = "parallel_work", "low"
    PRUNED_TRIALS = "pruned_trials", "low"
    UNSEEN_BRANCH = "unseen_branch", "low"
    LEARNING_AGENT = "learning_agent", "low"
    TREND_EXTENDED = "trend_extended", "medium"
    STATE_NOT_CARRIED = "state_not_carried", "medium"
    LARGEST_NOT_RUN = "largest_not_run", "medium"
    BEYOND_FILE_CACHE = "beyond_file_cache", "medium"
    SLOW_START = "slow_start", "medium"
    STOPPED_EARLY = "stopped_early", "high"
    EARLY_EXIT = "early_exit", "medium"
    CACHE_MISSES = "cache_misses", "medium"
    MEMORY_CHURN = "memory_churn", "medium"
    UNEVEN = "uneven", "medium"
    UNLIKE_ITEMS = "unlike_items", "medium"
    UNLIKE_TRIALS = "unlike_trials", "medium"
    SHORT_HISTORY = "short_history", "medium"
    LIBRARY_LOOP = "library_loop", "medium"
    CONVERGES = "converges", "medium"
    CHEAPER_ROUNDS = "cheaper_rounds", "medium"
    SOLVER_STEPS = "solver_steps", "medium"
    POOL_CONSUMER = "pool_consumer", "medium"
    UNPLACED_BRANCH = "unplaced_branch", "medium"
    PARALLEL_LEAPS = "parallel_leaps", "medium"
    GUEST_FAULT = "guest_fault", "medium"
    MEMORY_GROWTH = "memory_growth", "high"
    UNKNOWN_VERSION = "unknown_version", "medium", Trait.FINAL
    ASSERTION_WAIVED = "assertion_waived", "high"
    PYTHON_NOT_ENTERED = "python_not_entered", "medium"

    # The other estimators
    POOR_FIT = "poor_fit", "low"
    UNCERTAIN_LAW = "uncertain_law", "medium"
    FAR_REACH = "far_reach", "medium"
    SAMPLED_TABLES = "sampled_tables", "medium"
    ECVSS = "ecvss", "medium"
    START_ONLY = "start_only", "medium"
    SHORTENED_INPUT = "shortened_input", "medium"
    END_NOT_SEEN = "end_not_seen", "medium"
    FEW_STEPS = "few_steps", "low"
    NO_SMALLER_RUN = "no_smaller_run", "high", Trait.ONE_REQUEST
    LLM_GUESS = "llm_guess", "low"
    KNN = "knn", "low"

    # The job against its allocation
    TOO_FEW_CORES = "too_few_cores", "low", Trait.FINAL, Trait.LASTING
    GPU_UNUSED = (
        "gpu_unused",
        "low",
        Trait.NO_GPU,
        Trait.FINAL,
        Trait.LASTING,
        Trait.OUTRANKS_RUNS,
        Trait.PLANNED,
    )
    CUDA_MISSING = "cuda_missing", "medium", Trait.FINAL, Trait.NO_GPU, Trait.LASTING, Trait.PLANNED
    GPU_UNKNOWN = "gpu_unknown", "low", Trait.NO_GPU
    EXCEEDS_MEMORY = (
        "exceeds_memory",
        "medium",
        Trait.FINAL,
        Trait.OUTRANKS_RUNS,
        Trait.MEMORY_LIMIT,
        Trait.ONE_MACHINE,
    )
    BREAKS_CONSTRAINT = "breaks_constraint", "high", Trait.ONE_MACHINE
    PIPED_INPUT = "piped_input", "low"

    # The stand-in for a card
    STAND_IN = "stand_in", "medium"
    EXCEEDS_VRAM = "exceeds_vram", "medium"
    TIGHT_VRAM = "tight_vram", "medium"
    LOADER_BOUND = "loader_bound", "medium"
    LAUNCH_BOUND = "launch_bound", "medium"
    UNFAMILIAR_CARD = "unfamiliar_card", "medium"
    VALUE_BRANCH = "value_branch", "medium"
    VALUE_SHAPE = "value_shape", "low"
    NO_STAND_IN = "no_stand_in", "low"
    NOT_COMPILED = "not_compiled", "low"
    SEVERAL_CARDS = "several_cards", "low"
    NO_PRICE = "no_price", "high"

    # The history and the engine
    KNOWN_BOUND = "known_bound", "medium"
    IMPOSSIBLE = "impossible", "low"
    CARRIED = "carried", "medium"
    OTHER_QUOTA = "other_quota", "medium"
    OTHER_CORES = "other_cores", "low"
    DRIFT = "drift", "low"
    VARIES = "varies", "medium"
    WIDE_RANGE = "wide_range", "medium"
    UNSEEN_INPUT = "unseen_input", "medium"
    SCALED = "scaled", "medium"
    ESTIMATORS_DISAGREE = "estimators_disagree", "medium"
    SEVERAL_TASKS = "several_tasks", "medium"
    ONLY_LAUNCHER = "only_launcher", "medium"
    FEW_RUNS = "few_runs", "medium"
    MAYBE_CACHE = "maybe_cache", "medium"
    NOT_RECORDED = "not_recorded", "high"
    FAILED_BEFORE = "failed_before", "high"
    IN_BACKGROUND = "in_background", "high", Trait.ONE_REQUEST
    BELOW_MIN_CONFIDENCE = "below_min_confidence", "high"
    NOT_PROBED = "not_probed", "high"
    OTHER_FOLDER = "other_folder", "high"

    # The sandbox
    NO_ISOLATION = "no_isolation", "high", Trait.ONE_REQUEST
    NETWORK_USED = "network_used", "high", Trait.ONE_REQUEST
    LIMIT_NOT_ENFORCED = "limit_not_enforced", "medium", Trait.DISTURBS
    LIMIT_WATCHED = "limit_watched", "high", Trait.MEMORY_LIMIT
    SCRATCH_IN_MEMORY = "scratch_in_memory", "high"
    SANDBOX_OVERHEAD = "sandbox_overhead", "medium"

    # The meter
    MACHINE_BUSY = "machine_busy", "high", Trait.DISTURBS
    CPU_THROTTLED = "cpu_throttled", "high", Trait.PLANNED
    PROCESSES_LEFT_RUNNING = "processes_left_running", "high"
    MEMORY_APPROXIMATE = "memory_approximate", "high"
    DISK_UNKNOWN = "disk_unknown", "high"
    SAMPLES_LOST = "samples_lost", "high"
    VRAM_WHOLE_DEVICE = "vram_whole_device", "high"
    VRAM_UNKNOWN = "vram_unknown", "high"
    VRAM_RESERVATION = "vram_reservation", "high"
    GPU_UTILIZATION_UNKNOWN = "gpu_utilization_unknown", "high"
    GPU_SHARED = "gpu_shared", "high"
    GPU_UNREADABLE = "gpu_unreadable", "high"
    UNIFIED_MEMORY = "unified_memory", "high"

    # Plans and sweeps
    UNCHECKED = "unchecked", "high"
    CHECK_FAILED = "check_failed", "high"
    OWN_LIMIT = "own_limit", "high"
    MACHINE_LEFT_OUT = "machine_left_out", "high"
    SECRET_MASKED = "secret_masked", "high"
    NEEDS_EARLY_STOP = "needs_early_stop", "high"
    TIGHT = "tight", "high"
    UNSEEN_VALUES = "unseen_values", "high"
    SLOW_SETTING = "slow_setting", "high"
    WIDE_SWEEP = "wide_sweep", "high"
    JOB_FAILED = "job_failed", "high"
    HEAP_ROOM = "heap_room", "high"
    DIED_BEFORE = "died_before", "high"

    # Batch scripts
    ARRAY_SAMPLED = "array_sampled", "medium"
    TOOL_MISSING = "tool_missing", "low"
    ARRAY_UNEVEN = "array_uneven", "high"
    IDLE_TASKS = "idle_tasks", "high"
    IGNORED_DIRECTIVE = "ignored_directive", "high"
    PARTITION_LIMIT = "partition_limit", "high"
    SITE_SETTING = "site_setting", "high"


_CODES = {str(code): code for code in Code}


@dataclass(frozen=True)
class Notice:
    """Something that the user should know about a result. The JSON calls it a warning.

    `code` is a `Code`, or that of a failure which the answer survived.
    """

    code: str
    message: str

    @property
    def at_best(self) -> Level:
        return _CODES[self.code].at_best if self.code in _CODES else "high"

    def has(self, trait: Trait) -> bool:
        return self.code in _CODES and trait in _CODES[self.code].traits


def lowest(*levels: Level) -> Level:
    return min(levels, key=LEVELS.index, default="high")


def confidence_at(*levels: Level) -> Confidence:
    return "low" if (level := lowest(*levels)) == "bound" else level
