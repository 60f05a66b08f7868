"""Start the sandbox's own processes, and talk to a supervisor."""

import os
import select
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from forerun.domain.errors import ForerunError
from forerun.sandbox.helper import protocol
from forerun.sandbox.helper.protocol import JobSpec

OUTPUT_TAIL_BYTES = 64 * 2**10
_MOST_FRESH_BLOCKS = 256
_FRESH_BLOCK_BYTES = 16 * 2**10
_SET_UP_TIMEOUT_S = 60.0
_EXIT_TIMEOUT_S = 10.0
# An empty stand-in for the top package, so that nothing but the helper's own modules is imported.
_BOOTSTRAP = (
    "import sys; top = sys.modules['forerun'] = type(sys)('forerun'); top.__path__ = [{top!r}]; "
    "from forerun.sandbox.helper.{module} import main; main()"
)


def start_helper(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Run a helper's `main` in its own session, out of reach of Ctrl-C and of Python settings."""
    code = _BOOTSTRAP.format(top=str(Path(__file__).parents[1]), module=module)
    utf8 = int(sys.getfilesystemencoding() == "utf-8")
    kept = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", f"utf8={utf8}", "-c", code, *arguments],
        stdin=subprocess.PIPE,
        bufsize=0,
        cwd="/",
        env={name: os.environ[name] for name in kept if name in os.environ},
        start_new_session=True,
        **options,
    )


class HostError(ForerunError):
    """No backend can work on this host. `doctor` shows the reason and the remedy apart."""

    def __init__(self, code: str, reason: str, remedy: str) -> None:
        super().__init__(code, f"{reason} {remedy}")
        self.reason, self.remedy = reason, remedy
        self.args = (code, reason, remedy)  # So that it survives pickling.


def full_disk(folder: str) -> HostError:
    return HostError(
        "no_scratch",
        f"A probe needs room for its throw-away files, and the disk or quota of {folder} is full.",
        "Free some space there, or set FORERUN_SCRATCH to a folder on another local disk.",
    )


class SetUpError(Exception):
    """The supervisor could not start the job."""

    def __init__(self, step: str, errno: int, text: str) -> None:
        super().__init__(f"{step}: {text}")
        self.step, self.errno, self.text = step, errno, text


class Supervisor:
    """Forerun's end of `protocol`. It also keeps the tail of the job's output."""

    def __init__(self, spec: JobSpec, lock_fd: int) -> None:
        self._reports, reports_in = os.pipe()
        self._output, output_in = os.pipe()
        self._tail = bytearray()
        self._fresh: deque[bytes] = deque(maxlen=_MOST_FRESH_BLOCKS)
        self._closed = False
        try:
            self._process = start_helper(
                "supervisor",
                str(reports_in),
                str(lock_fd),
                pass_fds=(reports_in, lock_fd),
                stdout=output_in,
                stderr=output_in,
            )
        finally:
            os.close(reports_in)
            os.close(output_in)
        self._reader = threading.Thread(target=self._drain, name="forerun-output", daemon=True)
        self._reader.start()
        self.send(*spec)

    @property
    def output(self) -> str:
        return self._tail[-OUTPUT_TAIL_BYTES:].decode(errors="replace")

    def fresh_output(self) -> str:
        """What came since the last call; the newest part of it, if that was much."""
        blocks = [self._fresh.popleft() for _ in range(len(self._fresh))]
        return b"".join(blocks)[-OUTPUT_TAIL_BYTES:].decode(errors="replace")

    def send(self, *message: object) -> None:
        assert self._process.stdin
        with suppress(ValueError):  # Closed by another thread.
            protocol.send(self._process.stdin.fileno(), *message)

    def report(self, timeout_s: float) -> tuple[Any, ...] | None:
        """The next report: None if there is none yet, () if the supervisor is gone."""
        poll = select.poll()
        poll.register(self._reports, select.POLLIN)
        return protocol.receive(self._reports) if poll.poll(timeout_s * 1000) else None

    def expect(self, kind: int) -> tuple[Any, ...]:
        """The fields of the next report of the set-up."""
        report = self.report(_SET_UP_TIMEOUT_S)
        if report is None:
            raise SetUpError("start", 0, "the set-up hangs, as it does on a stale network mount")
        if not report:
            self.close()
            raise SetUpError("start", 0, self.output.strip() or "the sandbox's process died")
        if report[0] != kind:
            raise SetUpError(*report[1:])
        return report[1:]

    def close(self) -> None:
        """End the supervisor, and with it every process of the job."""
        if self._closed:
            return
        self._closed = True
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._reader.join(1.0)
        os.close(self._reports)

    def _drain(self) -> None:
        while block := os.read(self._output, OUTPUT_TAIL_BYTES):
            self._fresh.append(block[-_FRESH_BLOCK_BYTES:])
            self._tail += block
            del self._tail[:-OUTPUT_TAIL_BYTES]
        os.close(self._output)
