"""The user's settings: FORERUN_* variables, and below them forerun.toml."""

import os
import tomllib
from collections.abc import Sequence

from forerun.config import settings_path
from forerun.domain.errors import BadFile, UsageError
from forerun.domain.text_files import read_text
from forerun.domain.units import MIB


def read_settings(names: Sequence[str]) -> dict[str, tuple[str, object]]:
    """For each that is set: where, for messages, and its unchecked value."""
    path, found = settings_path(), dict[str, tuple[str, object]]()
    try:  # Another user's HOME, as after `su`, counts as absent.
        table = tomllib.loads(read_text(path, MIB)) if os.path.exists(path) else {}
    except BadFile as error:
        raise UsageError(error.message) from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Write lines like budget = "90s" or network = true.'
        ) from None
    for key, given in table.items():
        name = key.replace("-", "_")  # as the flag is spelt
        if name not in names:
            raise UsageError(
                f"{key!r} in {path} is not a setting. "
                f"The settings are {', '.join(names)}, with no [section] above them."
            )
        if name in found:
            raise UsageError(f"{path} sets {name} twice. Remove one.")
        found[name] = f"{name} in {path}", given
    for name in names:
        if given := os.environ.get(variable := f"FORERUN_{name.upper()}"):
            found[name] = variable, given
    return found
