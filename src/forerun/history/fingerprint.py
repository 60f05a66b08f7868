"""Decide what a job depends on, from the files that it used and those that it names."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from itertools import islice

from forerun.domain.files import SERVER, FileUse, Fingerprint, Mark, Role
from forerun.domain.workload import Workload
from forerun.history.file_state import ABSENT, IN_FLUX, MOST_IN_FOLDER, Present, members, suffix_of
from forerun.history.identity import program
from forerun.history.references import Mentions, is_code, is_library, mentions
from forerun.history.resumes import looked_for

MOST_DATA_FILES = 300  # The rest are covered by their folders.
MOST_FOLDERS = 40
MOST_IN_PACKAGE = 300
# These change a job's speed or memory whether or not its own code names them.
_TUNING = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("NUMBA_NUM_THREADS", "NUMBA_DISABLE_JIT", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"),
    *("JULIA_NUM_THREADS", "GOMAXPROCS", "OMP_WAIT_POLICY", "OMP_PROC_BIND", "XZ_OPT"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "PYTORCH_CUDA_ALLOC_CONF", "XLA_FLAGS"),
    *("JAX_PLATFORMS", "KERAS_BACKEND", "TORCH_COMPILE_DISABLE", "JAVA_TOOL_OPTIONS"),
    *("PYTHONPATH", "PYTHONOPTIMIZE", "PYTHONMALLOC", "PYENV_VERSION", "LD_PRELOAD"),
    *("LD_LIBRARY_PATH", "MALLOC_ARENA_MAX", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"),
    *("LC_ALL", "LC_COLLATE", "NODE_OPTIONS", "GOMEMLIMIT", "PYTHON_CPU_COUNT"),
    *("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID", "LSB_JOBINDEX"),
    *("SLURM_CPUS_PER_TASK", "SLURM_NTASKS", "NCPUS", "LSB_DJOB_NUMPROC"),
)
_EVER_CHANGING = frozenset(("PWD", "OLDPWD", "SHLVL", "RANDOM", "SLURM_JOB_ID", "SLURM_JOBID"))
_SYSTEM = re.compile(r"/(?:proc|sys|etc|dev(?!/shm/)|run(?!/media/)|memfd:.*)(?:/|$)")
_COMPILED = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]*")


def fingerprint(workload: Workload, use: FileUse, *, since_s: float, ours: str) -> Fingerprint:
    """`since_s` is when the job began, and `ours` is forerun's own folder."""
    cwd, job = os.path.realpath(workload.cwd), workload.at(workload.knobs)
    files = _Files(use, int(since_s * 1e9), os.path.realpath(ours))
    given = (str(path) for path in (program(job), job.dataset, job.stdin) if path)
    used = files.inputs({*use.read, *use.seen, *given})
    named = mentions(job.command, used, cwd, job.env.get("HOME", ""))
    for pattern in named.sought:
        if not any(fnmatch(path, pattern) for path in use.written):
            named.patterns.add(pattern)
            if "*" not in (parent := os.path.dirname(pattern)) and not os.path.exists(parent):
                named.absent.add(parent)
    used |= files.inputs(named.paths | named.absent)
    paths = {path for path in used if not os.path.isdir(path)}
    folders = (used - paths) | files.inputs(use.listed)
    paths |= _imported(folders, paths)
    roles: dict[Role, list[str]] = defaultdict(list)
    for path in sorted(paths, key=lambda path: (path not in named.paths, path)):
        roles["library" if is_library(path) else "code" if is_code(path) else "data"].append(path)
    marks = [*islice(_folder_marks(files, folders, roles, named, cwd), MOST_FOLDERS)]
    del roles["data"][MOST_DATA_FILES:]
    marks += [Mark(role, path, 0, 0) for role, members_ in roles.items() for path in members_]
    finds_programs = not os.path.basename(job.command[0]).startswith("python")
    variables = {*_TUNING, *named.variables, *["PATH"] * finds_programs} - _EVER_CHANGING
    marks += [Mark("variable", name, 0, 0) for name in sorted(variables)]
    marks += [SERVER] * use.connected
    present = Present(job.env)
    # Once these exist, the job may resume from them, and so do other work.
    resumed = looked_for(
        use.created - used, {"": " ".join(job.command), **named.scripts}, job.command
    )
    return tuple(Mark("data", path, ABSENT, 0) for path in resumed) + tuple(
        mark._replace(size_bytes=IN_FLUX)
        if mark.role not in ("folder", "variable") and files.is_fresh(mark.path)
        else present.of(mark)
        for mark in marks
    )


