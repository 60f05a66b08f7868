"""CUDA's autocast and its choice of fused kernels, both of which pass over meta tensors.

They sit on a dispatch key that is otherwise unused, above autograd, so they also catch the calls
that PyTorch's own functions make.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import fused
from .tensors import mapped, no_functions, tensors_in

KEY_NAME = "AutocastPrivateUse1"
_C: Any = torch._C
KEY = getattr(_C.DispatchKey, KEY_NAME)
KEYS = _C.DispatchKeySet(KEY)
_LOWERED = {"_convolution", "convolution", "prelu", "linear", "einsum", "chain_matmul", "matmul"}
_LOWERED |= {"mm", "bmm", "mv", "addmm", "addmv", "addr", "addbmm", "baddbmm", "linalg_vecdot"}
_LOWERED |= {"linalg_multi_dot", "scaled_dot_product_attention", *fused.GATES}
_WIDEST = {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "grid_sampler"}
_WIDEST |= {"index_put", "tensordot", "scatter_add"}
# These read half precision as it is and give fp32, unless the caller names a type.
_RESULT_FP32 = {"softmax", "log_softmax", "sum", "prod", "cumsum", "cumprod", "linalg_vector_norm"}
_libraries: list[Any] = []  # Registrations last as long as their library does.
_cast_weights: dict[int, tuple[Tensor, Tensor]] = {}


def install() -> None:
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    others: Any = torch.library.Library("_", "IMPL")  # type: ignore[no-untyped-call]
    others.fallback(torch.library.fallthrough_kernel, KEY_NAME)
    _libraries.extend([library, others])
    replaced: dict[str, Any] = {"scaled_dot_product_attention": fused.attention}
    for cell in fused.GATES:
        replaced[f"{cell}.input"] = partial(fused.recurrent, cell, False)
        replaced[f"{cell}.data"] = partial(fused.recurrent, cell, True)
    names = _C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    cast = {name[6:] for name in names if name.startswith("aten::")} | set(replaced)
    replaced["dropout"] = fused.dropout
    for name in cast | set(replaced):
        library.impl(name, _kernel(name, name in cast, replaced.get(name)), KEY_NAME)
    clear = torch.clear_autocast_cache

    def clear_autocast_cache() -> None:
        _cast_weights.clear()
        clear()

    torch.clear_autocast_cache = clear_autocast_cache


def switch(on: bool) -> bool:
    """Turn the key on or off for this thread, and say how it was."""
    was = not _C._dispatch_tls_is_dispatch_key_excluded(KEY)
    _C._dispatch_tls_set_dispatch_key_included(KEY, on)
    _C._dispatch_tls_set_dispatch_key_excluded(KEY, not on)
    return was


def _kernel(name: str, casts: bool, replacement: Any) -> Callable[..., Any]:
    base, _, overload = name.partition(".")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        op = getattr(getattr(torch.ops.aten, base), overload or "default")
        with _C._ExcludeDispatchKeyGuard(KEYS), no_functions():
            if not any(tensor.is_meta for tensor in tensors_in(args)):
                return op(*args, **kwargs)
            if casts and torch.is_autocast_enabled("cuda"):
                args, kwargs = _cast_arguments(op, base, args, kwargs)
            result = replacement(*args, **kwargs) if replacement else NotImplemented
            return op(*args, **kwargs) if result is NotImplemented else result

    return kernel


def _cast_arguments(op: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if name == "binary_cross_entropy":
        raise RuntimeError("binary_cross_entropy and BCELoss are unsafe to autocast.")
    low = torch.get_autocast_dtype("cuda")
    if name in _RESULT_FP32:
        place = [argument.name for argument in op._schema.arguments].index("dtype")
        named = len(args) > place or kwargs.get("dtype") is not None
        if named or not _is_cast(args[0]):
            return args, kwargs
        return args, {**kwargs, "dtype": torch.float32}
    if name in _LOWERED or name.startswith("conv") or name.endswith("_cell"):
        dtype = low
    elif name in _WIDEST and all(t.dtype != torch.float32 for t in tensors_in(args)):
        return args, kwargs
    else:
        dtype = torch.float32
    cast = partial(_cast, dtype, dtype == low)
    # C++ leaves the order open, and the compilers that build PyTorch cast the last argument first.
    return mapped(cast, args[::-1])[::-1], {key: mapped(cast, v) for key, v in kwargs.items()}


def _is_cast(tensor: Tensor) -> bool:
    return tensor.is_meta and tensor.is_floating_point() and tensor.dtype != torch.float64


def _cast(dtype: torch.dtype, lowers: bool, tensor: Tensor) -> Tensor:
    if not _is_cast(tensor) or tensor.dtype == dtype:
        return tensor
    is_weight = tensor.requires_grad and tensor.is_leaf and tensor.dtype == torch.float32
    if not (lowers and is_weight and torch.is_autocast_cache_enabled()):
        return tensor.to(dtype)
    if id(tensor) not in _cast_weights:
        with torch.enable_grad():
            _cast_weights[id(tensor)] = tensor, tensor.to(dtype)
    return _cast_weights[id(tensor)][1]
