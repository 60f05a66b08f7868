"""The process that holds one job: it confines it, reaps it, and kills it if forerun dies."""

import _socket
import _thread
import errno
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from forerun.sandbox.helper import family, kernel, namespaces, protocol, seccomp
from forerun.sandbox.helper.confinement import Confinement
from forerun.sandbox.helper.protocol import JobSpec, SetUpStep, StepError
from forerun.sandbox.helper.socket_guard import HANDOVER_FLAGS
from forerun.sandbox.helper.traced import Traced

_COMMANDS = 0


def main() -> NoReturn:
    """Follow `protocol`: commands come on standard input, reports go to the descriptor in argv."""
    reports = int(sys.argv[1])
    for fd in map(int, sys.argv[1:]):
        os.set_inheritable(fd, False)
    for number in (signal.SIGINT, signal.SIGCHLD):  # The caller may have ignored SIGCHLD.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        if fields := protocol.receive(_COMMANDS):
            _supervise(JobSpec(*fields), reports)
    except StepError as error:
        protocol.send(reports, protocol.FAILED, *error.args)
    os._exit(0)


def _supervise(spec: JobSpec, reports: int) -> None:
    with SetUpStep("cgroup"):
        cgroup_fds = [os.open(path, os.O_WRONLY) for path in spec.procs_files]
    entered = namespaces.enter(spec) if spec.backend == "namespaces" else None
    confinement: Confinement | None = None if entered or spec.backend == "none" else Traced(spec)
    # The job's parent is a child of ours: the first process of the PID namespace if there is one,
    # and not charged for the CPU time of the set-up. If it dies, we end the job.
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    if parent := os.fork():
        os.waitpid(parent, 0)
        _kill_all()
        return
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    host_pid = int(os.readlink("/proc/self"))
    if entered:
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        confinement = namespaces.Namespaces(spec, entered)
    protocol.send(reports, protocol.READY, host_pid, confinement.copies if confinement else "")
    if protocol.receive(_COMMANDS) != (protocol.GO,):
        return
    try:
        job, progress, link = _spawn(spec, confinement, cgroup_fds)
        if confinement and confinement.traced:
            _trace(job, progress, link, reports, confinement)
        else:
            passed = link.recvmsg(1, _socket.CMSG_SPACE(4))[1]
            _report_start(progress, reports)
            listener = int.from_bytes(passed[0][2], "little") if passed else None
            _serve(job, reports, listener, confinement.judges if confinement else {})
    finally:
        _kill_all()
        if confinement:
            confinement.clean_up()


def _spawn(
    spec: JobSpec, confinement: Confinement | None, cgroup_fds: list[int]
) -> tuple[int, int, _socket.socket]:
    """Start the job. Returns its pid, a pipe that tells of its start, and a socket to it."""
    progress, progress_in = os.pipe()  # Closed by a successful exec.
    ours, theirs = _socket.socketpair()
    if not (pid := os.fork()):
        try:
            _prepare(spec, confinement, cgroup_fds)
            if confinement:
                _confine(confinement, theirs)
            _execute(spec, progress_in)
        except StepError as error:
            protocol.send(progress_in, protocol.FAILED, *error.args)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(127)
    os.close(progress_in)
    theirs.close()
    return pid, progress, ours


def _report_start(progress: int, reports: int) -> None:
    last: tuple[object, ...] = (protocol.FAILED, "start", 0, "the process died before its exec")
    while message := protocol.receive(progress):
        last = message
    protocol.send(reports, *last)


