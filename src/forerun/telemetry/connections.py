"""Tell whether a job talks to a server, whose data no fingerprint can see."""

import os
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from forerun.telemetry.kernel_files import read_text

_ESTABLISHED = "01"
_MOST_FILES = 1024  # of one process


def is_connected(pids: Collection[int]) -> bool:
    """Whether these processes hold a TCP connection to anything but each other."""
    held = {link for pid in pids for link in _open_files(pid) if link.startswith("socket:")}
    if not held:
        return False
    tables = (read_text(f"/proc/{min(pids)}/net/{name}") for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    own = [row for row in rows if len(row) > 9 and f"socket:[{row[9]}]" in held]
    # Ports alone, since one end may know an IPv4 address by its IPv6 form.
    own_ports = {row[1].rpartition(":")[2] for row in own}
    return any(row[3] == _ESTABLISHED and row[2].rpartition(":")[2] not in own_ports for row in own)


def _open_files(pid: int) -> list[str]:
    found = []
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in islice(links, _MOST_FILES):
            with suppress(OSError):
                found.append(os.readlink(link))
    return found
