"""A loop over a file's lines: by its offset where that moves fast, and else by counting them.

Text is read ahead by 8 KiB, so a slow loop may not move the offset in a whole probe.
"""

from __future__ import annotations

import io
import os
from typing import Any

from .readers import lines_all_over
from .sources import File, RatioSource, Source

LEAST_FILE_BYTES = 32 * 8192  # read, before the bytes for each item are trusted
LEAST_LINES = 200  # or the lines for each item, unless that is one
FAST_LOOKS = 5
MOST_COUNTED_BYTES = 64 * 2**20  # In a larger file the lines are sampled.
BLOCK_BYTES = 2**16


class FileItems(Source):
    """Whichever of the two ways first tells how many items are left."""

    paced = movable = True

    def __init__(self, file: Any, is_direct: bool) -> None:
        """`is_direct`: no filter can lie between the file and the loop."""
        self._ways = [RatioSource(File(file), LEAST_FILE_BYTES)]
        if _ends_lines_plainly(file):
            self._ways.append(RatioSource(Lines(file), 2 if is_direct else LEAST_LINES))
        self._looks = 0

    def look(self, position: int) -> None:
        self._looks += 1
        for way in self._ways[: 1 if self._looks < FAST_LOOKS else 2]:
            way.look(position)
            if way.left() is not None:
                self._ways = [way]
                break

    def left(self) -> int | None:
        return self._ways[0].left()

    def room(self) -> float:
        return self._ways[0].room()

    def skip(self, count: int) -> None:
        self._ways[0].skip(count)


class Lines(Source):
    """A file that stands at the start of a line."""

    movable = True

    def __init__(self, file: Any) -> None:
        self.file, self.binary = file, getattr(file, "buffer", file)
        self._offset, self._left = -1, 0.0
        self._line_bytes = 0.0  # the mean, in a file that is too large to count

    def look(self, position: int) -> None:
        offset, size_bytes = self._true_offset(), os.fstat(self.file.fileno()).st_size
        if self._offset >= 0:
            self._left -= self._count(self._offset, offset)
        elif size_bytes <= MOST_COUNTED_BYTES:
            self._left = self._count(offset, size_bytes - 1) + (offset < size_bytes)
        else:
            lines = lines_all_over(self.file)
            self._line_bytes = sum(len(x) + 1 for x in lines) / len(lines) if lines else size_bytes
            self._left = (size_bytes - offset) / self._line_bytes if lines else -1
        self._offset = offset

    def left(self) -> int | None:
        return None if self._offset < 0 or self._left < 0 else int(self._left)

    def skip(self, count: int) -> None:
        self.binary.seek(self._true_offset())
        if self._line_bytes:
            self.binary.seek(int((count - 0.5) * self._line_bytes), os.SEEK_CUR)
        for _ in range(1 if self._line_bytes else count):
            self.binary.readline()
        self._offset, self._left = self.binary.tell(), max(self._left - count, 0)
        self.file.seek(self._offset)

    def _count(self, start: int, stop: int) -> int:
        blocks = ((at, min(BLOCK_BYTES, stop - at)) for at in range(start, stop, BLOCK_BYTES))
        return sum(os.pread(self.file.fileno(), size, at).count(b"\n") for at, size in blocks)

    def _true_offset(self) -> int:
        """Use up the text that was decoded ahead, count its lines, and go back before them."""
        offset, ahead = int(self.binary.tell()), 0
        if self.file is self.binary:
            return offset
        while (letter := self.file.read(1)) and self.binary.tell() == offset:
            ahead += letter == "\n"
        start = max(offset - BLOCK_BYTES, 0)
        before = os.pread(self.file.fileno(), offset - start, start).rsplit(b"\n", ahead + 1)
        offset = start + len(before[0]) + 1 if len(before) > ahead + 1 else start
        self.file.seek(offset)
        return offset


def _ends_lines_plainly(file: Any) -> bool:
    head = os.pread(file.fileno(), BLOCK_BYTES, 0)
    if isinstance(file, io.TextIOBase) and "\n".encode(file.encoding)[-1:] != b"\n":
        return False
    return b"\0" not in head and head.count(b"\r") <= head.count(b"\r\n") + 1
