"""Real jobs of known size, measured with a cgroup and from /proc alone."""

import os
import subprocess
import sys

import pytest

from forerun.domain.units import MIB

pytestmark = pytest.mark.timing
INTERPRETER_MIB = 30


def assert_about(size_bytes, mib, slack_mib=INTERPRETER_MIB):
    assert mib <= size_bytes / MIB <= mib + slack_mib


def codes(result):
    return {notice.code for notice in result.warnings}


def test_pages_shared_with_forks_count_once(metered, cgroup):
    result, meter = metered(
        """
        data = touch(200)
        for _ in range(4):
            if not os.fork():
                data.count(b"y"); time.sleep(0.7); os._exit(0)
        for _ in range(4): os.wait()
        """,
        cgroup=cgroup,
    )

    assert_about(result.ram_bytes, 200)
    assert_about(max(s.copy_on_write_bytes for s in meter.samples), 800, 4 * INTERPRETER_MIB)


def test_pages_that_forks_copy_count_again(metered, cgroup):
    result, _ = metered(
        """
        data = bytearray(touch(1)) * 60
        for _ in range(2):
            if not os.fork():
                for i in range(0, len(data), 4096): data[i] = 0
                time.sleep(1); os._exit(0)
        for _ in range(2): os.wait()
        """,
        cgroup=cgroup,
    )

    assert_about(result.ram_bytes, 180)


def test_children_at_the_same_time_add_up(metered, cgroup):
    result, meter = metered(
        """
        import subprocess
        code = "import sys; data = b'x' * (100 << 20); print(flush=True); sys.stdin.read()"
        children = [subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1)
                    for _ in range(3)]
        for child in children: child.stdout.readline()
        time.sleep(0.3)
        for child in children: child.communicate()
        """,
        cgroup=cgroup,
    )

    assert_about(result.ram_bytes, 300, 2 * INTERPRETER_MIB)
    assert max(sample.copy_on_write_bytes for sample in meter.samples) == 0


def test_starting_programs_does_not_double_a_large_job(metered, cgroup):
    result, _ = metered(
        """
        import subprocess
        data = touch(150)
        for _ in range(150): subprocess.run(["true"])
        """,
        cgroup=cgroup,
    )

    assert_about(result.ram_bytes, 150)


@pytest.mark.parametrize("keep_samples", [True, False])
def test_file_cache_is_not_need(metered, cgroup, tmp_path, keep_samples):
    kind = subprocess.run(["stat", "-fc%T", tmp_path], capture_output=True, text=True).stdout
    if kind.strip() == "tmpfs":
        pytest.skip("the temporary folder is in memory")

    result, _ = metered(
        """
        data, piece = touch(50), touch(1)
        with open("file", "wb") as file:
            for _ in range(300): file.write(piece)
        with open("file", "rb") as file:
            while file.read(MIB): pass
        os.remove("file")
        """,
        cgroup=cgroup,
        keep_samples=keep_samples,
    )

    assert_about(result.ram_bytes, 50)
    assert_about(result.disk_written_bytes, 300)


@pytest.mark.parametrize("then", ["time.sleep(0.6)", "os._exit(0)"])
def test_a_spike_between_samples_is_caught(metered, cgroup, then):
    with open("/proc/self/status") as status:
        own_mib = next(int(line.split()[1]) for line in status if "VmHWM" in line) // 1024
    if not cgroup and "exit" in then and own_mib > 400:
        pytest.skip("without a cgroup, a last spike shows only above the launcher's own size")

    result, _ = metered(
        f"data = touch(50); time.sleep(0.3); touch(400); {then}", cgroup=cgroup, keep_samples=False
    )

    assert_about(result.ram_bytes, 450)


def test_a_sample_holds_the_peak_since_the_one_before_it(metered, cgroup):
    _, meter = metered("data = touch(20); touch(150); time.sleep(0.5)", cgroup=cgroup)

    assert_about(max(sample.ram_bytes for sample in meter.samples), 170)
    assert any(20 * MIB <= sample.ram_bytes < 50 * MIB for sample in meter.samples[-10:])


