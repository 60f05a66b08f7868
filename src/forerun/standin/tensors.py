"""Tell the card's tensors from others, and follow their memory.

A tensor is on the card if its storage carries a `Block`. Libraries use the `meta` device too, and
their tensors carry none.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .recorder import recorder

META = torch.device("meta")
CPU = torch.device("cpu")
no_dispatch: Any = torch._C._DisableTorchDispatch
no_functions: Any = torch._C.DisableTorchFunction
parameters: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
any_sharded = False
_getpid = os.getpid


class Block:
    """The card's memory behind one storage. It dies with the storage."""

    __slots__ = ("guessed", "holder", "host", "pid", "recorder", "request", "size_bytes")

    def __init__(self, size_bytes: int, holder: str = "") -> None:
        self.size_bytes, self.request = size_bytes, 0
        self.recorder, self.pid = recorder, _getpid()
        self.holder = holder
        self.host: Any = None  # a storage with its real values, where those are known
        self.guessed = False  # they follow from values that were made up
        self.take()

    def take(self) -> None:
        if self.size_bytes and not self.request:
            self.request = recorder.allocate(self.size_bytes)
            if self.holder:
                recorder.hold(self.request, self.holder)

    def release(self, getpid: Callable[[], int] = _getpid) -> None:
        if self.request and self.pid == getpid():
            self.recorder.free(self.request, self.size_bytes)
        self.request = 0

    __del__ = release


def block_of(tensor: Tensor) -> Block | None:
    if not tensor.is_meta or tensor.layout is not torch.strided:
        return None
    return getattr(tensor.untyped_storage(), "block", None)


def adopt(tensor: Tensor) -> Block:
    """Put a meta tensor on the card, or take note that its storage has been resized."""
    storage: Any = tensor.untyped_storage()
    block: Block | None = getattr(storage, "block", None)
    size = storage.nbytes() // getattr(storage, "shards", 1)
    if block is None or block.size_bytes != size:
        block = storage.block = Block(size)
    return block


def split(tensor: Tensor, shards: int) -> None:
    """This card holds one of so many shards of the tensor."""
    global any_sharded
    any_sharded = True
    vars(tensor.untyped_storage())["shards"] = shards


def split_alike(inputs: list[Tensor], outputs: list[Tensor]) -> int:
    """What is worked out from a shard, value by value, is a shard too. Returns how many."""
    counts = {t.numel(): getattr(t.untyped_storage(), "shards", 1) for t in inputs[::-1]}
    for tensor in outputs:
        if counts.get(tensor.numel(), 1) > 1 and not block_of(tensor):
            split(tensor, counts[tensor.numel()])
    return max(counts.values(), default=1)


def hold(tensor: Any, holder: str) -> None:
    block = block_of(tensor) if isinstance(tensor, Tensor) else None
    if block and block.holder != holder:
        block.holder = holder
        recorder.hold(block.request, holder)


def hold_gradients() -> None:
    for parameter in list(parameters.values()):
        if parameter.is_leaf:
            hold(parameter.grad, "gradients")


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            if isinstance(item, Tensor):
                yield item
            elif isinstance(item, (list, tuple)):
                yield from tensors_in(item)


def mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(function, item) for item in value)
    return value


def size_bytes(tensor: Tensor) -> int:
    """What a kernel reads of it. An expanded dimension is read once."""
    count = tensor.element_size()
    for length, stride in zip(tensor.shape, tensor.stride()):
        count *= length if stride or not length else 1
    return count


def is_channels_last(tensor: Tensor) -> bool:
    """PyTorch's own rule, for strides that may have gaps. A tie goes to the plain layout."""
    if tensor.dim() not in (4, 5) or not tensor.stride(1):
        return False
    least = tensor.stride(1)
    for dimension in (1, *range(tensor.dim() - 1, 1, -1), 0):
        stride = tensor.stride(dimension)
        if stride < least or (dimension == 0 and least == tensor.stride(1)):
            return False
        least = stride * max(tensor.shape[dimension], 1)
    return True


def current_device() -> torch.device:
    return torch.device("cuda", int(recorder.totals.get("device", 0)))
