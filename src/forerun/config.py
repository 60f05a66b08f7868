"""Where forerun keeps its files.

Nothing is read from the job's folder, or a cloned repository could loosen its own sandbox.
"""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder of the history."""
    if given := os.environ.get("FORERUN_HOME"):
        return Path(given).absolute()
    return _outside_the_job(platformdirs.user_data_path("forerun", appauthor=False), ".local/share")


def settings_path() -> Path:
    folder = platformdirs.user_config_path("forerun", appauthor=False)
    return _outside_the_job(folder, ".config") / "forerun.toml"


def _outside_the_job(folder: Path, usual: str) -> Path:
    """A relative HOME or XDG variable would point into the job's folder."""
    if folder.is_absolute():
        return folder
    import pwd

    return Path(pwd.getpwuid(os.getuid()).pw_dir, usual, "forerun")
