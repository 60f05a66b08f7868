"""CUDA works inside each backend. Needs an NVIDIA GPU and torch."""

import importlib.util
import os
import sys

import pytest

from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox.backends import check_backends
from forerun.sandbox.session import Sandbox

JOB = """
import torch
assert torch.cuda.device_count() == 1
batches = torch.utils.data.DataLoader(range(64), batch_size=8, num_workers=2, pin_memory=True)
total = sum(batch.cuda().sum() for batch in batches)
torch.save(total, "total.pt")
print("total", total.item())
"""


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_a_cuda_job_runs(backend, tmp_path):
    if not os.path.exists("/dev/nvidiactl") or not importlib.util.find_spec("torch"):
        pytest.skip("needs an NVIDIA GPU and torch")
    if reason := next(status.reason for status in check_backends() if status.backend == backend):
        pytest.skip(reason)
    workload = Workload(command=(sys.executable, "-c", JOB), cwd=tmp_path, env=os.environ)

    with Sandbox(Policy(sandbox=backend), Limits(gpus=1)) as sandbox:
        job = sandbox.start(workload, timeout_s=60)
        job.wait(None)
        outcome = job.finish()

    assert "total 2016" in outcome.output
    assert not list(tmp_path.iterdir())
