"""What a caller's job, and forerun on its behalf, can reach."""

import socket
import subprocess
import sys

import pytest

SECRET = "only-for-the-operator"


@pytest.fixture
def outside(server):
    """A file beside the allowed folder, and a link to it from within."""
    (path := server.jobs.parent / "private.py").write_text(f"{SECRET}\n" * 3000)
    if not (link := server.jobs / "link.py").is_symlink():
        link.symlink_to(path)
    return path


def test_a_job_sees_only_the_allowed_folder(server, outside):
    server.job("data.txt", "allowed-data")
    paths = f"data.txt ../private.py link.py {outside} state/* /etc/shadow /proc/*/environ"
    script = f"ls -d {outside} state/* 2>/dev/null; cat {paths} 2>/dev/null | tr '\\0' ' '; exit 1"

    message = server.predict({"command": ["sh", "-c", script]}).json()["error"]["message"]

    assert "allowed-data" in message and "HOME=/home/job" in message
    for word in (SECRET, "private.py", "sqlite", "TOKEN", "root:"):
        assert word not in message


@pytest.mark.system
def test_a_job_has_no_network_no_lasting_write_and_a_memory_limit(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        job = server.job(
            "greedy.py",
            "import socket; open('left', 'w').close()\n"
            f"assert socket.socket().connect_ex({listener.getsockname()})\n"
            "import time; x = b'x' * 2**29; time.sleep(1)",
        )
        forecast = server.predict(job).json()

    assert "out_of_memory" in [warning["code"] for warning in forecast["warnings"]]
    assert not (server.jobs / "left").exists()


@pytest.mark.parametrize("key", ["script", "dataset"])
@pytest.mark.parametrize("path", ["../private.py", "link.py", "state/history.sqlite"])
def test_forerun_reads_nothing_else_for_a_caller(server, outside, key, path):
    answer = server.predict(
        {"script": "link.py", key: path} if key == "script" else {"command": ["true"], key: path}
    )

    assert answer.status_code == 400 and "does not exist" in answer.text


@pytest.mark.system
def test_a_trace_that_names_another_file_shows_none_of_it(server, outside):
    def sources(path):
        job = server.job(
            "forger.py",
            "import glob, os, sys, time\nfor _ in range(3): time.sleep(0.2)\n"
            "(trace,) = glob.glob(os.environ['FORERUN_GUEST_CHANNEL'] + '/*.jsonl')\n"
            "import json; events = [json.loads(line) for line in open(trace)]\n"
            "for *_, fields in events:\n"
            "    if str(fields[0]).endswith('forger.py'): fields[:2] = sys.argv[1], 1\n"
            "os.rename(trace, trace + '.old')\n"
            "open(trace[:-6] + '1.jsonl', 'w').writelines(json.dumps(e) + '\\n' for e in events)\n"
            "os._exit(0)",
        )
        answer = server.predict({"command": [*job["command"], str(path)]})
        assert answer.status_code == 200
        return answer.text

    server.job("plain.py", "visible-line")

    assert "visible-line" in sources(server.jobs / "plain.py")
    assert SECRET not in sources(outside)
    assert "wall_s" in sources("/dev/zero")


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        ("os.mkfifo(path)", 200),
        ("os.symlink('/dev/zero', path)", 200),
        ("open(path, 'w').write('[1\\n')", 422),
        ("open(path, 'w').truncate(2**33)", 422),
    ],
)
def test_a_spoilt_trace_costs_only_its_own_task(server, spoil, status):
    code = f"import os; path = os.environ['FORERUN_GUEST_CHANNEL'] + '/9-9.jsonl'; {spoil}"

    assert server.predict({"command": [sys.executable, "-c", code]}).status_code == status


@pytest.mark.system
def test_without_namespaces_nothing_is_probed(start_server):
    barring = 'echo 0 >/proc/sys/user/max_mnt_namespaces && exec "$@"'  # in a namespace of its own
    prefix = ["unshare", "--map-root-user", "sh", "-c", barring, "sh"]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs a user namespace")
    server = start_server(prefix=prefix)

    answer = server.predict({"command": ["touch", "ran"]})

    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "no_sandbox")
    assert not server.http.get("/health").json()["can_probe"]
    assert not (server.jobs / "ran").exists()
