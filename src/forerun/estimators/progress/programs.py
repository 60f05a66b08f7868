"""What a command's words tell about the part of the job that no gauge can see."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass

from forerun.domain.workload import Workload

MOST_SCRIPT_BYTES = 2**16

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_PREFIXES = {"env", "nice", "ionice", "time", "timeout", "exec", "stdbuf", "nohup", "taskset"}
_CHORES = {"set", "cd", "export", "echo", "printf", "mkdir", "source", ".", "module", "rm", "exit"}
_REPEATERS = {"make", "xargs", "find", "parallel", "ninja", "snakemake", "nextflow"}
_GATHERERS = {"sort", "shuf", "tac"}
# These take any bytes, so a jump in their input can't break them.
_COMPRESSORS = {"xz", "lzma", "gzip", "bzip2", "lzip"}
_STREAMERS = _COMPRESSORS | {
    *("zstd", "pigz", "lz4", "brotli", "unxz", "gunzip", "bunzip2", "xzcat", "zcat", "bzcat"),
    *("md5sum", "sha1sum", "sha256sum", "sha512sum", "b2sum", "cat", "wc", "ffmpeg"),
}
_NOT_COMPRESSING = re.compile(r"-[a-zA-Z0-9]*[dtlr][a-zA-Z0-9]*|--(decomp|uncomp|test|list|rec).*")


@dataclass(frozen=True)
class Programs:
    """The stages of the job's one pipeline; none where it has several commands."""

    stages: tuple[tuple[str, ...], ...]

    @property
    def names(self) -> list[str]:
        return [os.path.basename(stage[0]) for stage in self.stages]

    @property
    def streams(self) -> bool:
        """It is known to end when its input does."""
        return bool(self.stages) and set(self.names) <= _STREAMERS

    @property
    def compresses(self) -> bool:
        alone = len(self.stages) == 1 and self.names[0] in _COMPRESSORS
        return alone and not any(map(_NOT_COMPRESSING.fullmatch, self.stages[0][1:]))

    @property
    def ffmpeg(self) -> tuple[str, ...] | None:
        return self.stages[self.names.index("ffmpeg")] if "ffmpeg" in self.names else None

    @property
    def goes_on(self) -> str | None:
        """Why there is more to the job than any gauge shows."""
        if not self.stages or _REPEATERS & set(self.names):
            return "the job runs several commands, and this is one of them"
        if gatherers := _GATHERERS & set(self.names):
            return f"{min(gatherers)} does most of its work after reading"
        return None


def programs_of(workload: Workload) -> Programs:
    words = _without_prefixes(workload.command)
    script = _shell_script(words, workload)
    if script is None:
        return Programs((words,))
    try:
        commands = [stages for stages in _pipelines(script) if stages[0][0] not in _CHORES]
    except ValueError:  # Quoting that only a shell understands.
        return Programs(())
    if len(commands) != 1 or any(_is_shell(stage, workload) for stage in commands[0]):
        return Programs(())
    return Programs(commands[0])


def _without_prefixes(words: tuple[str, ...]) -> tuple[str, ...]:
    prefixed = False
    for index, word in enumerate(words):
        if os.path.basename(word) in _PREFIXES:
            prefixed = True
        elif not re.match(r"\w+=" + ("|-|[0-9]" if prefixed else ""), word):
            return words[index:]
    return ("export",)


def _is_shell(words: tuple[str, ...], workload: Workload) -> bool:
    return _shell_script(words, workload) is not None


def _shell_script(words: tuple[str, ...], workload: Workload) -> str | None:
    if os.path.basename(words[0]) in _SHELLS:
        for index, word in enumerate(words[1:-1], 1):
            if re.fullmatch(r"-[a-z]*c", word):
                return words[index + 1]
        paths = (workload.cwd / word for word in words[1:])
        return next((_text(str(path)) for path in paths if os.path.isfile(path)), "")
    local = str(workload.cwd / words[0])
    path = local if "/" in words[0] else shutil.which(words[0], path=workload.env.get("PATH"))
    if not path or not os.path.isfile(path) or os.path.basename(path) in _STREAMERS:
        return None
    text = _text(path)
    return text if re.match(rf"#!.*\b({'|'.join(_SHELLS)})\b", text) else None


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(MOST_SCRIPT_BYTES)
    except OSError:
        return ""


def _pipelines(script: str) -> list[tuple[tuple[str, ...], ...]]:
    lines = re.sub(r"(?m)(^|\s)#.*$", "", script).replace("\\\n", " ")
    lexer = shlex.shlex(lines, posix=True, punctuation_chars="();|&<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[list[str]]] = [[[]]]
    for token in lexer:
        if token.strip("\n") in ("|", "|&"):
            commands[-1].append([])
        elif token and not token.strip("();|&\n"):
            commands.append([[]])
        else:
            commands[-1][-1].append(token)
    return [
        tuple(_without_prefixes(tuple(stage)) for stage in stages if stage)
        for stages in commands
        if any(stages)
    ]
