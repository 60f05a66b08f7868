"""Reach another forerun through a command prefix, such as srun or ssh.

ssh joins its words for a shell and srun does not. So the prefix is given the one word `sh`, and
all else travels on standard input.
"""

import json
import shlex
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import TypeVar

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Progress
from forerun.remote.messages import MARK, Call, read_line

T = TypeVar("T")
PATIENCE_S = 10
_NOT_FOUND = "forerun is not on PATH there"
_SCRIPT = """\
if [ -n {own} ]; then set -- {own}
elif {python} -Pc 'import forerun' 2>/dev/null </dev/null; then set -- {python} -Pm forerun
elif command -v forerun >/dev/null; then set -- forerun
elif [ -x ~/.local/bin/forerun ]; then set -- ~/.local/bin/forerun
else echo {missing}; exit 127; fi
exec "$@" answer <<'END'
{call}
END
"""


def ask(
    prefix: Sequence[str],
    call: Call,
    kind: type[T],
    *,
    program: str,
    env: Mapping[str, str] | None,
    on_progress: Callable[[Progress], None] | None,
) -> T:
    """`program` is forerun's path there, or empty to look for it."""
    script = _SCRIPT.format(
        own=shlex.quote(program),
        python=shlex.quote(sys.executable),
        missing=_NOT_FOUND,
        call=json.dumps(asdict(call)),
    )
    try:
        process = subprocess.Popen(
            [*prefix, "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise ForerunError("via_failed", f"Can't run {prefix[0]!r}: {error.strerror}.") from None
    assert process.stdin and process.stdout
    said: deque[str] = deque(maxlen=12)
    try:
        try:
            with process.stdin:
                process.stdin.write(script)
        except BrokenPipeError:
            said.append("It did not read its standard input.")
        for line in process.stdout:
            if MARK not in line:
                said.append(line.rstrip()[:300])
                if on_progress and line.strip():  # such as that the job is queued
                    on_progress(Progress(elapsed_s=0, activity=said[-1], covered_s=0, ram_bytes=0))
            elif (result := read_line(line, kind, on_progress)) is not None:
                return result
    except KeyboardInterrupt:
        process.terminate()
        raise
    finally:
        process.stdout.close()
        _end(process)
    advice = (
        "Install forerun there, or give its path there in the setting via_program."
        if _NOT_FOUND in said
        else "The prefix must run a command with our standard input and output, as ssh does."
    )
    head = f"`{shlex.join(prefix)}` ended with status {process.returncode}, and gave no answer."
    raise ForerunError("via_failed", "\n".join([head, *(f"  {line}" for line in said), advice]))


def _end(process: subprocess.Popen[str]) -> None:
    for stop in (process.terminate, process.kill):
        try:
            process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            stop()
