"""What a fleet is asked: its profiles, forecasts and records, and where a job should run."""

import csv
import io
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from forerun.config import home
from forerun.domain.errors import ForerunError, NoFit, UsageError
from forerun.domain.fleet import Node, Placement
from forerun.domain.forecast import Forecast
from forerun.domain.machines import Profile
from forerun.domain.notices import Notice
from forerun.domain.plans import Plan, Sweep
from forerun.domain.text_files import ENCODING
from forerun.history.profiles import Profiles
from forerun.history.whole_files import write_whole
from forerun.history_api import History
from forerun.planning.goal import Goal
from forerun.planning.placing import node_plan_of, placed
from forerun.planning.survey import USUAL_PROBES, Command, Prober
from forerun.planning.sweep_probes import JOB_FAILURES, sweep_with
from forerun.remote.fleet_nodes import Fleet, NodeCommand
from forerun.remote.node_actor import FILE
from forerun.requests.options import SPECS, read_options
from forerun.requests.request import ForecastRequest

Arguments = dict[str, Any]


def profiles(fleet: Fleet, words: Sequence[str]) -> list[Node]:
    """Run a `forerun machine` command on each node, and keep the profile that it writes."""
    cwd = os.getcwd() if "--" in words else None

    def profile(node: Node) -> Profile:
        written: list[bytes] = []
        command = ["machine", words[0], "-o", FILE, *words[1:]]
        fleet.output(node, NodeCommand(words=command, cwd=cwd, on_file=written.append), alone=True)
        found = replace(msgspec.json.decode(b"".join(written), type=Profile), name=node.name)
        if node.name != os.uname().nodename:
            Profiles(home()).put(found)
        return found

    return [
        replace(node, profile=found) if isinstance(found, Profile) else _failed(node, found)
        for node, found in zip(fleet.nodes, fleet.each(profile, fleet.nodes), strict=True)
    ]


def forecasts(fleet: Fleet, options: Arguments) -> tuple[list[Forecast], list[Node]]:
    """One for each kind of hardware, and the nodes that gave none."""

    def forecast(node: Node) -> Forecast:
        return replace(fleet.call(node, "predict", options, Forecast), machine=node.name)

    kinds, failed = fleet.kinds()
    answers = fleet.each(lambda alike: fleet.on_any(alike, forecast), kinds)
    failed |= {k[0]: a for k, a in zip(kinds, answers, strict=True) if isinstance(a, ForerunError)}
    if not (found := [answer for answer in answers if isinstance(answer, Forecast)]):
        raise next(iter(failed.values()))
    return found, [_failed(node, error) for node, error in failed.items()]


def place(fleet: Fleet, options: Arguments) -> Placement:
    asked = read_options({name: value for name, value in options.items() if name != "command"})
    goal = Goal(prices=asked.prices)
    if strangers := goal.prices.keys() - {None, *(node.name for node in fleet.nodes)}:
        raise UsageError(f"price: no node is called {strangers.pop()!r}.")
    if goal.prices and (free := [n.name for n in fleet.nodes if not goal.price(n.name)]):
        raise UsageError(f"--price names no price for {free[0]}. Add one, or a default.")

    def plan(node: Node) -> Plan:
        wanted = asked.cpus or 0, asked.memory or 0, asked.gpus or 0
        if any(map(lambda x, y: x > y, wanted, (node.cpus, node.memory_bytes, node.gpus))):
            raise NoFit("It has fewer cores, GPUs or bytes of memory than were asked for.")
        price = goal.price(node.name)
        rates = [",".join(f"{unit}={x}" for unit, x in vars(price).items())] if price else []
        levels = None if asked.cpus else goal.cpu_levels(node.cpus, fine=bool(asked.deadline))
        own = {"prices": rates, "levels": levels, "system": "ray"}
        return fleet.call(node, "plan_here", options | own, Plan)

    kinds, failed = fleet.kinds()
    answers = fleet.each(lambda alike: fleet.on_any(alike, plan), kinds)
    by_node = {node: answer for alike, answer in zip(kinds, answers, strict=True) for node in alike}
    return placed([node_plan_of(n, (by_node | failed)[n], goal.price(n.name)) for n in fleet.nodes])


def run(fleet: Fleet, placement: Placement, command: Sequence[str], name: str | None) -> int:
    """Ray only books the plan's limits, so the node's forerun enforces them."""
    plan = placement.plan
    node = next(node for node in fleet.nodes if node.id == placement.node_id)
    words = ["run", f"--cpus={plan.cpus}", f"--memory={plan.memory_bytes}"]
    words += [f"--name={name}"] if name else []
    booked = {"num_cpus": plan.cpus if plan.cpus < 1 else math.ceil(plan.cpus)}

    def relay(chunk: Any) -> None:
        for descriptor, content in ((1, chunk.out), (2, chunk.err)):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(content)

    node_command = NodeCommand(
        words=[*words, "--", *command],
        cwd=os.getcwd(),
        env=plan.environment,
        booked=booked | {"num_gpus": plan.gpus, "memory": plan.memory_bytes},
        on_output=relay,
    )
    return fleet.cluster.run(node, node_command).exit_code or 0


