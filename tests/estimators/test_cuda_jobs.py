"""Leaping on a real GPU."""

import pytest

from forerun.telemetry.gpu import list_gpus

pytestmark = pytest.mark.skipif(not list_gpus(), reason="needs a GPU")


def test_queued_kernels_and_growing_tensors(predict):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA build of torch")

    answer = predict("""
        import torch
        x, kept = torch.randn(8192, 8192, device="cuda"), []
        for step in range(4000):
            kept.append((x @ x)[:32].clone())
    """, budget=40)  # fmt: skip

    assert answer.phases[0].iterations == 4000
    assert answer.gpu_fraction.value > 0.5
    assert answer.vram_detail.allocated_bytes == pytest.approx((4000 + 512) * 2**20, rel=0.1)
    assert answer.vram_bytes.value > answer.vram_detail.allocated_bytes
