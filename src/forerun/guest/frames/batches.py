"""PyArrow's `iter_batches`, whose number of batches is in the file's metadata."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from ..runtime import Runtime


class _Batches:
    """Stands for the generator. A loop can leap over anything that has a length."""

    def __init__(self, batches: Iterator[Any], count: int) -> None:
        self._batches, self._count = batches, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)


def adapt(module: dict[str, Any], _runtime: Runtime) -> None:
    plain = module["ParquetFile"].iter_batches

    @functools.wraps(plain)
    def iter_batches(
        file: Any, batch_size: int = 65536, row_groups: Any = None, *arguments: Any, **options: Any
    ) -> Any:
        batches = plain(file, batch_size, row_groups, *arguments, **options)
        if row_groups is not None or batch_size <= 0:
            return batches
        return _Batches(batches, math.ceil(file.metadata.num_rows / batch_size))

    module["ParquetFile"].iter_batches = iter_batches
