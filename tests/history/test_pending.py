import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import forerun
from forerun.domain.files import Mark
from forerun.domain.history import Entry
from forerun.domain.secrets import Scrubber
from forerun.history import pending
from forerun.history.database import FILE_NAME
from forerun.history.run_store import RunStore
from forerun.history.store import Store

MARKS = (Mark("code", "/job.py", 1, 2),)


@pytest.fixture(autouse=True)
def spare(tmp_path, monkeypatch):
    (folder := tmp_path / "spare").mkdir()
    monkeypatch.setattr(pending, "SPARE", str(folder))
    return folder


def add(home, name="a"):
    with RunStore(home) as store:
        store.add(Entry(id=name, kind="run", status="finished", machine="m"), MARKS, Scrubber(), 9)


def ids():
    return sorted(entry.id for entry in forerun.History().list())


def run():
    command = [sys.executable, "-m", "forerun", "run", "--", "sh", "-c", "exit 3"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 3, done.stderr
    return " ".join(done.stderr.split())


def test_a_run_ends_while_the_history_is_locked_and_its_record_is_kept(home):
    add(home)
    with closing(sqlite3.connect(home / FILE_NAME, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert "history" not in run()

    newest, _ = forerun.History().list()
    assert (newest.measurement.exit_code, pending.waiting(home)) == (3, [])


def test_a_damaged_history_loses_no_later_run(home):
    home.mkdir(exist_ok=True)
    (home / FILE_NAME).write_bytes(b"rubbish" * 1000)
    assert "The record waits in" in run()

    (home / FILE_NAME).unlink()
    assert forerun.History().list()[0].measurement.exit_code == 3


def test_a_home_that_cannot_be_written_keeps_the_record_elsewhere(tmp_path, spare):
    (tmp_path / "blocked").write_text("")
    with pytest.raises(forerun.ForerunError, match=f"waits in {spare}"):
        add(home := tmp_path / "blocked" / "home")

    (tmp_path / "blocked").unlink()
    (entry,) = forerun.History(home).list()
    with Store(home) as store:
        assert store.marks(entry.fingerprint) == MARKS
    assert not list(spare.iterdir())


def test_many_at_once_keep_every_record(home):
    names = [f"{n:03}" for n in range(200)]
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda name: add(home, name), names))

    assert ids() == names


def test_neither_a_dead_writers_turn_nor_a_damaged_record_blocks_the_rest(home):
    add(home)
    (home / "pending.lock").mkdir()
    add(home, "b")
    assert len(pending.waiting(home)) == 1
    (home / "pending" / f"x{pending.SUFFIX}").write_text(json.dumps([[1], None]))
    os.utime(home / "pending.lock", (0, 0))
    add(home, "c")

    assert (pending.waiting(home), ids()) == ([], ["a", "b", "c"])
