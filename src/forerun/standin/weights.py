"""Spare the host the weights of a model that is built or loaded there on its way to the card.

Memory that is never written takes no room. So large weights are allocated and left as they are,
and the time and memory that filling them would have taken are added to the job's.
"""

from __future__ import annotations

import mmap
import sys
import weakref
from collections.abc import Callable
from functools import cache
from time import thread_time
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .recorder import recorder
from .tensors import CPU

LEAST_VALUES = 2**16
DISK_BYTES_S = 1e9
FILLS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_", "zero_", "fill_"}
FILLS |= {"mul_", "add_", "clamp_", "copy_", "constant_"}
COPIES = {"to", "half", "bfloat16", "float", "clone", "contiguous"}
_LOADERS = (
    "transformers.core_model_loading",
    "transformers.modeling_utils",
    "accelerate.utils.modeling",
    "diffusers.models.model",
)
_live_bytes = 0


def spare(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a call that only fills or copies large weights, or else NotImplemented."""
    tensor = args[0] if args else kwargs.get("tensor")
    if not isinstance(tensor, Tensor) or tensor.numel() < LEAST_VALUES or not tensor.is_cpu:
        return NotImplemented
    if not tensor.is_floating_point() or tensor.layout is not torch.strided:
        return NotImplemented
    storage = tensor.untyped_storage()
    is_weight = isinstance(tensor, Parameter) or hasattr(storage, "spared")
    if name in FILLS and is_weight and not (tensor.requires_grad and called_from(("torch.optim",))):
        with recorder:
            recorder.spend(tensor.numel() * _value_s("normal" in name or "uniform" in name))
            _count(tensor)
        return tensor
    if name in COPIES and (hasattr(storage, "spared") or called_from(_LOADERS)):
        with recorder:
            like = function(
                torch.empty_like(tensor, device="meta"), *_typed(args[1:]), **_placeless(kwargs)
            )
            same = like.dtype == tensor.dtype and like.stride() == tensor.stride()
            if same and name != "clone":
                return tensor
            recorder.spend(tensor.numel() * _value_s(False))
            return blank(like)
    return NotImplemented


def _typed(args: Any) -> list[Any]:
    """The arguments of `to`, with meta for any device."""
    return ["meta" if isinstance(arg, (str, torch.device)) else arg for arg in args]


def _placeless(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in kwargs.items() if key != "device"}


def blank(like: Tensor) -> Tensor:
    """Zeros on the host that take no memory."""
    pages = mmap.mmap(-1, like.untyped_storage().nbytes(), flags=mmap.MAP_PRIVATE)
    tensor = torch.frombuffer(pages, dtype=like.dtype).as_strided(like.shape, like.stride())
    _count(tensor)
    return tensor


def note_upload(source: Tensor) -> None:
    """Weights that go from a mapped file straight to the card are never read here."""
    if source.numel() >= LEAST_VALUES and source.is_cpu and called_from(_LOADERS):
        recorder.spend(source.numel() * source.element_size() / DISK_BYTES_S)


def called_from(modules: tuple[str, ...]) -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and not str(frame.f_globals.get("__name__")).startswith(modules):
        frame = frame.f_back
    return frame is not None


def _count(tensor: Tensor) -> None:
    storage: Any = tensor.untyped_storage()
    if not hasattr(storage, "spared"):
        storage.spared = True
        _change(storage.nbytes())
        weakref.finalize(storage, _change, -storage.nbytes()).atexit = False


def _change(by_bytes: int) -> None:
    global _live_bytes
    _live_bytes += by_bytes
    recorder.totals["spared_bytes"] = max(recorder.totals["spared_bytes"], _live_bytes)


@cache
def _value_s(random: bool) -> float:
    """What this host takes to fill one value."""
    sample, generator = torch.zeros(2**19, device=CPU), torch.Generator()
    started_s = thread_time()
    if random:
        sample.uniform_(generator=generator)
    else:
        sample.to(torch.float64)
    return (thread_time() - started_s) / sample.numel()
