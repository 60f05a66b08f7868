"""The list of scripts, and their inputs. ../README.md describes the list's keys."""

import shutil
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.catalogue import BenchmarkError, Job

LIST = Path(__file__).with_name("scripts.toml")
HALVES = ("development", "held-out")


@dataclass(frozen=True, kw_only=True)
class Script:
    name: str
    repository: str
    commit: str
    half: str
    area: str
    command: str
    cwd: str = "."
    inputs: dict[str, str] = field(default_factory=dict)
    prepare: str | None = None
    stdin: str | None = None


def load(path: Path = LIST) -> list[Script]:
    scripts = []
    for repository, shared in tomllib.loads(path.read_text()).items():
        for name, own in shared.pop("scripts").items():
            scripts.append(Script(name=name, repository=repository, **(shared | own)))
    return scripts


def as_job(script: Script, folder: Path, python: Path) -> Job:
    """Makes those of its inputs that `folder` does not have yet."""
    source = folder / script.repository
    if not source.is_dir():
        raise BenchmarkError(f"Put {script.repository}, at commit {script.commit}, in {source}.")
    return Job(
        name=script.name,
        folder=source,
        cwd=script.cwd,
        command=script.command,
        sizes={"full": ""},
        started=None,
        phases=(),
        stops_early=False,
        quick=False,
        prepare=script.prepare,
        stdin=script.stdin,
        inputs={at: _input(kind, folder / "inputs", python) for at, kind in script.inputs.items()},
    )


def _input(kind_and_count: str, folder: Path, python: Path) -> Path:
    path = folder / kind_and_count.replace(" ", "-")
    if not path.exists():
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as unfinished:
            made = Path(unfinished, path.name)
            maker = [python, LIST.with_name("inputs.py"), *kind_and_count.split(), made]
            if subprocess.run(maker).returncode:
                raise BenchmarkError(f"The input `{kind_and_count}` was not made.")
            shutil.move(made, path)
    return path
