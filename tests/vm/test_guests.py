import runpy
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.vm
@pytest.mark.timeout(1200)
def test_an_ordinary_user_on_a_current_kernel_with_systemd():
    if missing := runpy.run_path(HERE / "machine.py")["missing_programs"]():
        pytest.skip(f"needs {', '.join(missing)}")

    assert subprocess.run([sys.executable, HERE / "guests.py", "current"]).returncode == 0