class _Files:
    """Tells a job's inputs from its outputs."""

    def __init__(self, use: FileUse, since_ns: int, ours: str) -> None:
        self._use, self._since_ns, self._ours = use, since_ns, ours

    def inputs(self, paths: Iterable[str]) -> set[str]:
        sources = (_source_of(path) for path in paths if path and not self._is_output(path))
        return {path for path in sources if not _SYSTEM.match(path) and not self._is_ours(path)}

    def is_fresh(self, path: str) -> bool:
        try:
            return self._is_recent(os.stat(path))
        except (OSError, ValueError):
            return False

    def outputs_in(self, folder: str, *, deep: bool) -> set[str]:
        found = members(folder, deep=deep, most=MOST_IN_FOLDER)
        fresh = {path for path, status in found if self._is_recent(status)}
        written = {p for p in self._use.written if p.startswith(folder + "/")}
        return {p for p in fresh | written if "/__pycache__" not in p}

    def _is_recent(self, status: os.stat_result) -> bool:
        """Allows for a file server's clock skew, but not for archived files dated far ahead."""
        return self._since_ns < status.st_mtime_ns < time.time_ns() + 60 * 10**9

    def _is_output(self, path: str) -> bool:
        """A file that is read before it is written, such as a checkpoint, is an input."""
        if path in self._use.read or path.endswith((".py", ".sh")):
            return path in self._use.written and not os.path.exists(path)
        return path in self._use.written or (self.is_fresh(path) and not os.path.isdir(path))

    def _is_ours(self, path: str) -> bool:
        inside = os.path.dirname(path) == self._ours and os.path.basename(path).startswith(
            "history"
        )
        return (
            inside
            or path.startswith((self._ours + "/locks", self._ours + "/pending"))
            or path.endswith(" (deleted)")
        )


def _source_of(path: str) -> str:
    compiled = _COMPILED.fullmatch(path)
    return f"{compiled[1]}/{compiled[2]}.py" if compiled else path


def _imported(folders: set[str], known: set[str]) -> set[str]:
    """All modules of the packages whose folder was listed but whose files were not seen."""
    entered = {m[0] for path in known if (m := re.match(r".*-packages/[^/]+(?=/.*\.py$)", path))}
    packages = [f for f in folders - entered if re.fullmatch(r".*-packages/[^/]+", f)]
    return {
        path
        for package in packages
        for path, _ in members(package, deep=True, most=MOST_IN_PACKAGE)
        if path.endswith((".py", ".so"))
    }


def _folder_marks(
    files: _Files, folders: set[str], roles: dict[Role, list[str]], named: Mentions, cwd: str
) -> Iterator[Mark]:
    """Marks for data folders, and for same-suffix siblings of files that no code names."""
    trees: list[str] = []
    for folder in sorted(folders):
        inside = folder.rstrip("/") + "/"
        holds_code = any(path.startswith(inside) for path in [cwd + "/", *roles["code"]])
        general = folder.count("/") < 2 or folder.endswith(("/__pycache__", "/tmp", "/bin"))
        if holds_code or general or is_library(inside) or inside.startswith(tuple(trees)):
            continue
        if not files.outputs_in(folder, deep=True):
            trees.append(inside)
            yield Mark("folder", folder, 0, 0)
    found = [
        p for p in roles["data"] if os.path.basename(p) not in named.names and os.path.isfile(p)
    ]
    patterns = [p for p in named.patterns if suffix_of(p) and os.path.isdir(os.path.dirname(p))]
    kinds = set(map(suffix_of, roles["data"]))  # Their folders are marked through `found`.
    patterns = [pattern for pattern in patterns if suffix_of(pattern) not in kinds]
    for folder, suffix in sorted({(os.path.dirname(p), suffix_of(p)) for p in found + patterns}):
        if not (folder + "/").startswith(tuple(trees)) and not _SYSTEM.match(folder):
            outputs = files.outputs_in(folder, deep=False) | _our_output()
            skip = sorted(os.path.basename(p) for p in outputs if os.path.dirname(p) == folder)
            yield Mark("folder", folder, 0, 0, suffix, tuple(skip[:MOST_DATA_FILES]))


def _our_output() -> set[str]:
    return {os.path.realpath(f"/proc/self/fd/{fd}") for fd in (1, 2)}
