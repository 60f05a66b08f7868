"""The one place where failures become messages and exit statuses."""

import io
import os
import signal
import sys
from contextlib import suppress
from itertools import takewhile
from typing import NoReturn

import click

from forerun.cli.commands import forerun
from forerun.domain.errors import ForerunError, UsageError

_NO_ANSWER = 1
_WRONG_USAGE = 2
_NO_FIT = 3
_RUN_FAILED = 125  # As `env` and `timeout` do: the lower statuses are the job's.


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A job's text may not fit the locale.
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _exit_status(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
        sys.exit(status)
    except OSError as error:  # Even the report of a failure could not be written.
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            sys.exit(141)
        with suppress(OSError):
            os.write(2, f"forerun: Can't write the output: {error.strerror}.\n".encode())
        sys.exit(_NO_ANSWER)


def _exit_status(words: list[str]) -> int:
    try:
        with forerun.make_context("forerun", list(words)) as context:
            return int(forerun.invoke(context) or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "forerun"
        return _fail(UsageError(f"{error.format_message()}\nSee `{path} --help`."), words)
    except ForerunError as error:
        return _fail(error, words)
    except KeyboardInterrupt as stop:
        _fail(ForerunError("interrupted", "Interrupted."), words)
        return 128 + int(stop.args[0] if stop.args else signal.SIGINT)
    except BrokenPipeError:
        raise
    except OSError as error:
        return _fail(ForerunError("system_error", f"The system refused: {error}"), words)
    except Exception as error:
        import traceback

        traceback.print_exc()
        return _fail(ForerunError("internal_error", f"This is a bug in forerun: {error!r}"), words)


def _fail(error: ForerunError, words: list[str]) -> int:
    from forerun.report.as_json import error_json
    from forerun.report.text import many_lines

    is_run = words[:1] == ["run"] or words[:2] == ["fleet", "run"]
    # Wrong usage may stop the parser before it reaches --json, so look at the words themselves.
    if not is_run and _asks_for_json(words):
        click.echo(error_json(error))
    else:
        click.echo(f"forerun: {many_lines(error.message)}", err=True)
    if is_run:
        return _RUN_FAILED
    return {"usage": _WRONG_USAGE, "no_fit": _NO_FIT}.get(error.code, _NO_ANSWER)


def _asks_for_json(words: list[str]) -> bool:
    if "--" in words or words[:1] not in (["predict"], ["plan"]):
        return "--json" in takewhile(lambda word: word != "--", words)
    # Without `--`, a --json after the command's first word is the job's own.
    command = forerun.get_command(click.Context(forerun), words[0])
    assert command
    context = command.make_context(words[0], words[1:], resilient_parsing=True)
    return words.count("--json") > (context.params.get("command") or ()).count("--json")
