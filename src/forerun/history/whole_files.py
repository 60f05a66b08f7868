"""Write a file so that it appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from forerun.domain.errors import ForerunError


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    draft = Path(f"{path}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        message = f"Can't write {str(path)!r}: {error.strerror}."
        raise ForerunError("cannot_write", message) from None
    finally:
        if os.path.exists(draft):
            draft.unlink()
