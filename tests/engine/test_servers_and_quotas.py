"""Answers from the history that rest on something which it can't see."""

import socket
from dataclasses import replace

import pytest

from forerun.domain.forecast import codes
from forerun.engine import learning

CLIENT = """
import socket, sys, time
own = socket.create_server(("127.0.0.1", 0))
with socket.create_connection(("127.0.0.1", int(sys.argv[1]) or own.getsockname()[1])):
    time.sleep(1)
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


@pytest.mark.system
@pytest.mark.parametrize(("cores", "probed"), [(1.0, False), (8.0, True)])
def test_threads_that_far_outnumber_a_quota_are_probed_under_it(
    project, monkeypatch, cores, probed
):
    def on_more_cores(*arguments):
        return replace(run_direct(*arguments), cpu_cores=cores, peak_cpu_cores=cores)

    run_direct = learning.run_direct
    monkeypatch.setattr(learning, "run_direct", on_more_cores)
    project.write("job.py", "import time; time.sleep(0.3)")
    project.run()

    small = project.predict(cpus=0.25).wall_s

    assert (small.high > 3.9 * small.value) == probed
    assert (project.predict(cpus=0.75).evidence.probes > 0) == probed
