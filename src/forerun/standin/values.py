"""The values of the card's tensors: real where that is cheap, and otherwise made up.

Integers, booleans and small tensors whose inputs are all known have a copy on the host, so masks,
lengths and counters are exact. Everything here runs with the stand-in's modes off.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .recorder import recorder
from .tensors import CPU, adopt, block_of, mapped, size_bytes, tensors_in

MOST_FLOATS = 2**14
MOST_INTEGERS = 2**22
MOST_UPLOADED_BYTES = 2**28  # of indices, such as a corpus or a graph's edges
MOST_MADE_UP = 2**22
_generator = torch.Generator().manual_seed(0)
_readings = 0


def is_small(tensor: Tensor) -> bool:
    floating = tensor.is_floating_point() or tensor.is_complex()
    return tensor.numel() <= (MOST_FLOATS if floating else MOST_INTEGERS)


def known(tensor: Tensor) -> Tensor | None:
    if not tensor.is_meta:
        return tensor
    block = block_of(tensor)
    if block is None or block.host is None:
        return None
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    return view.set_(block.host, tensor.storage_offset(), tensor.shape, tensor.stride())


def is_guessed(tensor: Tensor) -> bool:
    block = block_of(tensor)
    return tensor.is_meta and (block is None or block.host is None or block.guessed)


def keep(tensor: Tensor, value: Tensor, guessed: bool = False) -> None:
    block = adopt(tensor)
    if block.host is None:
        size = tensor.untyped_storage().nbytes()
        block.host = torch.zeros(size, dtype=torch.uint8, device=CPU).untyped_storage()
    block.guessed |= guessed
    view = known(tensor)
    assert view is not None
    view.copy_(value.detach())


def forget(tensor: Tensor) -> None:
    if block := block_of(tensor):
        block.host = None


def upload(tensor: Tensor, source: Tensor) -> None:
    """`tensor` has been given the values of one on the host."""
    indices = source.dtype in (torch.int64, torch.int32, torch.bool)
    worth = is_small(tensor) or (indices and size_bytes(tensor) <= MOST_UPLOADED_BYTES)
    block = adopt(tensor)
    whole = block.host is not None or size_bytes(tensor) == block.size_bytes
    if worth and whole and block.holder != "weights" and not source.is_meta:
        keep(tensor, source)
    else:
        forget(tensor)


def made_up(tensor: Tensor) -> Tensor:
    """A scalar falls slowly, as a loss does. A mask keeps every row, which bounds its result."""
    global _readings
    shape, dtype = tensor.shape, tensor.dtype
    if tensor.numel() > MOST_MADE_UP and dtype != torch.bool:
        import numpy  # Its zeros take no memory until they are written.

        pages = torch.from_numpy(numpy.zeros(tensor.numel() * dtype.itemsize, numpy.uint8))
        return pages.view(dtype).view(shape)
    if not dtype.is_floating_point:
        return torch.full(
            shape, dtype == torch.bool and tensor.numel() > 1, dtype=dtype, device=CPU
        )
    if tensor.numel() == 1:
        _readings += 1
        return torch.full(shape, 0.6 + 0.39 / (1 + _readings / 500), dtype=dtype, device=CPU)
    return (0.01 + 0.98 * torch.rand(shape, generator=_generator, device=CPU)).to(dtype)


def read(tensor: Tensor) -> Tensor:
    """What the job gets when it looks. A second look at a small tensor gives the same."""
    if is_guessed(tensor):
        recorder.clock.guesses += 1
    value = known(tensor)
    if value is None:
        value, block = made_up(tensor), block_of(tensor)
        if block and is_small(tensor) and size_bytes(tensor) == block.size_bytes:
            keep(tensor, value, guessed=True)
    return value


def on_host(op: Any, args: Sequence[Any], kwargs: dict[str, Any], look: Any = known) -> Any:
    named = {key: CPU if key == "device" else mapped(look, value) for key, value in kwargs.items()}
    return op(*mapped(look, tuple(args)), **named)


def follow(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    inputs: list[Tensor],
    outputs: list[Tensor],
) -> None:
    """Work out the values of small `outputs`, which may be inputs that the operation changes."""
    name = op.__name__.partition(".")[0]
    if name.startswith(("empty", "new_empty", "_amp_")):  # The scaler must never see an overflow.
        return None
    if name in ("isnan", "isinf", "isneginf", "isposinf"):
        return keep(outputs[0], torch.tensor(False))
    if name.endswith("_like") or name.startswith("new_"):
        return _compute(op, args, kwargs, outputs, lambda t: torch.empty_like(t, device=CPU), False)
    blocks = [block_of(tensor) for tensor in inputs if tensor.is_meta]
    if all(block and block.host is not None for block in blocks):
        guessed = any(block and block.guessed for block in blocks)
        return _compute(op, args, kwargs, outputs, known, guessed)
    decides = any(not tensor.is_floating_point() for tensor in outputs)
    if decides and name in _CHOICES:
        return _choose(name, args, kwargs, outputs)
    decides |= name == "where"  # Beam search compares its scores with constants picked this way.
    if decides and name != "native_dropout" and all(t.numel() <= MOST_FLOATS for t in inputs):
        return _compute(op, args, kwargs, outputs, read, True)
    for tensor in outputs:
        forget(tensor)
    return None


def _compute(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    outputs: list[Tensor],
    look: Any,
    guessed: bool,
) -> None:
    try:
        results = list(tensors_in(on_host(op, args, kwargs, look)))
        for tensor, value in zip(outputs, results):
            block = adopt(tensor)
            if block.host is not None or size_bytes(tensor) == block.size_bytes:
                keep(tensor, value, guessed)
    except (RuntimeError, IndexError):  # The host lacks the kernel, or a guess is out of range.
        for tensor in outputs:
            forget(tensor)


# Operations that pick places along a dimension, and where that dimension is among their arguments.
_CHOICES = {"argmax": 1, "argmin": 1, "max": 1, "min": 1, "sort": 1, "topk": 2, "multinomial": 9}


def _choose(name: str, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Tensor]) -> None:
    """Classes, tokens and experts are picked evenly, and none twice in a row of the result."""
    source, picked = args[0], outputs[-1]
    dimension = args[_CHOICES[name]] if len(args) > _CHOICES[name] else kwargs.get("dim")
    if dimension is None and name in ("sort", "topk", "multinomial"):
        dimension = -1
    if picked.dtype != torch.int64 or not isinstance(dimension, (int, type(None))):
        return
    count = source.numel() if dimension is None or not source.dim() else source.shape[dimension]
    shape, steps = list(picked.shape), torch.tensor(0)
    if name in ("sort", "topk", "multinomial") and shape and dimension is not None:
        along = [1] * len(shape)
        along[dimension], shape[dimension] = shape[dimension], 1
        steps = torch.arange(along[dimension], device=CPU).view(along)
    first = torch.randint(max(count, 1), shape, generator=_generator, device=CPU)
    keep(picked, (first + steps) % max(count, 1), guessed=True)
