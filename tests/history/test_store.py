import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from forerun.domain.errors import ForerunError
from forerun.domain.history import Entry
from forerun.domain.secrets import Scrubber
from forerun.history import database
from forerun.history.interface import Selection
from forerun.history.store import Store

WRITER = """
import sys
from pathlib import Path
from forerun.domain.errors import ForerunError
from forerun.domain.history import Entry
from forerun.domain.secrets import Scrubber
from forerun.history.store import Store

def add(name):
    with Store(Path(sys.argv[1])) as store:
        entry = Entry(id=name, kind="run", status="finished", machine="m", command="x" * 20_000)
        store.add(entry, None, Scrubber(), 5)
    print(name, flush=True)
"""
MANY = WRITER + "for n in range(int(sys.argv[3])): add(f'{sys.argv[2]}-{n}')"


def ids(home):
    with Store(home) as store:
        return {entry.id for entry in store.every(Selection())}


def writer(home, name, count):
    command = [sys.executable, "-c", MANY, home, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_sixteen_processes_at_once_lose_nothing(home):
    writers = [writer(home, f"w{n}", 10) for n in range(16)]

    assert [len(process.communicate()[0].split()) for process in writers] == [10] * 16
    assert len(ids(home)) == 160


def test_kill_9_in_a_write_loses_nothing_that_was_acknowledged(home):
    told = set()
    for turn in range(6):
        with writer(home, f"k{turn}", 10**6) as process:
            told.add(process.stdout.readline().strip())
            time.sleep(0.003 * turn)
            process.send_signal(signal.SIGKILL)
            told.update(process.stdout.read().split())

    assert told <= ids(home)
    with closing(sqlite3.connect(home / database.FILE_NAME)) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_full_disk_still_takes_a_run_and_then_refuses_without_loss(home):
    script = WRITER + (
        "add('before')\n"
        "try: open(sys.argv[1] + '/filler', 'wb').write(bytes(10**7))\n"
        "except OSError: pass\n"
        "try: [add(f'full-{n}') for n in range(999)]\n"
        "except ForerunError as error: print(error.code)\n"
        "from forerun.history.interface import Selection\n"
        "print(len(list(Store(Path(sys.argv[1])).every(Selection()))))\n"
    )
    inside = 'mount -t tmpfs -o size=2m none "$2" || exit 77; exec "$0" -c "$1" "$2"'
    command = ["sh", "-c", 'unshare -rm true || exit 77; exec unshare -rm sh -c "$@"', "", inside]
    result = subprocess.run(
        [*command, sys.executable, script, home], capture_output=True, text=True
    )
    if result.returncode == 77:
        pytest.skip("A small file system can't be mounted here.")

    *added, refusal, count = result.stdout.split()
    assert added[:2] == ["before", "full-0"]
    assert (refusal, int(count)) == ("history_unavailable", len(added))


def test_eviction_drops_superseded_probes_first_and_never_a_real_run(home):
    made = [("run", "a"), ("probe", "b"), ("probe", "c"), ("answer", "b"), ("probe", "c")]
    made += [("probe", "d"), ("probe", "e")]
    with Store(home) as store:
        kept = []
        for n, (kind, job) in enumerate(made):
            entry = Entry(id=str(n), kind=kind, status="finished", machine="m", job=job, at_s=n)
            store.add(entry, None, Scrubber(), 3)
            kept.append("".join(sorted(ids(home))))

    assert kept[3:] == ["0123", "0134", "0145", "0456"]


def test_a_migration_keeps_every_entry_and_a_later_format_is_left_alone(home, monkeypatch):
    writer(home, "old", 2).communicate()
    released = database.MIGRATIONS
    monkeypatch.setattr(database, "MIGRATIONS", (*released, ("ALTER TABLE entries ADD x", "bad")))
    with pytest.raises(ForerunError):
        Store(home)
    monkeypatch.setattr(database, "MIGRATIONS", (*released, ("ALTER TABLE entries ADD x",)))
    assert ids(home) == {"old-0", "old-1"}

    monkeypatch.setattr(database, "MIGRATIONS", released)
    with pytest.raises(ForerunError, match="from a later forerun"):
        Store(home)
