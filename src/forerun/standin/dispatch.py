"""Take each operation that reaches the card: give its result a shape, and record its cost."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode

from . import tensors, values
from .recorder import recorder
from .shapes import result_of
from .tensors import META, adopt, block_of, mapped, size_bytes, tensors_in
from .timing import Kernel
from .work import work_of

MOST_PLANS = 50_000
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_BY_VALUE = {"nonzero", "masked_select", "bincount", "unique_dim", "unique_consecutive"}
_BY_VALUE |= {"_unique", "_unique2", "_ctc_loss", "histc", "_pack_padded_sequence"}
# These take tensors from the host beside the card's, as a card does.
_MIXES = ("index", "_index_put", "_foreach", "_fused", "_pack_padded", "_ctc_loss", "_has_")
_RESHAPES = ("resize_", "resize_as_", "set_")


class Traits(NamedTuple):
    name: str
    composite: bool
    view: bool  # it makes no new memory and runs no kernel
    written: tuple[tuple[int, str], ...]  # the place and name of each argument that it changes
    has_out: bool
    ignores_numbers: bool  # the shape of its result does not hang on a floating-point argument
    foreign: bool


class Layout(NamedTuple):
    shape: Sequence[int]
    stride: Sequence[int]
    dtype: torch.dtype


class Plan(NamedTuple):
    """What an operation does with arguments of given shapes. Most meta kernels are slow Python."""

    result: Any  # with a `Layout` for each tensor
    kernels: tuple[int, ...]
    scratch_bytes: int
    small: bool  # its values are worth working out


@cache
def _traits(op: Any) -> Traits:
    schema = op._schema
    name = schema.name.partition("::")[2]
    written = tuple(
        (place, argument.name)
        for place, argument in enumerate(schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    )
    aliases = not written and any(result.alias_info for result in schema.returns)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    in_dispatcher = torch._C._dispatch_has_kernel(op.name())
    return Traits(
        name=name,
        composite=in_dispatcher and has_kernel(op.name(), _COMPOSITE),
        view=aliases or torch.Tag.inplace_view in op.tags or name in (*_RESHAPES, "_unsafe_view"),
        written=written,
        has_out=any(argument.is_out for argument in schema.arguments),
        ignores_numbers=bool(written) or torch.Tag.pointwise in op.tags or "_foreach" in name,
        foreign=op.namespace not in ("aten", "prims", "prim"),
    )


class CardMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._plans: dict[Any, Plan] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and the compiler is slow to import.

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with tensors.no_functions():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not hasattr(op, "_schema"):
            recorder.note("no_stand_in", op.name())
            return op(*args, **kwargs)
        inputs = list(tensors_in([*args, *kwargs.values()] if kwargs else args))
        if kwargs.get("device") != META and not any(tensor.is_meta for tensor in inputs):
            return op(*args, **kwargs)
        traits = _traits(op)
        if traits.composite:  # Inference mode hands these over whole.
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        with recorder:
            for tensor in inputs:
                if type(tensor) is Parameter and id(tensor) not in tensors.parameters:
                    _meet(tensor)
            if traits.view:
                result = op(*args, **kwargs)
                if traits.name in _RESHAPES:
                    adopt(result)
                return result
            crossed = _across(op, traits.name, args, kwargs, inputs)
            if crossed is not NotImplemented:
                return crossed
            return self._on_card(op, traits, args, kwargs, inputs)

    def _on_card(
        self, op: Any, traits: Traits, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]
    ) -> Any:
        written = [
            tensor
            for place, name in traits.written
            for tensor in tensors_in(args[place] if place < len(args) else kwargs.get(name))
        ]
        numbers = not traits.ignores_numbers
        key = op, _signature(args, numbers), tuple(kwargs), _signature(kwargs.values(), numbers)
        plan = self._plans.get(key)
        if plan is None or traits.has_out:
            _refuse_mixed(traits.name, inputs)
            in_place = written and not traits.has_out and traits.name.endswith("_")
            result = None if in_place else result_of(op, traits.name, args, kwargs)
            plan = self._plan(traits, args, result, written)
            if len(self._plans) > MOST_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        if traits.has_out or (written and traits.name.endswith("_")):
            outputs = written
            count = len(op._schema.returns)
            result = None if not count else written[0] if count == 1 else tuple(written)
        else:
            result = _built(plan.result)
            outputs = list(tensors_in(result))
        kernels = plan.kernels
        if tensors.any_sharded and (shards := tensors.split_alike(inputs, outputs)) > 1:
            whole = (recorder.kernels[index] for index in kernels)
            kernels = recorder.indices(k._replace(bytes=k.bytes / shards) for k in whole)
        for tensor in outputs:
            if tensor.is_meta:
                adopt(tensor)
        recorder.launch(kernels)
        recorder.scratch(plan.scratch_bytes)
        if plan.small:
            values.follow(op, args, kwargs, inputs, outputs)
        elif not traits.name.startswith("_amp_"):
            for tensor in written:
                values.forget(tensor)
        return result

    def _plan(self, traits: Traits, args: Any, result: Any, written: list[Tensor]) -> Plan:
        work = work_of(traits.name, args, result, written)
        if traits.foreign or not work.modelled:
            recorder.note("untimed", traits.name)
        outputs = written or list(tensors_in(result))
        if any(tensor.layout is not torch.strided for tensor in outputs):
            recorder.note("no_stand_in", "sparse gradients")  # They are counted as dense ones.
        small = 0 < len(outputs) <= 2 and all(map(values.is_small, outputs))
        layouts = mapped(lambda t: Layout(t.shape, t.stride(), t.dtype), result)
        return Plan(layouts, recorder.indices(work.kernels), work.scratch_bytes, small)


def _meet(parameter: Tensor) -> None:
    if block_of(parameter):
        tensors.parameters[id(parameter)] = parameter
        tensors.hold(parameter, "weights")
        if parameter.is_floating_point():
            values.forget(parameter)


def _signature(args: Any, numbers: bool) -> tuple[Any, ...]:
    return tuple(
        [
            (arg.shape, arg.stride(), arg.dtype, arg.is_meta)
            if isinstance(arg, Tensor)
            else _signature(arg, numbers)
            if isinstance(arg, (list, tuple))
            else (arg, type(arg))
            if isinstance(arg, (int, str, torch.dtype, torch.memory_format))
            or (numbers and isinstance(arg, float))
            else type(arg)
            for arg in args
        ]
    )


def _built(result: Any) -> Any:
    if type(result) is Layout:
        return torch.empty_strided(result.shape, result.stride, dtype=result.dtype, device=META)
    return type(result)(map(_built, result)) if type(result) in (list, tuple) else result


def _refuse_mixed(name: str, inputs: list[Tensor]) -> None:
    if not name.startswith(_MIXES) and any(t.is_cpu and t.dim() for t in inputs):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"cuda:0 and cpu! (in {name})"
        )


def _across(op: Any, name: str, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
    """Operations that move values between the host and the card, or else NotImplemented."""
    if name == "_local_scalar_dense":
        recorder.run(Kernel("transfer", 0, 0))
        recorder.wait()
        return values.read(args[0]).item()
    if name == "_to_copy" and args[0].is_meta != (kwargs.get("device", args[0].device) == META):
        source = args[0]
        layout = kwargs.get("memory_format") or torch.preserve_format
        dtype = kwargs.get("dtype") or source.dtype
        if source.is_meta:
            _transfer(source, waits=True)
            value = values.read(source).to(dtype)
            return value.clone() if values.known(source) is not None else value
        target = torch.empty_like(source, dtype=dtype, device=META, memory_format=layout)
        values.upload(target, source)
        _transfer(target, waits=not kwargs.get("non_blocking"))
        return target
    if name == "copy_" and args[0].is_meta != args[1].is_meta:
        target, source = args[:2]
        if target.is_meta:
            values.upload(target, source)
        elif target.numel() <= values.MOST_MADE_UP:
            target.copy_(values.read(source))
        _transfer(target, waits=not (len(args) > 2 and args[2]))
        return target
    if name in ("equal", "allclose"):
        recorder.wait()
        return args[0].shape == args[1].shape and op(*mapped(values.read, args), **kwargs)
    masked = name == "index" and any(t.dtype in (torch.bool, torch.uint8) for t in inputs[1:])
    if name in _BY_VALUE or masked or (name == "repeat_interleave" and len(args) == 1):
        return _sized_by_values(op, name, args, kwargs, inputs)
    return NotImplemented


def _transfer(tensor: Tensor, waits: bool) -> None:
    recorder.run(Kernel("transfer", 0, size_bytes(tensor)))
    if waits:
        recorder.wait()


def _sized_by_values(
    op: Any, name: str, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]
) -> Any:
    """The size of the result hangs on values, so it is worked out on the host."""
    selects = name in ("index", "masked_select", "_pack_padded_sequence", "_ctc_loss")
    deciding = inputs[1:] if selects else inputs
    guessed = any(map(values.is_guessed, deciding))
    if guessed and name != "histc":
        recorder.note("value_shape", name)
    if selects and name != "_ctc_loss" and values.known(args[0]) is None:
        result = _selected(op, name, args)
    else:
        found = values.on_host(op, args, kwargs, values.read)
        guessed = any(map(values.is_guessed, inputs))
        result = mapped(lambda value: _uploaded(value, guessed), found)
        if name == "_pack_padded_sequence":
            result = result[0], found[1]
    moved_bytes = sum(map(size_bytes, [*inputs, *tensors_in(result)]))
    recorder.run(Kernel("indexing", 0, moved_bytes, launches=3))
    recorder.wait()
    return result


def _selected(op: Any, name: str, args: Any) -> Any:
    source, sizes = args[0], None
    if name == "masked_select":
        shape = torch.broadcast_shapes(source.shape, args[1].shape)  # type: ignore[no-untyped-call]
        result = source.new_empty(int(values.read(args[1]).expand(shape).sum()))
    elif name == "index":
        indices: list[Any] = []
        for index in args[1]:
            if index is not None and index.dtype in (torch.bool, torch.uint8):
                count = int(values.read(index).count_nonzero())
                indices += [torch.empty(count, dtype=torch.int64, device=META)] * index.dim()
            else:
                indices.append(index)
        result = op(source, indices)
    else:
        sizes = op(torch.zeros(source.shape[:2], device=tensors.CPU), *args[1:])[1]
        result = source.new_empty(int(sizes.sum()), *source.shape[2:])
    adopt(result)
    return result if sizes is None else (result, sizes)


def _uploaded(value: Tensor, guessed: bool) -> Tensor:
    tensor = torch.empty_like(value, device=META)
    values.upload(tensor, value)
    adopt(tensor).guessed = guessed
    return tensor
