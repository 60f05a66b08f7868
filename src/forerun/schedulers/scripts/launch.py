"""A batch script as the job that its scheduler would start, but on this machine alone."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from forerun.domain.errors import BadFile, ForerunError
from forerun.domain.workload import Workload
from forerun.schedulers.scripts.script import JOB_ID, BatchScript, Start

_STOOD_IN = ("srun", "scontrol", "sbatch", "scancel", "qsub", "qdel", "bsub", "bkill")
# Those of an allocation that forerun itself runs in. A scheduler's own settings stay.
_OUTER_JOB = re.compile(r"SLURM_(?!CONF)|SLURMD_|PBS_(?!CONF|EXEC|SERVER)|LSB_(?:D?JOB|.*HOSTS)")
_NODE_DISK = re.compile(
    r"\$\{?(SLURM_(?:JOB_)?(?:TMPDIR|SCRATCH)|PBS_JOBFS|LOCAL_SCRATCH|L_?SCRATCH(?:_JOB)?|SNIC_TMP"
    r"|__LSF_JOB_TMPDIR__)\b"
)
# MPI's launchers would otherwise ask the scheduler for hosts, and refuse more ranks than cores.
_LOCAL_MPI = {
    "OMPI_MCA_plm": "^slurm,tm,lsf",
    "OMPI_MCA_ras": "^slurm,tm,lsf",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_plm": "^slurm,tm,lsf",
    "PRTE_MCA_ras": "^slurm,pbs,lsf",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "HYDRA_LAUNCHER": "fork",
    "I_MPI_HYDRA_BOOTSTRAP": "fork",
}


class Launcher:
    """`folder` is where the stand-ins for the scheduler's commands are kept."""

    def __init__(
        self,
        script: BatchScript,
        arguments: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        folder: Path,
    ) -> None:
        self._script, self._cwd, self._folder = script, cwd, folder
        self._env = {name: value for name, value in env.items() if not _OUTER_JOB.match(name)}
        self._env |= script.exports
        # Schedulers set TMPDIR, and many sites name a node's own disk too.
        temporary = self._env.setdefault("TMPDIR", "/tmp")
        self._env = dict.fromkeys(_NODE_DISK.findall(script.body), temporary) | self._env
        self._command = (*_interpreter(script), os.path.abspath(script.path), *arguments)

    def job(self, cpus: int, index: int | None, memory_bytes: int | None = None) -> Workload:
        script = self._script
        start = Start(
            cpus=cpus,
            memory_bytes=memory_bytes,
            index=index,
            host=platform.node(),
            submit_folder=str(self._cwd),
        )
        env = self._env | script.variables(start) | self._stand_ins(start)
        cwd = self._cwd
        if script.folder:
            cwd = Path(env.get("HOME", cwd)) if script.folder == "~" else cwd / script.folder
            if not cwd.is_dir():
                raise BadFile(f"{script.path} starts in {cwd}, which is not a folder here.")
        stdin = None
        if script.stdin:
            stdin = cwd / re.sub("%[aI]", str(index or 0), script.stdin)
            if not stdin.exists():
                raise BadFile(f"{script.path} takes its input from {stdin}, which is not here.")
        return Workload(command=self._command, cwd=cwd, env=env | {"PWD": str(cwd)}, stdin=stdin)

    def missing_tools(self) -> list[str]:
        """Those that the script's software comes from. It goes on without them."""
        env, body = self._env, self._script.body
        found = {
            "module": env.keys() & {"MODULESHOME", "MODULEPATH", "BASH_FUNC_module%%"},
            "conda": "CONDA_EXE" in env,
        }
        # A profile may define them.
        if {"-l", "--login"} & set(self._command[1:2]) or re.search(
            r"(?m)^\s*(source|\.|eval) ", body
        ):
            return []
        return [
            name
            for name, known in found.items()
            if re.search(rf"(?m)^\s*{name} +(load|add|activate)", body)
            and not (known or shutil.which(name, path=env.get("PATH")))
        ]

    def _stand_ins(self, start: Start) -> dict[str, str]:
        script, shape, source = self._script, self._script.shape, files(__package__)
        commands = (source / "stand_ins.sh").read_text()
        for name in _STOOD_IN:
            self._keep(f"bin/{name}", commands)
        env = _LOCAL_MPI | {
            "PATH": f"{self._folder / 'bin'}:{self._env.get('PATH', os.defpath)}",
            "BASH_ENV": self._keep("failures.bash", (source / "failures.bash").read_text()),
            "BATCH_PROBE_BASH_ENV": self._env.get("BASH_ENV", ""),
            "BATCH_PROBE_FOLDER": str(self._cwd),
            "OMPI_MCA_orte_set_default_slots": str(shape.tasks),
            "BATCH_PROBE_SHAPE": f"{shape.nodes} {shape.tasks} {JOB_ID}",
        }
        if hosts := script.host_file(start):
            variable, lines = hosts
            env[variable] = self._keep(f"hosts-{start.host}-{lines}", f"{start.host}\n" * lines)
        return env

    def _keep(self, name: str, text: str) -> str:
        """A file is written only when it differs, since a change would outdate the history."""
        path = self._folder / name
        try:
            if not path.is_file() or path.read_text() != text:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                    file.write(text)
                os.chmod(file.name, 0o700)
                os.replace(file.name, path)
        except OSError as error:
            message = f"Can't write {path}: {error.strerror}. Set FORERUN_HOME to another folder."
            raise ForerunError("no_scratch", message) from None
        return str(path)


def _interpreter(script: BatchScript) -> list[str]:
    first = script.text.partition("\n")[0]
    if script.shell:
        return [script.shell]
    if not first.startswith("#!") or not first[2:].strip():
        if script.system == "slurm":
            raise script.error(
                1, "sbatch needs the first line to name a shell, as #!/bin/bash does."
            )
        return ["/bin/bash"]
    words = first[2:].strip().split(None, 1)
    if os.path.basename(words[0]) == "env" and words[1:]:
        words = words[1].removeprefix("-S").split()
    if os.path.basename(words[0]) == "sh":  # Only bash tells us of a command that fails.
        words[0] = shutil.which("bash") or words[0]
    return words
