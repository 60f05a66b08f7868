"""The shape and layout of an operation's result, as they are on a card."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import values
from .recorder import recorder
from .tensors import META, is_channels_last, mapped, tensors_in

# Value by value, with the type of their floating-point arguments.
_ALIKE = {"add", "sub", "mul", "div", "neg", "sqrt", "rsqrt", "pow", "exp", "tanh", "sigmoid"}
_ALIKE |= {"relu", "gelu", "silu", "hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "softmax"}
_ALIKE |= {"threshold", "log_softmax"}


def result_of(op: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if (result := _quickly(name, args, kwargs)) is not None:
        return result
    try:
        result = op(*args, **kwargs)
    except RuntimeError as error:
        # A library's own operation, such as torchvision's nms, may need values for its shape.
        if op.namespace == "aten" and not isinstance(error, NotImplementedError):
            raise
        recorder.note("no_stand_in", op.name())
        result = values.on_host(op, args, kwargs, values.read)
        return mapped(lambda tensor: tensor.to(META), result)
    # cuDNN keeps the channels last, where the meta kernels go back to the plain layout.
    if name in ("convolution", "convolution_backward"):
        operands = args[:2] if name == "convolution" else args[1:3]
        last = any(map(is_channels_last, operands))
        return mapped(_channels_last if last else Tensor.contiguous, result)
    keeps_layout = "batch_norm" in name or "pool2d" in name or "upsample" in name
    if keeps_layout and any(map(is_channels_last, tensors_in(args[:2]))):
        return mapped(_channels_last, result)
    return result


def _quickly(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The commonest operations, whose meta kernels take milliseconds of Python."""
    base = name.removeprefix("_foreach").lstrip("_").removesuffix("_data").removesuffix("_backward")
    if base in _ALIKE and "out" not in kwargs and not name.endswith("_data"):
        if name.startswith("_foreach"):
            return [_like(tensor) for tensor in args[0]] if isinstance(args[0], list) else None
        found = list(tensors_in(args))
        layouts = {(tensor.shape, tensor.stride(), tensor.dtype) for tensor in found}
        if len(layouts) == 1 and found[0].is_floating_point() and found[0].is_contiguous():
            return _like(found[0])
    elif name == "native_batch_norm" and _has_channels(args[0], args[1]):
        return _laid_out(args[0]), *(_floats(args[0].shape[1] * args[5]) for _ in range(2))
    elif name == "native_batch_norm_backward":
        return _laid_out(args[1]), *(_floats(args[1].shape[1], args[2]) for _ in range(2))
    elif name == "native_layer_norm" and list(args[0].shape[-len(args[1]) :]) == list(args[1]):
        shape = (*args[0].shape[: -len(args[1])], *[1] * len(args[1]))
        return _plain(args[0]), _floats(shape), _floats(shape)
    elif name == "native_layer_norm_backward":
        wanted = zip((args[1], args[5], args[6]), args[7])
        return tuple(_plain(tensor) if is_wanted else None for tensor, is_wanted in wanted)
    return None


def _has_channels(image: Tensor, weight: Tensor | None) -> bool:
    return image.dim() > 1 and (weight is None or weight.numel() == image.shape[1])


def _plain(like: Tensor) -> Tensor:
    return torch.empty(like.shape, dtype=like.dtype, device=META)


def _like(like: Tensor) -> Tensor:
    return _plain(like) if like.is_contiguous() else torch.empty_like(like)


def _floats(shape: Any, like: Tensor | None = None) -> Tensor:
    return torch.empty(shape, dtype=torch.float32 if like is None else like.dtype, device=META)


def _laid_out(like: Tensor) -> Tensor:
    return _channels_last(like) if is_channels_last(like) else _plain(like)


def _channels_last(like: Tensor) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(like.dim())
    return torch.empty(like.shape, dtype=like.dtype, device=META, memory_format=layout)
