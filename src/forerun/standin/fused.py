"""Operations for which a card has one fused kernel, where meta tensors take the long way round."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .recorder import recorder
from .tensors import size_bytes
from .timing import Kernel
from .work import precision_of

_HALF = (torch.float16, torch.bfloat16)
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def dropout(tensor: Tensor, share: float, training: bool) -> Any:
    if not (training and 0 < share < 1 and tensor.numel()):
        return NotImplemented
    return torch.native_dropout(tensor, share, True)[0]  # Its mask takes one byte a value.


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **_: Any,
) -> Any:
    backends: Any = torch.backends.cuda
    half = query.dtype in _HALF
    flash = half and attn_mask is None and query.shape[-1] <= 256 and backends.flash_sdp_enabled()
    flash = flash and recorder.card.capability >= 8
    efficient = backends.mem_efficient_sdp_enabled() and query.shape[-1] % (8 if half else 4) == 0
    if query.dim() != 4 or query.dtype == torch.float64 or not (flash or efficient):
        return NotImplemented
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = attn_mask.to(query.dtype)
    return _Attention.apply(query, key, value, attn_mask, is_causal, flash)  # type: ignore[no-untyped-call]


def _by_position(like: Tensor, width: int) -> Tensor:
    batch, heads, length = like.shape[:3]
    return like.new_empty(batch, length, heads, width).transpose(1, 2)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Any,
        causal: bool,
        flash: bool,
    ) -> Tensor:
        output = _by_position(query, value.shape[-1])
        sums = query.new_empty(query.shape[:3], dtype=torch.float32)
        context.save_for_backward(query, key, value, mask, output, sums)
        rows, columns = query.shape[2], key.shape[2]
        tiles = math.ceil(rows / 64) * math.ceil(columns / 64) * query.shape[0] * query.shape[1]
        flops = 2.0 * 64 * 64 * tiles * (max(query.shape[-1], 32) + max(value.shape[-1], 32))
        flops *= min(0.5 + 64 / max(columns, 1), 1) if causal else 1
        precision = precision_of(query.dtype)
        if query.dtype == torch.float32:  # Three tf32 products stand for one in fp32.
            flops, precision = (
                (3 * flops, "tf32") if recorder.card.capability >= 8 else (flops, "fp32")
            )
        moved = [query, key, value, output, *([] if mask is None else [mask])]
        flops *= 1 if flash else 1.4
        context.kernel = Kernel("attention", flops, sum(map(size_bytes, moved)), precision)
        recorder.run(context.kernel)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        query, key, value, mask, _, _ = context.saved_tensors
        results: list[Any] = [_by_position(t, t.shape[-1]) for t in (query, key, value)]
        if context.needs_input_grad[3]:
            results.append(query.new_empty(*query.shape[:3], key.shape[2]).sum_to_size(mask.shape))
        recorder.scratch(4 * query.numel())  # The query's gradient is summed in fp32.
        kernel = context.kernel
        recorder.run(kernel._replace(flops=3 * kernel.flops, bytes=3 * kernel.bytes, launches=3))
        return (*results, *[None] * (6 - len(results)))


def recurrent(cell: str, packed: bool, *args: Any) -> Any:
    """cuDNN runs all the layers and time steps in one call."""
    if packed:
        sequence, sizes, state, weights, _, layers, _, training, both_ways = args
        steps = len(sizes)
    else:
        sequence, state, weights, _, layers, _, training, both_ways, batch_first = args
        steps = sequence.shape[1 if batch_first else 0]
    states = list(state) if cell == "lstm" else [state]
    shape = (GATES[cell], layers, 1 + both_ways, steps, len(states), training)
    return _Recurrent.apply(shape, sequence, *states, *weights)  # type: ignore[no-untyped-call]


class _Recurrent(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, shape: Any, sequence: Tensor, *rest: Tensor) -> Any:
        gates, layers, ways, steps, count, training = shape
        states, weights = rest[:count], rest[count:]
        tokens, width = math.prod(sequence.shape[:-1]), states[-1].shape[-1]
        output = sequence.new_empty(*sequence.shape[:-1], ways * states[0].shape[-1])
        layer = tokens * width * ways
        kept = sequence.new_empty(layer * layers * (gates + 2 + 2 * (gates == 3)) * training)
        context.scratch_bytes = layer * (2 * gates + 2) * sequence.element_size()
        recorder.scratch(context.scratch_bytes / 2)
        context.save_for_backward(sequence, *rest, output, kept)
        flops = 2 * tokens * sum(weight.numel() for weight in weights)
        moved_bytes = 2 * layer * layers * (gates + 2) * sequence.element_size()
        context.weight_bytes = sum(map(size_bytes, weights))
        moved_bytes += steps * context.weight_bytes // 2
        precision = precision_of(sequence.dtype, "rnn")
        context.kernel = Kernel("recurrent", flops, moved_bytes, precision, steps * layers * ways)
        recorder.run(context.kernel)
        return (output, *map(torch.empty_like, states))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        inputs = zip(context.saved_tensors[:-2], context.needs_input_grad[1:])
        results = [torch.empty_like(tensor) if wanted else None for tensor, wanted in inputs]
        recorder.scratch(context.scratch_bytes + 2 * context.weight_bytes)
        kernel = context.kernel
        recorder.run(kernel._replace(flops=2 * kernel.flops, bytes=2 * kernel.bytes))
        return (None, *results)
