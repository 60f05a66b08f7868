"""Keeps a job that shares the host's process ids from signalling or retuning other processes."""

import errno
import os

from forerun.sandbox.helper import family, seccomp
from forerun.sandbox.helper.seccomp import ALLOW, ASK, Bpf, Judge, Syscall

_SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_TUNING = (
    "prlimit64",
    "process_vm_writev",
    "sched_setparam",
    "sched_setscheduler",
    "sched_setaffinity",
    "sched_setattr",
)


def rules() -> dict[str, Bpf]:
    ask, allow = seccomp.always(ASK), seccomp.always(ALLOW)
    # 0 is the caller or its group, and the job has a session of its own.
    by_pid = dict.fromkeys(_SIGNALS + _TUNING, seccomp.if_one_of(0, (0,), allow, ask))
    refused = {"pidfd_send_signal": errno.ENOSYS, "ptrace": errno.EPERM}
    return by_pid | {"setpriority": ask} | {n: seccomp.refuse(code) for n, code in refused.items()}


def judges() -> dict[str, Judge]:
    return dict.fromkeys(_SIGNALS + _TUNING, _judge_pid) | {"setpriority": _judge_priority}


def _judge_pid(call: Syscall) -> int | None:
    pid = call.integer(0)
    if pid < 0:
        groups = {family.parent_and_group(member)[1] for member in family.descendants()}
        return None if -pid in groups else errno.ESRCH
    if family.is_descendant(pid):
        return None
    return errno.EPERM if os.path.exists(f"/proc/{pid}") else errno.ESRCH


def _judge_priority(call: Syscall) -> int | None:
    kind, pid = call.integer(0), call.integer(1)
    own = pid == 0 or family.is_descendant(pid)
    return None if own and kind != os.PRIO_USER else errno.EPERM
