"""A job that uses files in many ways, and prints what it saw as JSON.

It must print the same in every sandbox as in none. `prepare` makes its folder.
"""

import ctypes
import errno
import importlib.util
import json
import mmap
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir, closing
from pathlib import Path

CASES = []
case = CASES.append


def prepare(top):
    for folder in ("data", "doomed", "removed", "old"):
        (top / folder / "a/b/c/d/e/f").mkdir(parents=True)
        (top / folder / "a/b/c/d/e/f/leaf").write_text("leaf")
        for index in range(600 if folder == "data" else 3):
            (
                top / folder / f"a/sample-number-{index}{'-padding' * 8 * (index > 100)}.txt"
            ).write_text(str(index))
    for name in ("big.log", "big.bin", "packed.txt"):
        (top / name).write_bytes(b"0123456789abcdef" * 2**17)
    for name in ("one", "two", "three", "linked", "locked", "timed"):
        (top / name).write_text(name)
    (top / "locked").chmod(0o444)
    (top / "relative").symlink_to("data/a")
    (top / "absolute").symlink_to(top / "data/a")
    (top / "dangling").symlink_to("made-through-link")
    (top.parent / "elsewhere").mkdir()
    (top.parent / "elsewhere/notes").write_text("notes")
    # Made elsewhere, since a network file system's locks are not what is tested.
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2)")
        (top / "rows.db").write_bytes(database.serialize())


def shell(line):
    result = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return result.returncode, result.stdout.decode()


def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def count(top):
    return sum(len(files) for _, _, files in os.walk(top))


@case
def walking():
    seen = [
        count("."),
        count(TOP),
        len(list(Path().rglob("*.txt"))),
        shell("find . -type f | wc -l"),
    ]
    return [*seen, sorted(entry.name for entry in os.scandir() if entry.is_symlink())]


@case
def walking_a_changed_folder():
    Path("data/a/index").write_text("new")
    os.remove("data/a/sample-number-7.txt")
    names = os.listdir("data/a")
    files = sum(entry.is_file(follow_symlinks=False) for entry in os.scandir(f"{TOP}/data/a"))
    return len(names), len(set(names)), files, count("data"), shell("ls -a data/a | wc -l")


@case
def paths():
    os.makedirs("new/deep")
    with chdir("new/deep"):
        Path("../../one").write_text("uno")
        inside = os.getcwd(), os.path.realpath("/proc/self/cwd"), shell("pwd -P")[1].strip()
    here = os.getcwd(), os.path.realpath("absolute"), str(Path("new").resolve())
    return [path.removeprefix(TOP) for path in (*inside, *here)], Path(TOP, "one").read_text()


@case
def absolute_paths():
    folder = Path(TOP).parent / "elsewhere"
    (folder / "out").write_text("out")
    with open(folder / "notes", "a") as notes:
        notes.write("!")
    return {path.name: path.read_text() for path in Path("../elsewhere").iterdir()}


@case
def renaming():
    os.replace("two", "three")
    with chdir("old/a"):
        os.rename(f"{TOP}/old", f"{TOP}/new/kept")
    os.mkdir("old")
    Path("new/kept/a/more").touch()
    moved = shell("mv new/kept/a new/a && cat new/a/b/c/d/e/f/leaf")
    return Path("three").read_text(), os.path.exists("two"), os.listdir("old"), count("new"), moved


@case
def deleting():
    shutil.rmtree("doomed")
    os.mkdir("doomed")
    return os.listdir("doomed"), shell("rm -r removed"), os.path.lexists("removed/a")


@case
def compressing():
    line = "gzip packed.txt && tar cf all.tar packed.txt.gz data/a/b && rm packed.txt.gz"
    return shell(f"{line} && tar xf all.tar && gzip -d packed.txt.gz && cksum packed.txt")


@case
def appending():
    with open("big.log", "ab") as log:
        log.write(b"end")
    return os.path.getsize("big.log"), shell("echo more >> big.log; tail -c 10 big.log")


@case
def database():
    with (
        closing(sqlite3.connect("rows.db")) as first,
        closing(sqlite3.connect("rows.db")) as second,
    ):
        first.executescript("PRAGMA journal_mode = WAL; INSERT INTO t VALUES (39)")
        return second.execute("SELECT sum(n) FROM t").fetchone()