def _prepare(spec: JobSpec, confinement: Confinement | None, cgroup_fds: list[int]) -> None:
    os.setsid()
    with SetUpStep("stdin"):
        substituted = confinement and spec.stdin in dict(spec.substitutes)
        copies = confinement.copies if confinement and substituted else ""
        os.dup2(os.open(copies + spec.stdin, os.O_RDONLY), 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # If the machine runs out, the probe goes first.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The host's crash handler would keep a dump.
    with SetUpStep("cwd"):
        os.chdir(spec.cwd)
    with SetUpStep("cgroup"):
        for fd in cgroup_fds:
            os.write(fd, b"0")


def _confine(confinement: Confinement, supervisor: _socket.socket) -> None:
    confinement.restrict()
    if confinement.traced:
        supervisor.recv(1)  # Until it has attached.
    try:
        listener = seccomp.install(confinement.rules, traced=confinement.traced)
    except OSError as error:
        if confinement.needs_filter:
            raise StepError("seccomp", error) from error
        return
    if listener is not None:
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, "little"))
        supervisor.sendmsg([b"."], [rights], HANDOVER_FLAGS)


def _execute(spec: JobSpec, progress: int) -> None:
    kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
    protocol.send(progress, protocol.STARTED, time.monotonic())
    name = spec.command[0]
    # Not os.execvpe: it imports a module, and writing that bytecode would deadlock the filter.
    folders = [""] if "/" in name else spec.env.get("PATH", os.defpath).split(":")
    failure = OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    for folder in folders:
        try:
            os.execve(os.path.join(folder, name), spec.command, spec.env)
        except OSError as error:
            if os.path.lexists(os.path.join(folder, name)):
                failure = error
    raise StepError("exec", failure)


def _serve(job: int, reports: int, listener: int | None, judges: dict[str, seccomp.Judge]) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    poll = select.poll()
    for watched in (_COMMANDS, woken, listener):
        if watched is not None:
            poll.register(watched, select.POLLIN)
    _reap(job, reports)
    stopping = False
    while True:
        if stopping:  # Again after each death, for what was forked meanwhile.
            family.kill_descendants()
        for fd, events in poll.poll():
            if fd == woken:
                os.read(woken, 4096)
                _reap(job, reports)
            elif fd == listener and events & select.POLLIN:
                seccomp.answer(fd, judges)
            elif fd == listener:
                poll.unregister(fd)
            elif protocol.receive(_COMMANDS):
                stopping = True
            else:
                return


def _trace(
    job: int, progress: int, link: _socket.socket, reports: int, confinement: Confinement
) -> None:
    """Like `_serve`. This thread only ever waits for the job, and another for forerun."""
    from forerun.sandbox.helper import tracer

    with SetUpStep("ptrace"):
        tracer.attach(job)
    with suppress(BrokenPipeError):  # It has failed already, and `progress` says why.
        link.send(b".")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # One for each process.
    (dismissed := _thread.allocate_lock()).acquire()
    over: list[bool] = []

    def obey() -> None:
        more = protocol.receive(_COMMANDS)
        while not over:
            family.kill_descendants()
            time.sleep(0.002)
        while more:
            more = protocol.receive(_COMMANDS)
        dismissed.release()

    _thread.start_new_thread(obey, ())
    tracing = tracer.Tracer(confinement.judges, confinement.faults)
    started = False
    with suppress(ChildProcessError):
        while True:
            pid, status, usage = tracing.step()
            if pid != job or (started and os.WIFSTOPPED(status)):
                continue
            if not started and (tracer.is_exec(status) or not os.WIFSTOPPED(status)):
                _report_start(progress, reports)
                started = True
            if not os.WIFSTOPPED(status):
                _report_end(reports, status, usage, confinement.faults)
    over.append(True)
    dismissed.acquire()


def _kill_all() -> None:
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                family.kill_descendants()
                time.sleep(0.002)


def _reap(job: int, reports: int) -> None:
    with suppress(ChildProcessError):
        while (ended := os.wait4(-1, os.WNOHANG))[0]:
            if ended[0] == job:
                _report_end(reports, ended[1], ended[2], {})


def _report_end(
    reports: int, status: int, usage: resource.struct_rusage, faults: dict[str, str]
) -> None:
    code = os.waitstatus_to_exitcode(status)
    details = (time.monotonic(), tuple(usage), faults)
    protocol.send(reports, protocol.ENDED, code if code >= 0 else 128 - code, *details)
