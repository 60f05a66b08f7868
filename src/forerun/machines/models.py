"""Train, ask and evaluate models of run time across machines."""

from collections.abc import Callable, Sequence
from pathlib import Path

from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.scores import Evaluation, Protocol
from forerun.history.whole_files import write_whole
from forerun.machines import evaluation, interface, methods, run_selection, saved
from forerun.machines.default.model import DefaultModel
from forerun.machines.reading import Questions, read_questions, read_records
from forerun.machines.records import FAMILY, MACHINE, PREFIXES, TIME, Records
from forerun.requests.values import named, one_of

LEAST_ROWS = 4


def records_from(file: str | None, columns: Sequence[str], *, history: bool) -> Records:
    if history == (file is not None):
        raise UsageError("Name a record table, or else give --history.")
    if file is None:
        from forerun.machines.training_records import history_records

        return history_records(home())
    return read_records(Path(file), _renames(columns))


def left_out(records: Records | None) -> list[str]:
    if records is None or not (lines := records.untimed):
        return []
    shown = ", ".join(map(str, lines[:5])) + ", ..." * (len(lines) > 5)
    rows = (
        "1 row has no time and is left out: line"
        if len(lines) == 1
        else f"{len(lines):,} rows have no time and are left out: lines"
    )
    return [f"{rows} {shown}."]


def train(records: Records, output: str, method: str, loss: str, seed: int) -> None:
    method = named("method", one_of(methods.SAVABLE), method)
    learn = methods.trainer(method, named("loss", one_of(methods.LOSSES), loss), with_ranges=True)
    if len(records) < LEAST_ROWS:
        message = f"A model needs at least {LEAST_ROWS} runs, and there are {len(records)}."
        raise ForerunError("too_few_runs", message)
    with write_whole(Path(output)) as file:
        model = learn(records, seed)
        assert isinstance(model, saved.Savable)
        file.write(saved.model_bytes(model))


def predict(
    model_file: str, rows_file: str, runs_file: str | None, columns: Sequence[str]
) -> tuple[Questions, interface.Ranges, list[str]]:
    """The rows, their times, and what the user should know about those."""
    model, asked, runs = _request(model_file, rows_file, runs_file, columns)
    return asked, interface.predict(model, asked.records, runs), _notes(model, asked.records, runs)


def suggest(
    model_file: str, rows_file: str, runs_file: str | None, columns: Sequence[str], count: int
) -> tuple[Questions, list[int]]:
    model, asked, runs = _request(model_file, rows_file, runs_file, columns)
    if not isinstance(model, DefaultModel):
        raise UsageError("Only the default model can choose runs. Train it without --method.")
    return asked, run_selection.runs_to_make(model, asked.records, runs, count)


def evaluate(
    records: Records,
    names: str | None,
    loss: str,
    protocol: Protocol,
    on_step: Callable[[str, int, int], None],
) -> Evaluation:
    wanted = names.split(",") if names else methods.EVERY
    chosen = [named("methods", one_of(methods.EVERY), name) for name in wanted]
    loss = named("loss", one_of(methods.LOSSES), loss)
    trainers = {name: methods.trainer(name, loss) for name in chosen}
    return evaluation.evaluate(records, trainers, protocol, on_step)


def _request(
    model_file: str, rows_file: str, runs_file: str | None, columns: Sequence[str]
) -> tuple[saved.Savable, Questions, Records | None]:
    model, renames = saved.load(Path(model_file)), _renames(columns)
    asked = read_questions(Path(rows_file), renames)
    runs = None if runs_file is None else read_records(Path(runs_file), renames)
    theirs = asked.records.environments()[0]
    if runs is not None and not set(theirs) & set(measured := runs.environments()[0]):
        message = (
            f"The calibration runs are from {measured[0]!r}, and the rows are for {theirs[0]!r}. "
            "Give both the same environment."
        )
        raise ForerunError("bad_file", message)
    wanted = model.layout.tasks
    if wanted and not set(wanted) & set(asked.records.tasks.names):
        message = f"{rows_file} has none of the model's task columns, such as {wanted[0]}."
        raise ForerunError("bad_file", message)
    return model, asked, runs


def _notes(model: saved.Savable, rows: Records, runs: Records | None) -> list[str]:
    ours, theirs = (
        {*layout.hardware, *layout.resources, *layout.tasks}
        for layout in (model.layout, rows.layout)
    )
    known = model.known.names if isinstance(model, DefaultModel) else []
    measured = {*known, *(runs.environments()[0] if runs is not None else ())}
    found = {
        "These columns of the model's are missing, and count as unknown": ours - theirs,
        "The model was trained without these columns, and ignores them": theirs - ours,
        "With no run from these machines, their ranges are wide; see --calibrate": (
            set(rows.environments()[0]) - measured
        ),
    }
    return left_out(runs) + [
        f"{note}: {', '.join(sorted(names)[:6])}{', ...' * (len(names) > 6)}."
        for note, names in found.items()
        if names
    ]


def _renames(columns: Sequence[str]) -> dict[str, str]:
    renames = {}
    for pair in columns:
        ours, _, theirs = ("_".join(part.lower().split()) for part in pair.partition("="))
        if not theirs or not ours.startswith((MACHINE, TIME, FAMILY, "meta_", *PREFIXES)):
            raise UsageError(
                f"--column takes OURS=YOURS, such as time_s=runtime, not {pair!r}. Ours are "
                "environment, time_s, and names that start with hw_, res_, task_ or meta_."
            )
        renames[theirs] = ours
    return renames
