"""The log lives in its file, since the job's own memory is being measured."""

import time
import tracemalloc

import pytest

from forerun.cards import catalogue
from forerun.guest.clock import Clock
from forerun.standin.recorder import Recorder

MIB = 2**20


@pytest.fixture
def recorder(tmp_path):
    recorder, card = Recorder(), catalogue.every()["l4"].hardware
    recorder.start(str(tmp_path), card, 1, 1.0, Clock(time.monotonic, 0.0))
    return recorder


def test_events_that_are_written_take_no_memory(recorder):
    tracemalloc.start()
    try:
        for _ in range(100):
            for _ in range(200):
                recorder.scratch(512)
            recorder.mark()
        kept_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept_bytes < 100_000  # The 40,000 events are 320,000 bytes.


def test_a_job_that_asks_late_is_told_of_all_its_memory(recorder):
    first = recorder.allocate(20 * MIB)
    recorder.mark()
    recorder.allocate(40 * MIB)
    assert recorder.allocator().allocated_bytes == 60 * MIB
    recorder.free(first, 20 * MIB)
    recorder.mark()
    recorder.allocate(MIB)
    assert recorder.allocator().allocated_bytes == 41 * MIB
