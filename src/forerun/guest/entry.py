"""Get between the interpreter and the user's source, leaving the job as Python would set it up."""

from __future__ import annotations

import atexit
import json
import os
import sys
from importlib.machinery import SourceFileLoader
from time import monotonic
from types import CodeType, FrameType, TracebackType
from typing import Any

from . import devices, opened, stacks, stopwatch
from .events import CHANNEL_VARIABLE, SETTINGS_FILE, GuestLoaded, Peaks, Settings
from .hooks import Hooks
from .libraries import LOOP_ADAPTERS, MODULE_ADAPTERS
from .rewrite import compile_source
from .runtime import Runtime
from .statements import statements_of
from .usage import private_ram_bytes

_HOME = os.path.dirname(__file__)
_OURS = _HOME.removesuffix("guest")  # the stand-in too


def start(began_s: float, ram_before_bytes: int) -> None:
    """Called by sitecustomize, with the time and memory from before we were imported."""
    channel = os.environ[CHANNEL_VARIABLE]
    with open(os.path.join(channel, SETTINGS_FILE), encoding="utf-8") as file:
        runtime = Runtime(channel, Settings(*json.load(file)), monotonic)
    if runtime.settings.timed is not None:
        stopwatch.watch_sleep()
    Hooks(runtime).install()
    _rewrite_imports(runtime)
    _watch_files(runtime)
    stacks.answer_questions(runtime)
    os.register_at_fork(after_in_child=runtime.forked)
    if runtime.settings.card:
        boot = __import__("_forerun_standin.boot").boot
        devices.stand_in = boot.start(channel, json.loads(runtime.settings.card), runtime.clock)
    atexit.register(_finish, runtime)
    runtime.clock.overhead.total_s += runtime.clock.started_s - began_s
    runtime.trace.emit(GuestLoaded(began_s, private_ram_bytes() - ram_before_bytes))
    if sys.argv[0] != "-m":  # That way the main module comes through the import system.
        sys.setprofile(lambda frame, event, _: _catch_main(frame, event, runtime))


def _finish(runtime: Runtime) -> None:
    statements_of(runtime).leave()
    runtime.paddings.review()
    devices.report(runtime.trace)
    runtime.trace.emit(Peaks(0, 0))


def _catch_main(frame: FrameType, event: str, runtime: Runtime) -> None:
    """A script bypasses the import system, so run ours in place of it as it is about to start."""
    main = sys.modules["__main__"].__dict__
    if event != "call" or frame.f_globals is not main:
        return
    sys.setprofile(None)
    file = frame.f_code.co_filename
    source = _main_source(file)
    runtime.code.files.add(file)
    code = compile_source(source, file, runtime) if source else None
    if code is None:
        return
    try:
        sys.call_tracing(exec, (code, main))
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:
        trace = _without_ours(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        raise SystemExit(1) from None
    raise SystemExit


def _main_source(file: str) -> bytes | None:
    if sys.argv[0] == "-c":
        with open("/proc/self/cmdline", "rb") as command:
            source = command.read().split(b"\0")[:-1][-len(sys.argv)]
        return None if source.startswith(b"-") else source
    if not os.path.isfile(file) or file.endswith(".pyc"):
        return None
    with open(file, "rb") as script:
        return script.read()


def _without_ours(trace: TracebackType | None) -> TracebackType | None:
    kept = []
    while trace:
        if not trace.tb_frame.f_code.co_filename.startswith(_OURS):
            kept.append(trace)
        trace = trace.tb_next
    for entry, following in zip(kept, [*kept[1:], None]):
        entry.tb_next = following
    return kept[0] if kept else None


def _rewrite_imports(runtime: Runtime) -> None:
    """Rewritten code is never cached, so no later run of the job can pick it up."""
    plain = SourceFileLoader.get_code
    libraries = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(_HOME) + os.sep)

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        file = str(loader.path)
        installed = stacks.is_installed(file) and not runtime.settings.opens(file)
        if (name in MODULE_ADAPTERS or name in LOOP_ADAPTERS) and not runtime.settings.opens(file):
            with runtime.clock.overhead:
                from .libraries.rewrite import compile_library

                return compile_library(name, loader.get_data(file), file, runtime)
        is_main = sys._getframe(1).f_code.co_name == "_get_module_details"
        standard = file.startswith(libraries) and not stacks.is_installed(file)
        if (installed and not is_main) or standard:
            return plain(loader, name)
        runtime.code.files.add(file)
        return compile_source(loader.get_data(file), file, runtime) or plain(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _watch_files(runtime: Runtime) -> None:
    used = opened.Opened(runtime.trace.channel)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in opened.EVENTS:
            try:
                used.audit(event, arguments)
                runtime.short_files.audit(event, arguments, runtime.stack)
            except (OSError, TypeError, ValueError):
                return

    sys.addaudithook(audit)
