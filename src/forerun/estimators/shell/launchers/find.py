"""The tasks of `find -exec`."""

from forerun.estimators.shell.commands import Unreadable
from forerun.estimators.shell.launchers.call import Call, Listing, split
from forerun.estimators.shell.launchers.xargs import batched
from forerun.estimators.shell.tasks import Task, TaskList

_OTHER_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir", "-delete", "-print0", "-printf", "-ls"}


def list_tasks(call: Call) -> Listing:
    start = call.words.index("-exec")
    tests, (*command, end) = call.words[1:start], call.words[start + 1 :] or [""]
    if end not in (";", "+") or ";" in command or _OTHER_ACTIONS & set(tests):
        raise Unreadable("it has other actions beside one -exec at its end")
    tests = [word for word in tests if word != "-print"]
    text = yield from call.output(f"{call.program(*tests, '-print0')} || :", "")
    paths, command = split(text, "\0"), [*call.prefix, *command]
    if end == "+":
        return TaskList(tasks=batched([[path] for path in paths], command[:-1], 0))
    tasks = [Task(path, tuple(word.replace("{}", path) for word in command)) for path in paths]
    return TaskList(tasks=tasks)
