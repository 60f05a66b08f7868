"""The Ray actor that runs forerun's command line on a node."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forerun.sandbox.helper import kernel

FILE = "\0file"  # as a word of the command, the path of the file that travels with it
MOST_READ_BYTES = 8 * 2**20


class OutputChunk(NamedTuple):
    out: bytes
    err: bytes
    exit_code: int | None


class NodeActor:
    def start(
        self, words: list[str], stdin: bytes, file: bytes, cwd: str | None, more: dict[str, str]
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="forerun-node-")
        paths = [Path(self._folder.name, name) for name in ("out", "err", "file")]
        for path, content in zip(paths, (b"", b"", file), strict=True):
            path.write_bytes(content)
        self._file, self._streams = paths[2], [path.open("rb") for path in paths[:2]]
        # Ray sets this for the CPUs that we book, which are not the job's.
        env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-Pm",
                "forerun",
                *(str(self._file) if w == FILE else w for w in words),
            ],
            stdin=subprocess.PIPE,
            stdout=paths[0].open("ab"),
            stderr=paths[1].open("ab"),
            cwd=cwd,
            env=env | more,
            preexec_fn=lambda: kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin:
            self._process.stdin.write(stdin)

    def read_output(self, wait_s: float) -> OutputChunk:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_s)
        exit_code = self._process.returncode
        out, err = (stream.read(MOST_READ_BYTES) for stream in self._streams)
        return OutputChunk(out, err, None if MOST_READ_BYTES in (len(out), len(err)) else exit_code)

    def finish(self) -> bytes:
        """Stop the command if it still runs, and return the file."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        with self._folder:
            return self._file.read_bytes()
