"""Read a batch script, for the scheduler that its directives name."""

import os
import re
from pathlib import Path

from forerun.domain.errors import BadFile, UsageError
from forerun.domain.units import MIB
from forerun.schedulers.scripts.lsf import LsfScript
from forerun.schedulers.scripts.pbs import PbsScript
from forerun.schedulers.scripts.script import BatchScript
from forerun.schedulers.scripts.slurm import SlurmScript

MOST_BYTES = 4 * MIB  # Slurm's own limit
_KINDS: tuple[type[BatchScript], ...] = (SlurmScript, PbsScript, LsfScript)
_SUFFIXES = {".pbs": "pbs", ".qsub": "pbs", ".lsf": "lsf", ".bsub": "lsf"}


def read_script(path: Path, system: str | None = None) -> BatchScript:
    """`system` settles it for a script with the directives of several schedulers, or of none."""
    try:
        if path.exists() and not path.is_file():
            raise BadFile(f"{path} is not a file. A batch script is started several times.")
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadFile(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise BadFile(f"{path} is over {MOST_BYTES // MIB} MiB, too large for a batch script.")
    if not data.strip():
        raise BadFile(f"{path} is empty. The shell empties a file that output is redirected to.")
    if b"\0" in data or data.startswith(b"\xef\xbb\xbf"):
        raise BadFile(f"No scheduler runs {path}. Save it as UTF-8 with no byte order mark.")
    if b"\r\n" in data or (b"\r" in data and b"\n" not in data):
        raise BadFile(f"No scheduler runs {path}, whose lines end in CR. Convert it with dos2unix.")
    text = os.fsdecode(data)  # which keeps every byte
    seen = [kind for kind in _KINDS if re.search(f"(?m)^{kind.directive_start}", text)]
    if not seen and (other := re.search(r"(?m)^#(\$|OAR|FLUX:|COBALT|PJM) +-", text)):
        raise BadFile(f"{path} has #{other[1]} directives. forerun reads Slurm, PBS and LSF.")
    wanted = system or (seen[0].system if seen else _SUFFIXES.get(path.suffix.lower(), "slurm"))
    for kind in seen or _KINDS:
        if kind.system == wanted:
            return kind(path, text)
    own = " or ".join(kind.system for kind in seen or _KINDS)
    raise UsageError(f"{path} is a script for {own}, and can't be rewritten --for {wanted}.")
