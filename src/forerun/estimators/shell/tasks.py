"""The list of tasks that a loop or a launcher would run."""

from dataclasses import dataclass

MOST_TASKS = 2_000_000


@dataclass(frozen=True, slots=True)
class Task:
    item: str  # what sets it apart: a file's name, a line, a number
    words: tuple[str, ...] = ()  # a launcher's command for it
    rule: str = ""
    needs: tuple[int, ...] = ()  # the earlier tasks that it waits for
    threads: int = 1  # how many of the launcher's slots it takes
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    is_relaunched: bool = False  # Its command starts the launcher anew, for this task alone.


@dataclass(kw_only=True)
class TaskList:
    tasks: list[Task]
    slots: int = 1  # 0 for no limit
    dispatch_s: float = 0.0  # what the launcher itself spends on each task
    start_s: float = 0.0  # and once, beyond the time that listing the tasks took
    launch_s: float = 0.0  # what starting the launcher anew adds to a task
    has_rules: bool = False
    shares_slots: bool = False  # with the launchers of its kind that its tasks start
    incomplete: str | None = None  # why there may be more tasks than these