@case
def memory_maps():
    with open("big.bin", "r+b") as file, mmap.mmap(file.fileno(), 0) as shared:
        if not os.fork():
            shared[:5] = b"child"
            os._exit(0)
        os.wait()
        shared.flush()
    return Path("big.bin").read_bytes()[:8].decode()


@case
def links():
    Path("dangling").write_text("through")
    Path("absolute/added").write_text("added")
    os.link("linked", "hard")
    Path("hard").write_text("both")
    os.symlink("hard", "soft")
    os.rename("relative", "renamed")
    names = ("made-through-link", "renamed/added", "linked", "soft")
    return [Path(name).read_text() for name in names], os.readlink("renamed")


@case
def modes_and_times():
    os.utime("timed", (5, 7))
    fd = os.open("data/a/sample-number-1.txt", os.O_RDONLY)
    os.fchmod(fd, 0o600)
    os.utime(fd, (8, 9))
    os.chmod("data", 0o700)
    os.truncate("data/a/sample-number-100.txt", 2)
    statuses = map(os.stat, ("timed", "data/a/sample-number-1.txt"))
    return (
        [(status.st_mode, status.st_mtime) for status in statuses],
        os.stat("data").st_mode,
        Path("data/a/sample-number-100.txt").read_text(),
        [os.access(name, os.W_OK) for name in ("data/a/sample-number-2.txt", "locked", ".")],
    )


@case
def errors():
    return [
        error_of(*call)
        for call in (
            *((os.rmdir, "data/a/b"), (os.mkdir, "data"), (os.remove, "data"), (os.rmdir, "one")),
            *((open, "absent/file", "w"), (open, "locked", "a"), (open, "one", "x")),
            *((open, "absent/", "w"), (os.rename, "one", "absent/")),
            *((open, "data", "w"), (os.stat, "one/"), (os.rename, "data", "data/a/inside")),
            *((os.rename, "one", "data"), (os.rename, "doomed", "data"), (os.remove, "two")),
        )
    ]


@case
def new_programs_and_modules():
    sys.path.insert(0, TOP)
    os.utime(TOP, (1, 1))  # Python lists a folder again only once its time has changed.
    missing = importlib.util.find_spec("generated")
    Path("generated.py").write_text("VALUE = 3")
    Path("new/run.sh").write_text('#!/bin/sh\ncat "$(dirname "$0")/../one"')
    os.chmod("new/run.sh", 0o755)
    ran = shell("new/run.sh && cp /bin/echo new/echo && cd new && ./echo ' hello'")
    return missing, importlib.import_module("generated").VALUE, ran


@case
def scripts_of_new_interpreters():
    """As in a virtual environment that the job makes."""
    shutil.copy("/bin/sh", "new/sh")
    texts = {
        "tool": f'#! {TOP}/new/sh -u \necho "$0" $# "$1" "$2"',
        "nested": f"#!{TOP}/new/tool one word\n",
        "lost": f"#!{TOP}/two\n",
    }
    for name, text in texts.items():
        Path("new", name).write_text(text)
        os.chmod(f"new/{name}", 0o755)
    _, said = shell("new/tool 'a b' c; new/tool $(seq 5000); new/nested x")
    return said.replace(TOP, ""), error_of(subprocess.run, "new/lost")


@case
def pipes_sockets_and_temporary_files():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
        file.write(b"unnamed")
        file.flush()
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind(name := f"{folder}/{'long' * 18}")
        server.listen()
        client.connect(name)
        piped = shell(f"cd {folder}; mkfifo pipe; echo sent > pipe & cat pipe > /dev/stdout")
        return Path(f"/dev/fd/{file.fileno()}").read_text(), piped, sorted(os.listdir(folder))


@case
def threads():
    def write(number):
        for index in range(10):
            Path(f"new/deep/{number}-{index}").write_text(str(number))

    workers = [threading.Thread(target=write, args=(number,)) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, workers))
    return sum(int(path.read_text()) for path in Path("new/deep").iterdir())


@case
def hidden_memory():
    code = ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    Path("after").write_text("written")
    return code, Path("after").read_text()


if __name__ == "__main__":
    TOP = os.getcwd()
    seen = {}
    for function in CASES:
        try:
            seen[function.__name__] = function()
        except Exception as error:
            seen[function.__name__] = f"failed: {error!r}"
    print(json.dumps(seen))
