import pytest

from forerun.domain.estimates import drifting, mean, safe
from forerun.domain.forecast import CpuShare, Evidence, Forecast


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture
def forecast():
    """That of a job that keeps so many cores busy."""

    def make(wall_s, cores=1.0, ram_bytes=2**30, **fields):
        usual = {
            "id": "0",
            "machine": "here",
            "method": "leap",
            "confidence": "high",
            "wall_s": drifting(wall_s, under_s=0, over_s=0),
            "cpu_cores": mean(cores, cores),
            "peak_cpu_cores": cores,
            "ram_bytes": safe(ram_bytes, 0, 0.1),
            "evidence": Evidence(cpu_curve=(CpuShare(cores=cores, share=1),)),
        }
        return Forecast(**usual | fields)

    return make