def test_shared_memory_counts_once_and_is_reported(metered, cgroup):
    result, _ = metered(
        """
        import mmap
        block, piece = mmap.mmap(-1, 128 * MIB), touch(1)
        for _ in range(128): block.write(piece)
        for _ in range(2):
            if not os.fork():
                block.find(b"y", 0); time.sleep(0.6); os._exit(0)
        for _ in range(2): os.wait()
        """,
        cgroup=cgroup,
    )

    assert_about(result.shared_memory_bytes, 127, 8)
    assert_about(result.ram_bytes, 128)


def test_an_orphan_in_a_new_session_counts(metered, cgroup):
    result, meter = metered(
        """
        ready, tell = os.pipe()
        if not os.fork():
            os.setsid()
            if os.fork(): os._exit(0)
            data = touch(100); os.write(tell, b"."); time.sleep(60)
        os.wait(); os.read(ready, 1); time.sleep(0.3)
        """,
        cgroup=cgroup,
    )

    assert_about(result.ram_bytes, 100)
    assert len(meter.pids()) == 1


def test_a_helper_at_the_root_is_not_the_job(metered):
    result, _ = metered(
        """
        import subprocess
        data = touch(1)
        job = "import time; data = b'x' * (60 << 20); time.sleep(0.4)"
        subprocess.run([sys.executable, "-c", job])
        """,
        cgroup=False,
        include_root=False,
    )

    assert_about(result.ram_bytes, 60)


def test_cpu_time_of_ended_children_counts_once(metered, cgroup):
    result, meter = metered(
        """
        for _ in range(3):
            if not os.fork():
                while time.process_time() < 0.15: pass
                os._exit(0)
            os.wait()
        """,
        cgroup=cgroup,
    )

    assert 0.45 <= result.cpu_cores * result.wall_s <= 0.75
    totals = [sample.cpu_s for sample in meter.samples]
    assert totals == sorted(totals)
    assert result.peak_cpu_cores >= result.cpu_cores


def test_a_real_run_keeps_only_the_latest_sample(metered):
    result, meter = metered("time.sleep(0.1)", cgroup=False, keep_samples=False)

    assert meter.samples == []
    assert meter.latest().cpu_s == pytest.approx(result.cpu_cores * result.wall_s)


def test_out_of_memory_comes_from_the_kernels_count(metered):
    killed, _ = metered("touch(600)", cgroup=True, memory_bytes=128 * MIB)
    control, _ = metered("os.kill(os.getpid(), 9)", cgroup=True, memory_bytes=128 * MIB)

    assert (killed.exit_code, killed.out_of_memory) == (137, True)
    assert (control.exit_code, control.out_of_memory) == (137, False)
    assert_about(killed.ram_bytes, 115, 14)


def test_a_neighbour_on_the_same_core_makes_the_machine_busy(metered, cgroup):
    if not os.path.exists("/proc/self/schedstat"):
        pytest.skip("this kernel keeps no scheduler statistics")
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    with subprocess.Popen([sys.executable, "-c", pin + "while True: pass"]) as neighbour:
        try:
            result, meter = metered(pin + "while time.process_time() < 0.6: pass", cgroup=cgroup)
        finally:
            neighbour.kill()

    assert "machine_busy" in codes(result)
    last = meter.samples[-1]
    assert (last.cpu_s + last.cpu_wait_s) / result.wall_s == pytest.approx(1, abs=0.3)


def test_a_quota_is_reported_as_throttling(metered):
    result, meter = metered("while time.process_time() < 0.15: pass", cgroup=True, cpus=0.1)

    assert "cpu_throttled" in codes(result)
    assert "machine_busy" not in codes(result)
    assert result.cpu_cores < 0.15
    assert meter.samples[-1].cpu_wait_s < 0.1 * result.wall_s
