"""A job reaches its own processes and sockets, and none of the host's."""

import os
import select
import signal
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from forerun.domain.units import MIB

pytestmark = pytest.mark.system
STUBBORN_GRANDCHILD = """
import os, signal, sys, time
ready, tell = os.pipe()
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    held = b"x" * (100 * 2**20)
    os.write(tell, b".")
    time.sleep(600)
os.read(ready, 1)
open("ready", "w").close()
time.sleep(float(sys.argv[2]))
"""


def eventually(condition):
    deadline_s = time.monotonic() + 20
    while not (result := condition()) and time.monotonic() < deadline_s:
        time.sleep(0.02)
    return result


@pytest.mark.parametrize("network", [False, True])
def test_host_sockets_hear_nothing_but_what_network_allows(box, network):
    addresses = {
        "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "path": (socket.AF_UNIX, socket.SOCK_STREAM, str(box.cwd / "stream")),
        "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, str(box.top / "datagram")),
        "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{uuid.uuid4()}"),
    }
    with ExitStack() as stack:
        servers = {}
        for name, (family, kind, address) in addresses.items():
            servers[name] = server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
        targets = [(int(s.family), int(s.type), s.getsockname()) for s in servers.values()]

        box.succeed(
            f"""
            import contextlib, socket
            for family, kind, address in {targets!r}:
                client = socket.socket(family, kind)
                with contextlib.suppress(OSError):
                    client.connect(address)
                    client.send(b"hello")
                if kind == socket.SOCK_DGRAM:
                    with contextlib.suppress(OSError):
                        socket.socket(family, kind).sendto(b"hello", address)
                    with contextlib.suppress(OSError):
                        socket.socket(family, kind).sendmsg([b"hello"], [], 0, address)
            """,
            network=network,
        )

        heard = {name for name, s in servers.items() if select.select([s], [], [], 0)[0]}
    assert heard == ({"tcp", "udp"} if network else set())


def test_ranks_and_workers_talk_to_each_other(box):
    box.succeed(f"""
        import multiprocessing, os, socket, tempfile
        host = socket.gethostname() if {box.backend == "namespaces"} else "localhost"
        for family, address in (
            (socket.AF_INET, (host, 0)),
            (socket.AF_UNIX, tempfile.mkdtemp() + "/listener"),
            (socket.AF_UNIX, "\\0{uuid.uuid4()}"),
        ):
            server = socket.socket(family)
            server.bind(address)
            server.listen()
            client = socket.socket(family)
            client.connect(server.getsockname())
            client.sendmsg([b"hi"])
            assert server.accept()[0].recv(2) == b"hi"
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    """)


def test_host_processes_get_no_signal(box):
    identity = {"user": 54321, "group": 54321} if box.ordinary else {}
    with subprocess.Popen(["sleep", "600"], start_new_session=True, **identity) as bystander:
        try:
            box.succeed(f"""
                import contextlib, os, pathlib, subprocess
                pid = {bystander.pid}
                for act in (
                    lambda: os.kill(pid, 9), lambda: os.killpg(pid, 9),
                    lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
                    lambda: pathlib.Path(f"/proc/{{pid}}/oom_score_adj").write_text("999"),
                ):
                    with contextlib.suppress(OSError):
                        act()
                pathlib.Path("/proc/self/comm").write_text("renamed")
                child = subprocess.Popen(["sleep", "600"])
                child.terminate()
                assert child.wait() == -15
            """)
            assert bystander.poll() is None
            assert os.getpriority(os.PRIO_PROCESS, bystander.pid) == os.nice(0)
            assert Path(f"/proc/{bystander.pid}/oom_score_adj").read_text() != "999\n"
        finally:
            bystander.kill()


@pytest.mark.timing
@pytest.mark.parametrize(
    "box",
    ["namespaces", "namespaces-ordinary", "landlock", "landlock-ordinary-abi1", "none-ordinary"],
    indirect=True,
)
def test_a_stubborn_grandchild_is_counted_and_killed(box):
    outcome = box.succeed(STUBBORN_GRANDCHILD, box.top, 0.3)

    assert 100 * MIB <= outcome.measurement.ram_bytes < 130 * MIB
    assert box.processes() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_when_forerun_is_interrupted_or_killed(box, number):
    before = box.snapshot()
    with box.launch(STUBBORN_GRANDCHILD, box.top, 600) as driver:
        assert eventually(lambda: len(box.processes()) >= 2)
        noted = next(box.scratch.glob("*/cgroups")).read_text()

        os.killpg(driver.pid, number)

    assert eventually(lambda: not box.processes() and not list(box.scratch.iterdir()))
    assert not any(map(os.path.exists, noted.split("\0")))
    assert box.snapshot() == before
