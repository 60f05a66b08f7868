"""The one place that turns a user's file into text."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from forerun.domain.errors import BadFile
from forerun.domain.units import MIB

ENCODING = "utf-8-sig"  # Spreadsheets and Notepad write a byte order mark.


@contextmanager
def open_text(path: str | Path, errors: str = "strict") -> Iterator[TextIO]:
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding=ENCODING, errors=errors) as file:
            yield file
    except UnicodeError:
        raise BadFile(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise BadFile(f"Can't read {path}: {getattr(error, 'strerror', '') or error}.") from None


def read_text(path: str | Path, most_bytes: int) -> str:
    with open_text(path) as file:
        if len(text := file.read(most_bytes + 1)) > most_bytes:
            raise BadFile(f"{path} is over {most_bytes // MIB} MiB, too large for its kind.")
    return text
