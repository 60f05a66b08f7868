"""Plan a batch script, and write it back with only its cores, memory and time changed."""

import difflib
import math
import os
import platform
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from statistics import fmean

from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.forecast import Forecast, codes
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import ArrayTask, Plan, Resources, ScriptChange
from forerun.domain.units import GIB, MIB, format_bytes, format_duration
from forerun.engine.engine import Engine
from forerun.history.plans import outgrown, remember_plan
from forerun.planning import arrays, heaps, survival
from forerun.planning.assembly import priced
from forerun.planning.choice import choose
from forerun.planning.goal import CandidateMachine, Goal
from forerun.planning.planner import goal_of, of_several_tasks
from forerun.planning.script_probes import ScriptProbes, is_saturated, largest
from forerun.requests.request import ForecastRequest
from forerun.schedulers.registry import scheduler_named
from forerun.schedulers.scripts.partitions import named_in, read_partitions
from forerun.schedulers.scripts.script import BatchScript
from forerun.schedulers.sizing import memory_limit_bytes, memory_of, whole_mib, whole_minutes
from forerun.telemetry.machine import capacity

LEAST_CPU_S = 30  # A job with less ends soon on any number of cores.
FAR_LESS = 1.3
NETWORK_ROOM = 1.5  # on the time of a job whose nodes were all one
SHELL_S, SHELL_BYTES = 0.25, 3 * MIB  # what a script takes that starts no program


def plan_script(request: ForecastRequest, engine: Engine) -> Plan:
    options = request.options
    if options.step_deadline or options.image or options.schedule:
        raise UsageError("--step-deadline, --image and --schedule do not apply to a batch script.")
    return _ScriptPlanner(ScriptProbes(request, engine)).plan()