def sweep(fleet: Fleet, **options: Any) -> Sweep:
    """Times from unlike nodes can't be mixed, so the commonest kind makes the probes."""
    kinds, failed = fleet.kinds()
    if not kinds:
        raise next(iter(failed.values()))
    alike = max(kinds, key=lambda nodes: (len(nodes), nodes[0].cpus))
    asked = {
        name: options[name]
        for name in options
        if name in SPECS and "predict" in SPECS[name].commands
    }

    def forecast(turn: tuple[int, Command]) -> Forecast:
        at, command = turn
        nodes, call = [*alike[at:], *alike[:at]], asked | {"command": command}
        found = fleet.on_any(nodes, lambda node: fleet.call(node, "predict", call, Forecast))
        return replace(found, machine=alike[0].name)

    def forecast_all(commands: Sequence[Command]) -> list[Forecast | ForerunError]:
        answers = fleet.each(forecast, list(enumerate(commands)))
        for answer in answers:
            if isinstance(answer, ForerunError) and answer.code not in JOB_FAILURES:
                raise answer
        return answers

    # Each round's probes are chosen from the last round's, so there must be several.
    def prober(request: ForecastRequest) -> Prober:
        return Prober(
            forecasts=forecast_all,
            width=min(len(alike), -(-(request.options.probes or USUAL_PROBES) // 3)),
        )

    return sweep_with(options, prober)


def collect(
    fleet: Fleet, output: str, words: Sequence[str], tell: Callable[[str], None]
) -> list[Node]:
    """Each node resumes from its own rows of the table. Returns the nodes that failed."""
    path = Path(output)
    head, *rows = _rows(path.read_bytes() if path.exists() else b"") or [[]]
    if head and head[0] != "environment":
        raise ForerunError(
            "bad_file", f"{path} is not a table that `collect` began. Use another -o."
        )
    tables: dict[str, list[list[str]]] = {}

    def collect_on(node: Node) -> None:
        own = [row for row in rows if row[0] == node.name]
        node_command = NodeCommand(
            words=["model", "collect", "-o", FILE, f"--environment={node.name}", *words],
            file=_table([head, *own]) if own else b"",
            cwd=os.getcwd(),
            on_output=lambda chunk: _tell_lines(tell, node, chunk.err),
            on_file=lambda content: tables.update({node.name: _rows(content)}),
        )
        fleet.output(node, node_command, alone=True)

    try:
        answers = fleet.each(collect_on, fleet.nodes)
    finally:
        if tables:
            kept = [row for row in rows if row[0] not in tables]
            new = [row for table in tables.values() for row in table[1:]]
            with write_whole(path) as file:
                file.write(_table([head or next(iter(tables.values()))[0], *kept, *new]))
    return [_failed(node, error) for node, error in zip(fleet.nodes, answers, strict=True) if error]


def pool(fleet: Fleet) -> tuple[int, list[Node]]:
    """Give this machine and every node each other's history. Returns how much was new here."""
    exports = fleet.each(
        lambda n: fleet.output(n, NodeCommand(words=["history", "export"])), fleet.nodes
    )
    added = 0
    with tempfile.NamedTemporaryFile() as file:
        for export in (export for export in exports if isinstance(export, bytes)):
            Path(file.name).write_bytes(export)
            added += History().import_files(file.name)[0].added
    everything = "".join(f"{line}\n" for line in History().export_lines()).encode()
    node_command = NodeCommand(words=["history", "import", FILE], file=everything)
    alive = [n for n, export in zip(fleet.nodes, exports, strict=True) if isinstance(export, bytes)]
    imports = fleet.each(lambda node: fleet.output(node, node_command), alive)
    answers = (*zip(fleet.nodes, exports, strict=True), *zip(alive, imports, strict=True))
    return added, [
        _failed(node, error) for node, error in answers if isinstance(error, ForerunError)
    ]


def _failed(node: Node, error: ForerunError) -> Node:
    return replace(node, error=Notice(error.code, error.message))


def _tell_lines(tell: Callable[[str], None], node: Node, said: bytes) -> None:
    for line in said.decode(errors="replace").splitlines():
        tell(f"{node.name}: {line}")


def _rows(content: bytes) -> list[list[str]]:
    return list(filter(None, csv.reader(io.StringIO(content.decode(ENCODING, "replace")))))


def _table(rows: Sequence[Sequence[str]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
