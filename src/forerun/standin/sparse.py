"""Sparse matrices, such as a graph's edges. On `meta` they would lose their entries.

So one that is on the card stays on the host, with a `Block` for its size. Its products with dense
tensors are worked out by shape, and all else runs on the host.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import values
from .recorder import recorder
from .tensors import CPU, META, Block, block_of, mapped, no_dispatch, size_bytes, tensors_in
from .timing import Kernel

_torch: Any = torch
_PRODUCTS = {torch.mm, torch.matmul, _torch.spmm, torch.sparse.mm, _torch._C._sparse._sparse_mm}
_PRODUCTS |= {Tensor.mm, Tensor.matmul, Tensor.__matmul__}
MAKERS = {torch.sparse_coo_tensor, torch.sparse_csr_tensor, Tensor.to_sparse, Tensor.to_sparse_csr}
any_used = False


def is_on_card(tensor: Tensor) -> bool:
    return hasattr(tensor, "card_block")


def call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A call that takes or makes one. A `device` of meta stands for the card."""
    inputs = list(tensors_in([*args, *kwargs.values()]))
    if function in _PRODUCTS and len(args) == 2:
        left, right = args
        if is_on_card(left) and block_of(right):
            return _product(left, right)
        if block_of(left) and is_on_card(right):
            return _product(call(Tensor.t, (right,), {}), left.mT).mT
    leaves = function is Tensor.cpu or any(map(_is_host, (*args, kwargs.get("device"))))
    with no_dispatch():
        plain = [CPU if arg is META else mapped(_on_host, arg) for arg in args]
        named = {k: CPU if v is META else mapped(_on_host, v) for k, v in kwargs.items()}
        result = function(*plain, **named)
    if leaves or not any(True for _ in tensors_in(result)):
        return result
    if function is Tensor.to and is_on_card(args[0]) and result.dtype == args[0].dtype:
        return args[0]
    recorder.note("untimed", "sparse tensors")
    recorder.run(Kernel("indexing", 0, sum(map(_size_bytes, [*inputs, *tensors_in(result)]))))
    trained = [tensor for tensor in inputs if tensor.is_meta and tensor.requires_grad]
    trained += [source for tensor in inputs for source in getattr(tensor, "trained", ())]
    return mapped(lambda made: _placed(made, trained * torch.is_grad_enabled()), result)


def _is_host(device: Any) -> bool:
    return isinstance(device, (str, torch.device)) and str(device) == "cpu"


def _on_host(tensor: Tensor) -> Tensor:
    return values.read(tensor) if tensor.is_meta else tensor.detach()


def _size_bytes(tensor: Tensor) -> int:
    if tensor.layout is torch.strided:
        return size_bytes(tensor)
    indices = tensor.sparse_dim() if tensor.is_sparse else 1
    entry = tensor.shape[tensor.dim() - tensor.dense_dim() :].numel() * tensor.element_size()
    return tensor._nnz() * (entry + 8 * indices)


def _placed(made: Any, trained: list[Tensor]) -> Any:
    """`trained` are the tensors on the card that its entries came from, and want gradients."""
    global any_used
    if made.layout is torch.strided:
        dense = made.to(META)
        linked = trained and dense.is_floating_point()
        return _Linked.apply(dense, None, *trained) if linked else dense  # type: ignore[no-untyped-call]
    any_used = True
    made.card_block, made.trained = Block(_size_bytes(made)), trained
    return made


def _product(matrix: Any, dense: Tensor) -> Any:
    if matrix.dim() != 2 or matrix.shape[1] != dense.shape[0]:
        raise RuntimeError(f"Shapes {tuple(matrix.shape)} and {tuple(dense.shape)} don't multiply.")
    result = dense.new_empty(matrix.shape[0], *dense.shape[1:])
    # Each entry reads a row of the dense tensor.
    rows_bytes = matrix._nnz() * dense.shape[1:].numel() * dense.element_size()
    kernel = Kernel(
        "indexing", 0, _size_bytes(matrix) + rows_bytes + size_bytes(result), launches=3
    )
    recorder.run(kernel)
    return _Linked.apply(result, kernel, dense, *matrix.trained)  # type: ignore[no-untyped-call]


class _Linked(torch.autograd.Function):
    """Gives each source of a result a gradient, at the cost of a kernel."""

    @staticmethod
    def forward(context: Any, result: Tensor, kernel: Kernel | None, *sources: Tensor) -> Tensor:
        context.kernel, context.sources = kernel, [(s.shape, s.dtype) for s in sources]
        return result.detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        found = []
        for (shape, dtype), wanted in zip(context.sources, context.needs_input_grad[2:]):
            found.append(gradients[0].new_empty(shape, dtype=dtype) if wanted else None)
            if wanted and context.kernel:
                with recorder:
                    recorder.run(context.kernel)
        return None, None, *found