class _ScriptPlanner:
    def __init__(self, probes: ScriptProbes) -> None:
        self._probes, self._script, self._engine = probes, probes.script, probes.engine
        scheduler = scheduler_named(self._script.system)
        self._request = probes.request = probes.request.with_options(system=scheduler)
        self._goal = goal_of(self._request.options, self._request.workload.constraints)
        self._key = shlex.join([os.path.realpath(self._script.path), *probes.arguments])
        self._chosen_cpus = 0  # the most that a task of the array has been given so far

    def plan(self) -> Plan:
        script, probes = self._script, self._probes
        if probes.is_too_wide:
            tasks = dict.fromkeys(script.array[:1] or [0], self._from_runs(probes.from_runs()))
        else:
            tasks = probes.each_task(self._task, _needs)
        slowest = max(tasks.values(), key=lambda task: task.time_limit_s or 0)
        forecast = largest([task.forecast for task in tasks.values()])
        if not probes.is_too_wide:
            self._require_real_work(forecast)
        wanted, raised = self._above_deaths(self._wanted(tasks))
        text, asked = script.rewritten(wanted), script.asked
        written = type(script)(script.path, text).asked  # An amount for each core is rounded.
        split = self._split(tasks, written)
        notices = [notice for task in tasks.values() for notice in task.warnings]
        notices = [*{notice.code: notice for notice in notices}.values(), *raised]
        notices += probes.notices(
            dict.fromkeys(script.array) if probes.is_too_wide else tasks, forecast
        )
        notices += self._advice(written, split)
        hours = fmean(task.forecast.wall_s.value or 0 for task in tasks.values()) / 3600
        hours *= len(script.array) or 1
        less_bytes = asked.memory_bytes and asked.memory_bytes - (written.memory_bytes or 0)
        change = ScriptChange(
            path=str(self._request.options.script),
            asked=asked,
            diff=_diff(str(self._request.options.script), script.text, text),
            saved_core_hours=((asked.cpus or 1) - (written.cpus or 1)) * script.shape.tasks * hours,
            saved_gib_hours=less_bytes and less_bytes / GIB * _billed_nodes(script) * hours,
            array_size=len(script.array),
            probed=tuple(_told(i, tasks[i]) for i in sorted(tasks)) if script.array else (),
            split=split,
        )
        found = replace(
            slowest,
            cpus=written.cpus or 1,
            memory_bytes=written.memory_bytes or 0,
            time_limit_s=int(written.time_s or 0),
            gpus=script.shape.gpus,
            gpu_type=script.shape.gpu_type,
            nodes=script.shape.nodes,
            tasks=script.shape.tasks,
            checked=all(task.checked for task in tasks.values()),
            warnings=tuple(notices),
            text=text,
            script=change,
            forecast=replace(forecast, cost_s=self._request.elapsed_s),
        )
        self._remember(found)
        return priced(found, self._goal)

    def _require_real_work(self, forecast: Forecast) -> None:
        """Limits that fit what the probe saw would kill a job that does something else."""
        goal, wall_s, memory = self._goal, forecast.wall_s.value, memory_of(forecast)
        if goal.memory_bytes and goal.time_limit_s:
            return
        if self._probes.lacked_gpu(forecast) and goal.gpus != 0:
            raise ForerunError(
                "gpu_missing",
                "The script asks for a GPU, and the probe had none. With one the job needs other "
                "amounts. Probe it where it will run, as with --via 'srun --gres=gpu:1'. To size "
                "it by its run on the CPU, add --gpus 0.",
            )
        held_bytes = (memory.value or memory.low) if memory else 0
        if wall_s is not None and wall_s < SHELL_S and held_bytes < SHELL_BYTES:
            raise ForerunError(
                "not_known",
                f"The script ended after {format_duration(wall_s)} and did next to nothing, so no "
                "plan follows. Are its inputs on this machine, and does it skip work whose "
                "results exist? If that is all it does, give --memory and --time-limit.",
            )

    def _levels(self) -> list[int]:
        """The cores for each task to choose from. Only a deadline can call for more than asked."""
        shape, goal = self._script.shape, self._goal
        if goal.levels and self._script.keeps_cpus and goal.levels != (shape.cpus_per_task,):
            raise UsageError("This script's cores follow from its other lines. Change them there.")
        if goal.levels:
            return sorted({math.ceil(level) for level in goal.levels})
        if self._script.keeps_cpus:
            return [shape.cpus_per_task]
        if self._chosen_cpus and not goal.deadline_s:  # The first task has settled them.
            return [self._chosen_cpus]
        here = self._probes.cores // shape.tasks
        top = max(shape.cpus_per_task, here if goal.deadline_s else 1)
        return sorted({*range(self._chosen_cpus or 1, min(top, here) + 1), top})

    def _task(self, index: int | None) -> Plan:
        """`cpus` in the result is for each task."""
        probes, tasks, levels = self._probes, self._script.shape.tasks, self._levels()

        @cache
        def forecast(cpus: int) -> Forecast:
            return self._engine.forecast(probes.request_for(cpus, index))

        free = forecast(levels[-1])
        if crowded := len(levels) > 1 and not self._goal.levels and _is_crowded_out(free):
            levels = levels[-1:]
        # More cores than there are here can't be tried, and stay only if the job would use them.
        beyond = levels[-1] * tasks > probes.cores
        unknown = beyond and is_saturated(free, probes.cores)
        fitting = [level for level in levels if level * tasks <= probes.cores]
        each = {level * tasks: level for level in fitting}
        if unknown or not fitting:
            each = {probes.cores: levels[-1]}

        def check(total: float) -> Forecast | None:
            cpus, request = each[int(total)], self._request
            if cpus != levels[-1] and request.left_s < min(free.cost_s, request.policy.budget_s):
                return None
            return forecast(cpus)

        machine = CandidateMachine(
            name=platform.node(),
            cores=probes.cores,
            memory_bytes=max(capacity().memory_bytes, self._goal.memory_bytes or 0),
            free=free,
            check=check if self._request.options.check else None,
        )
        gpus = self._goal.gpus if self._script.shape.gpus else self._goal.gpus or 0
        found = choose([machine], replace(self._goal, levels=tuple(each), gpus=gpus))
        if beyond and found.cpus > probes.cores - tasks and found.cpus > tasks:
            unknown = True  # It wants all that this machine has.
        cpus = levels[-1] if unknown else each[int(found.cpus)]
        if found.checked and cpus < levels[-1] and not self._goal.memory_bytes:
            found = _with_fewer_workers(found, forecast(cpus), self._goal)
        found = self._with_heap_room(replace(found, cpus=cpus), index, levels[-1])
        self._chosen_cpus = max(self._chosen_cpus, cpus)
        if crowded:
            message = "The machine was too busy to tell how many cores the job uses, so they stay."
            found = replace(found, warnings=(*found.warnings, Notice(Code.UNCHECKED, message)))
        return self._kept_wide(found) if unknown else found

    def _with_heap_room(self, plan: Plan, index: int | None, top_cpus: int) -> Plan:
        probes, script = self._probes, self._script
        runtimes = survival.runtimes_of(
            probes.request_for(top_cpus, index), self._engine, plan.forecast
        )
        runtimes += ["other"] * ("SLURM_MEM_PER" in script.body and "other" not in runtimes)
        trial = survival.trial_of(
            self._request,
            self._engine,
            lambda tried: probes.request_for(int(tried.cpus), index, tried.memory_bytes),
        )
        # The script runs as it is, so its runtime needs no more room than it has now.
        most_bytes = script.asked.memory_bytes and max(script.asked.memory_bytes, plan.memory_bytes)
        goal = replace(self._goal, most_memory_bytes=most_bytes)
        return heaps.with_heap_room(plan, goal, runtimes, text=script.body, env=None, trial=trial)

    def _kept_wide(self, plan: Plan) -> Plan:
        """On more cores a job may start more workers, each with its own memory."""
        asked_bytes, cores = self._script.asked.memory_bytes, self._probes.cores
        if plan.cpus == 1:
            return plan
        scaled_bytes = plan.memory_bytes * plan.cpus * self._script.shape.tasks / cores
        memory_bytes = max(plan.memory_bytes, min(scaled_bytes, asked_bytes or scaled_bytes))
        message = (
            f"The job filled the {cores} cores here, so it keeps its {plan.cpus:g}, with memory in "
            "proportion and the time that it took here. For a closer plan, probe it on as many "
            "cores, with --via."
        )
        return replace(
            plan,
            memory_bytes=self._goal.memory_bytes or int(memory_bytes),
            warnings=(*plan.warnings, Notice(Code.TOO_FEW_CORES, message)),
        )

    def _from_runs(self, free: Forecast) -> Plan:
        goal = replace(self._goal, gpus=self._script.shape.gpus)
        found = choose([of_several_tasks(free, goal)], goal)
        return replace(found, cpus=self._script.shape.cpus_per_task)

    def _wanted(self, tasks: dict[int, Plan], *, whole: bool = True) -> Resources:
        """`whole` is false for a part of the array, whose other tasks are known to be alike."""
        script, goal, asked = self._script, self._goal, self._script.asked
        memory_bytes: float = max(task.memory_bytes for task in tasks.values())
        time_s: float = max(task.time_limit_s or 0 for task in tasks.values())
        probed = not self._probes.is_too_wide
        if script.array and probed and whole:
            rooms = [
                arrays.room_for_unseen(figures, len(script.array)) for figures in _figures(tasks)
            ]
            memory_bytes = _raised(memory_bytes, rooms[0], asked.memory_bytes)
            time_s = _raised(time_s, rooms[1], asked.time_s)
        if script.shape.nodes > 1 and probed:
            time_s = _raised(time_s, NETWORK_ROOM, asked.time_s)
        if probed and asked.memory_bytes and memory_bytes <= asked.memory_bytes * script.most_nodes:
            # The need is that of all nodes together. How they share it is not known.
            memory_bytes = min(memory_bytes, asked.memory_bytes)
        time_s = max(time_s + script.lead_s, script.least_time_s)
        return Resources(
            cpus=max(task.cpus for task in tasks.values()),
            memory_bytes=whole_mib(goal.memory_bytes or memory_bytes) * MIB,
            time_s=60 * whole_minutes(goal.time_limit_s or time_s),
        )

    def _above_deaths(self, wanted: Resources) -> tuple[Resources, list[Notice]]:
        died = outgrown(home(), self._key) if self._request.policy.history else Resources()
        told = []
        if died.memory_bytes and (wanted.memory_bytes or 0) < 2 * died.memory_bytes:
            told.append(f"with {format_bytes(died.memory_bytes)}")
            twice_bytes = whole_mib(2 * died.memory_bytes) * MIB
            wanted = (
                wanted if self._goal.memory_bytes else replace(wanted, memory_bytes=twice_bytes)
            )
        if died.time_s and (wanted.time_s or 0) < 2 * died.time_s:
            told.append(f"after {format_duration(died.time_s)}")
            twice_s = 60 * whole_minutes(2 * died.time_s)
            wanted = wanted if self._goal.time_limit_s else replace(wanted, time_s=twice_s)
        message = (
            f"A job from this script died {' and another '.join(told)}. The plan has twice that, "
            "unless you chose the limit."
        )
        return wanted, [Notice(Code.DIED_BEFORE, message)] if told else []

    def _split(self, tasks: dict[int, Plan], whole: Resources) -> tuple[str, ...]:
        """Two submissions in place of one. A script that counts its tasks would go wrong."""
        script = self._script
        if len(tasks) < 2 or re.search(r"ARRAY_TASK_(COUNT|M[AI])|JOBINDEX_END", script.body):
            return ()
        for figures in _figures(tasks):
            if small := arrays.small_tasks(script.array, figures):
                rest = sorted(set(script.array) - set(small))
                probed = {index: tasks[index] for index in tasks.keys() & small}
                less = self._above_deaths(self._wanted(probed, whole=False))[0]
                parts = ((small, replace(less, cpus=whole.cpus)), (rest, whole))
                return tuple(script.submission(arrays.spelt(i), amounts) for i, amounts in parts)
        return ()

    def _advice(self, written: Resources, split: tuple[str, ...]) -> Iterator[Notice]:
        script, shape = self._script, self._script.shape
        if split:
            message = "The array's tasks differ much. You may submit the new script in two parts:"
            yield Notice(Code.ARRAY_UNEVEN, "\n".join([message, *split]))
        if script.caveat:
            yield Notice(Code.SITE_SETTING, script.caveat)
        if shape.tasks > 1 and not script.starts_mpi and not re.search(r"\bsrun\b", script.body):
            message = (
                f"The script asks for {shape.tasks} tasks and starts none with srun or mpirun. "
                "They are kept. If you meant cores, ask for one task with that many."
            )
            yield Notice(Code.IDLE_TASKS, message)
        if script.system == "slurm":
            yield from _partition_notices(script, written)

    def _remember(self, plan: Plan) -> None:
        if self._request.policy.history:
            remember_plan(
                home(),
                plan.forecast,
                job_name=self._script.name,
                script=self._key,
                cpus=plan.cpus * plan.tasks,
                memory_bytes=plan.memory_bytes * _billed_nodes(self._script),
                time_s=plan.time_limit_s,
                limit=self._request.policy.history_limit,
            )


