"""An evaluation as a table, as JSON and as files."""

import json
import math
from collections.abc import Callable
from pathlib import Path

from forerun.domain.errors import needing
from forerun.domain.plain import as_plain
from forerun.domain.scores import Evaluation, Standing


def scores_json(result: Evaluation) -> str:
    plain = as_plain(result)
    for method in plain["methods"]:
        del method["points"]
    return json.dumps(plain, indent=2)


def scores_text(result: Evaluation) -> str:
    """Markdown, which reads well in a terminal too."""
    shown = result.protocol.plotted_runs
    rows = [["model", *(f"k={k}" for k in result.protocol.runs), "MAE s", "R2", "in range", "MESR"]]
    rows += [_row(standing, shown) for standing in result.methods]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    caption = (
        f"Percent of predictions within 10% after k runs, on {len(result.machines)} unseen "
        f"machines. MAE, R2 and ranges are for k={shown}."
    )
    return "\n".join([caption, "", *lines])


def writer(folder: str) -> Callable[[Evaluation], None]:
    """Fails now, rather than after the work."""
    with needing("learn", "Drawing the plots"):
        from forerun.report.plots import draw
    Path(folder).mkdir(parents=True, exist_ok=True)

    def write(result: Evaluation) -> None:
        Path(folder, "scores.md").write_text(scores_text(result) + "\n", encoding="utf-8")
        Path(folder, "scores.json").write_text(scores_json(result) + "\n", encoding="utf-8")
        draw(result, Path(folder))

    return write


def _row(standing: Standing, shown: int) -> list[str]:
    at = next(score for score in standing.scores if score.runs == shown)
    return [
        standing.name,
        *(f"{100 * score.within_10:.1f}" for score in standing.scores),
        f"{at.mae_s:.3g}",
        "" if math.isnan(at.r2) else f"{at.r2:.3g}",
        "" if math.isnan(at.coverage) else f"{at.coverage:.1%}",
        str(standing.mesr),
    ]
