"""Try forerun as an ordinary user on other kernels and settings.

    python tests/vm/guests.py [HOST ...] [-- PYTEST ARGUMENTS]

With no HOST it tries them all. After `--`, each runs those tests in place of its own checks.
"""

import shlex
import sys
from itertools import groupby, takewhile

import machine
from hosts import HOSTS

# The user asks root for a kernel setting through these pipes, and is told its old value.
SETTER = """
load fuse; chmod 666 /dev/fuse; mkfifo -m 666 /run/ask /run/answer
while read name value < /run/ask; do
    old=$(cat /proc/sys/$name); echo $value > /proc/sys/$name; echo $old > /run/answer
done &
"""


def script(names, tests):
    """Python starts slowly under emulation, so hosts share a login until one needs a new one."""
    logins = []
    for name in names:
        if HOSTS[name].prepare or not logins:
            logins.append([])
        logins[-1].append(name)
    user = ("runuser", "-u", "ada", "--", "env", "PYTHONPATH=/forerun/src", sys.executable, "-u")
    lines = [SETTER]
    for login in logins:
        words = (*user, "/forerun/tests/vm/inside.py", *login, "--", *tests)
        lines += [HOSTS[login[0]].prepare, f"cd /; {shlex.join(words)} < /dev/null"]
    return "\n".join(lines)


def failures(names, tests):
    """Hosts with the same kernel share a boot. One that gives no verdict has failed."""
    passed = set()
    for kernel, group in groupby(names, lambda name: HOSTS[name].kernel):
        for line in machine.boot(*kernel, script(group, tests)):
            print(line, end="", flush=True)
            if line.startswith("PASSED host "):
                passed.add(line.split()[-1])
    return [name for name in names if name not in passed]


if __name__ == "__main__":
    asked = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    if unknown := set(asked) - set(HOSTS):
        sys.exit(f"{__doc__}\nThe hosts are {', '.join(HOSTS)}; not {', '.join(unknown)}.")
    if missing := machine.missing_programs():
        sys.exit(f"Install {', '.join(missing)}. docs/hosts.md names the packages.")
    chosen = [name for name in HOSTS if name in asked or not asked]
    failed = failures(chosen, sys.argv[len(asked) + 2 :])
    print(f"{len(chosen) - len(failed)} passed, {len(failed)} failed", *failed, sep="\n")
    sys.exit(bool(failed))