def _with_fewer_workers(plan: Plan, checked: Forecast, goal: Goal) -> Plan:
    """A plan has the larger memory of its probes. A script that starts a worker for each core
    needs far less on fewer cores, and its check has shown how much."""
    need, most = checked.ram_bytes, plan.forecast.ram_bytes
    if checked.unified_bytes or not (need and need.high and most and most.value):
        return plan
    if FAR_LESS * need.high > most.value:
        return plan
    limit_bytes = memory_limit_bytes(need.high, goal.scheduler)
    return replace(plan, memory_bytes=limit_bytes, forecast=replace(plan.forecast, ram_bytes=need))


def _is_crowded_out(forecast: Forecast) -> bool:
    """Beside other work, as on a login node, a job that computes seems to want fewer cores."""
    cores = (forecast.cpu_cores and forecast.cpu_cores.value) or 0
    computes = cores > 0.05 and cores * (forecast.wall_s.value or 0) > LEAST_CPU_S
    return computes and Code.MACHINE_BUSY in codes(forecast)


def _billed_nodes(script: BatchScript) -> int:
    return script.most_nodes if script.memory_follows_tasks else script.shape.nodes


def _needs(plan: Plan) -> tuple[float, float]:
    """Below a minute, time limits are all the same."""
    return plan.memory_bytes, max(plan.time_limit_s or 0, 60)


