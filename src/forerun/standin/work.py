"""The kernels that one of PyTorch's operations runs on a card, and the scratch memory it takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .allocator import rounded
from .tensors import is_channels_last, size_bytes, tensors_in
from .timing import Kernel

TENSORS_A_LAUNCH = 24  # in an operation over a list
_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float64: "fp64"}
_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "_addmm_activation": 1}
_PRODUCTS.update(_int_mm=0, _scaled_mm=0)
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "lift", "record_stream", "_assert", "is_")
_WRITE_ONLY = ("zeros", "ones", "full", "new_", "rand", "fill", "zero", "uniform", "normal")
_LOOKUPS = ("embedding", "index", "index_select", "gather", "take", "_embedding_bag")
_KINDS = (  # by a part of the name; passes over the data
    ("batch_norm", "batch_norm", 1.0),
    ("layer_norm", "norm", 1.0),
    ("group_norm", "norm", 1.5),
    ("softmax", "softmax", 1.0),
    ("pool", "pooling", 1.0),
    ("upsample", "pooling", 1.0),
    ("grid_sampler", "pooling", 1.0),
    ("sort", "indexing", 4.0),
    ("topk", "indexing", 2.0),
    ("fft", "strided", 3.0),
    *((part, "indexing", 1.0) for part in ("index", "scatter", "gather", "embedding", "2col")),
    *((part, "reduction", 1.0) for part in ("sum", "mean", "var", "std", "norm", "max", "min")),
)
# Their time follows their arithmetic, which is not modelled.
_UNTIMED = (
    "linalg_",
    "cholesky",
    "triangular_solve",
    "cdist",
    "ctc_loss",
    "_trilinear",
    "_grouped",
)


class Work(NamedTuple):
    kernels: Sequence[Kernel]
    scratch_bytes: int = 0
    modelled: bool = True


def precision_of(dtype: torch.dtype, backend: str = "matmul") -> str:
    if dtype != torch.float32:
        return _PRECISIONS.get(dtype, "fp16" if dtype.itemsize == 1 else "fp32")
    flags: Any = torch.backends.cuda.matmul if backend == "matmul" else torch.backends.cudnn
    try:
        return "tf32" if flags.allow_tf32 else "fp32"
    except RuntimeError:  # The job has used the newer switches, and PyTorch refuses the old ones.
        return "tf32" if getattr(flags, backend, flags).fp32_precision == "tf32" else "fp32"


def work_of(name: str, args: Sequence[Any], result: Any, written: Sequence[Tensor]) -> Work:
    """`written` are the arguments that the operation changes."""
    if name.startswith(_NO_KERNEL):
        return Work(())
    inputs = [tensor for tensor in tensors_in(args) if tensor.is_meta]
    outputs = list(written or tensors_in(result))
    base = name.rstrip("_")
    if base in _PRODUCTS:
        first = _PRODUCTS[base]
        return Work([_product(args[first], args[first + 1], outputs[0])])
    if name == "convolution":
        return _convolution(args[0], args[1], result, args[8], args[6], args[2] is not None)
    if name == "convolution_backward":
        return _convolution(args[1], args[2], args[0], args[9], args[7], args[10][2], args[10][:2])
    read_bytes, written_bytes = (sum(map(size_bytes, group)) for group in (inputs, outputs))
    if name.startswith(("_foreach", "_fused", "_amp_foreach")):
        launches = math.ceil(len(args[0]) / TENSORS_A_LAUNCH)
        return Work([Kernel("elementwise", 0, read_bytes + written_bytes, launches=launches or 1)])
    if name.startswith(_WRITE_ONLY):
        return Work([Kernel("elementwise", 0, written_bytes)])
    if name == "copy_":
        read_bytes -= written_bytes
    elif name in _LOOKUPS:
        read_bytes += written_bytes - size_bytes(inputs[0])
    elif name.startswith(("index_", "scatter")) and written:
        read_bytes, written_bytes = read_bytes - written_bytes, read_bytes - written_bytes
    elif name.startswith("nll_loss"):  # It reads one value in each row.
        read_bytes -= max(map(size_bytes, inputs))
    kind, passes = next(((k, p) for part, k, p in _KINDS if part in name), ("", 1.0))
    if not kind or name.startswith(("clamp", "maximum", "minimum")):
        kind = "elementwise" if _is_plain([*inputs, *outputs]) else "strided"
    if name == "native_batch_norm_backward" or (name == "native_batch_norm" and args[5]):
        passes = 1.5  # One for the statistics.
    untimed = any(part in name for part in _UNTIMED) and "norm" not in name
    return Work([Kernel(kind, 0, passes * (read_bytes + written_bytes))], modelled=not untimed)


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Tensors that are laid out alike take the vectorised kernel."""
    return len({(t.shape, t.stride()) for t in tensors if t.numel() > 1}) <= 1


def _tiled_flops(rows: int, columns: int, depth: int) -> int:
    """A kernel computes whole tiles, however little of them is wanted."""
    narrow, wide = sorted((rows, columns))
    return 2 * rounded(wide, 64) * rounded(narrow, 32 if narrow > 8 else 1) * rounded(depth, 16)


def _product(left: Tensor, right: Tensor, result: Tensor) -> Kernel:
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    flops = math.prod(left.shape[:-2]) * _tiled_flops(rows, columns, depth)
    moved_bytes = sum(map(size_bytes, (left, right, result)))
    if left.element_size() == 2 and (depth % 8 or columns % 8):  # Loads can't be aligned.
        flops, moved_bytes = int(1.5 * flops), int(1.5 * moved_bytes)
    return Kernel("matmul", flops, moved_bytes, precision_of(left.dtype))


def _convolution(
    image: Tensor,
    weight: Tensor,
    output: Tensor,
    groups: int,
    transposed: bool,
    biased: bool,
    gradients: Sequence[bool] | None = None,
) -> Work:
    """`gradients` says whether those of the image and of the weight are wanted."""
    precision = precision_of(image.dtype, "conv")
    planar = not (is_channels_last(image) or is_channels_last(weight))
    many = image if transposed else output
    positions, taps = many.numel() // max(many.shape[1], 1), math.prod(weight.shape[2:])
    made, taken = weight.shape[0] // groups, weight.shape[1]
    moved_bytes = sum(map(size_bytes, (image, weight, output)))
    if groups > 1 and taken == 1:
        kind = "planar_depthwise" if planar else "depthwise"
        flops, precision = 2 * positions * weight.numel(), "fp32"
    else:
        kind = "grouped" if groups > 1 else "convolution"
        flops = groups * _tiled_flops(positions, max(made, 16), taps * rounded(taken, 8))
    passes = 1 if gradients is None else sum(gradients)
    kind += "" if gradients is None else "_backward"
    kernels = [Kernel(kind, flops, moved_bytes, precision)] * passes
    # Tensor cores want the channels last, so cuDNN copies planar tensors there and back.
    pointwise = taps == 1 and image.shape[2:] == output.shape[2:]
    copies = planar and "depthwise" not in kind and precision not in ("fp32", "fp64")
    copies = copies and not pointwise
    if copies:
        kernels += [Kernel("layout", 0, 2 * moved_bytes, precision)] * passes
    if biased:
        adds = Kernel("strided", 0, 2 * size_bytes(output))
        kernels.append(adds if gradients is None else Kernel("reduction", 0, size_bytes(output)))
    return Work(kernels, moved_bytes if copies else 0)
