"""Copied beside the job as `sitecustomize.py`, which Python imports as it starts.

Any Python may run this, so it keeps to what the oldest can parse.
"""

import os
import sys
import time


def _boot() -> None:
    began_s = time.monotonic()
    with open("/proc/self/statm") as statm:
        resident, shared = map(int, statm.read().split()[1:3])
    folder = os.path.dirname(os.path.abspath(__file__))
    try:
        if sys.version_info[:2] >= (3, 9) and "FORERUN_GUEST_CHANNEL" in os.environ:
            entry = __import__("_forerun_guest.entry").entry
            entry.start(began_s, (resident - shared) * os.sysconf("SC_PAGE_SIZE"))
    finally:
        # The job sees the path that it would have had, and the sitecustomize that we shadow.
        sys.path[:] = [path for path in sys.path if path != folder]
        ours = sys.modules.pop("sitecustomize")
        try:
            __import__("sitecustomize")
        except ImportError as error:
            sys.modules["sitecustomize"] = ours
            if error.name != "sitecustomize":
                raise


_boot()