def _figures(tasks: dict[int, Plan]) -> list[dict[int, float]]:
    return [{index: _needs(task)[kind] for index, task in tasks.items()} for kind in (0, 1)]


def _raised(amount: float, room: float, asked: float | None) -> float:
    """A guess is no reason to ask for more than the user did."""
    return max(amount, min(amount * room, asked or math.inf))


def _told(index: int, task: Plan) -> ArrayTask:
    return ArrayTask(index=index, wall_s=task.forecast.wall_s, ram_bytes=memory_of(task.forecast))


def _partition_notices(script: BatchScript, wanted: Resources) -> Iterator[Notice]:
    partitions = read_partitions()
    limits = {p.name: [*p.objections(script.shape, wanted)] for p in partitions}
    own = named_in(partitions, script.partition)
    if own and all(limits[partition.name] for partition in own):
        others = [p.name for p in partitions if p.is_up and not limits[p.name]]
        remedy = (
            f"It would fit {', '.join(others[:5])}." if others else "No partition would take it."
        )
        allowed = " and ".join(limits[own[0].name])
        message = f"The plan is beyond the partition {own[0].name}, which allows {allowed}."
        yield Notice(Code.PARTITION_LIMIT, f"{message} {remedy}")


def _diff(name: str, old: str, new: str) -> str:
    before, after = (re.findall(r".*\n|.+", text) for text in (old, new))
    lines = difflib.unified_diff(before, after, name, name)
    return "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)
