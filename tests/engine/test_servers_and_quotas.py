"""Answers from the history that rest on something which it can't see."""

import socket

import pytest

from forerun.domain.forecast import codes

CLIENT = """
import socket, sys, time
own = socket.create_server(("127.0.0.1", 0))
with socket.create_connection(("127.0.0.1", int(sys.argv[1]) or own.getsockname()[1])):
    time.sleep(1)
"""
THREADS = """
import hashlib, threading
work = lambda: hashlib.pbkdf2_hmac("sha256", b"a", b"b", 4_000_000)
for _ in range(2):
    threading.Thread(target=work).start()
"""


@pytest.mark.system
@pytest.mark.parametrize("outside", [True, False])
def test_a_job_that_talks_to_a_server_is_recalled_with_doubt(project, outside):
    project.write("job.py", CLIENT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1] if outside else 0
        assert project.run(port).exit_code == 0

    recalled = project.predict(port, method="recall")

    assert ("unseen_input" in codes(recalled)) == outside
    if outside:
        assert recalled.confidence != "high"
        assert recalled.wall_s.high >= 1.49 * recalled.wall_s.value


@pytest.mark.timing
def test_threads_that_far_outnumber_a_quota_are_probed_under_it(project):
    project.write("job.py", THREADS)
    if project.run().peak_cpu_cores < 1.5:
        pytest.skip("needs two free cores")

    assert project.predict(cpus=1.5).evidence.probes == 0
    assert project.predict(cpus=0.5, budget=2).evidence.probes > 0
