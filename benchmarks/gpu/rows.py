"""The public measurements, as one list."""

import csv
import json
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    group: str  # the data set
    card: str
    job: str  # the first argument of job.py
    family: str
    parameters: float | None
    step_s: float | None
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    used_bytes: int | None = None


def family_of(model: str) -> str:
    """The first five letters of its name, without the library's prefix."""
    name = re.sub(r"^(hf_|timm_|custom_|tf_|dm_|wide_|legacy_)+", "", model)
    return re.match("[a-z]*", name)[0][:5]


def read(folder: Path) -> list[Row]:
    configs = json.loads((folder / "neusight-models.json").read_text())
    rows = []
    for source in ("peakcast", "neusight", "timm"):
        with open(folder / f"{source}.csv", newline="") as file:
            rows += [_row(source, cells, configs) for cells in csv.DictReader(file)]
    return rows


def _row(source: str, cells: dict[str, str], configs: dict) -> Row:
    words = ("model", "optimizer", "precision", "mode", "layout")
    job = {"source": source, **{key: cells[key] for key in words if key in cells}}
    job |= {"size": int(cells.get("size") or cells["length"]), "batch": int(cells["batch"])}
    if source == "neusight":
        job["config"] = configs[cells["model"]]
    memory = [
        int(cells[k]) for k in ("peak_allocated", "peak_reserved", "device_used") if k in cells
    ]
    return Row(
        f"timm {cells['mode']}" if source == "timm" else source,
        cells["card"],
        json.dumps(job),
        family_of(cells["model"]),
        float(cells.get("params") or 1e6 * float(cells.get("params_m", 0))) or None,
        float(cells["step_s"]) if cells.get("time_usable", "1") == "1" else None,
        *memory,
    )
