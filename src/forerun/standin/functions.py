"""Answer PyTorch's Python calls as a machine with a card would, and turn `cuda` into `meta`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import thread_time
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext, _device_constructors

from . import autocast, sparse, tensors, values, weights
from .dispatch import CardMode
from .recorder import recorder
from .tensors import CPU, META, block_of, current_device, no_dispatch, tensors_in

Call = Callable[..., Any]
_C: Any = torch._C
_T: Any = Tensor
_FROM_DATA: set[Any] = {torch.tensor, torch.as_tensor, torch.asarray}
_BACKWARD = {Tensor.backward, torch.autograd.backward, torch.autograd.grad}
# Calls that say nothing of where a tensor is, and run no kernel.
_PLAIN = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.stride, Tensor.is_floating_point}
_PLAIN |= {Tensor.is_contiguous, Tensor.is_complex, Tensor.element_size, Tensor.__len__}
_PLAIN |= {Tensor.__hash__, torch.is_complex, torch.is_floating_point, _C._set_grad_enabled}
_PLAIN |= {Tensor.untyped_storage}
for _name in ("shape", "dtype", "ndim", "requires_grad", "grad", "grad_fn", "is_sparse", "layout"):
    _PLAIN.add(getattr(Tensor, _name).__get__)
_ANSWERS: dict[Any, Call] = {
    _T.device.__get__: lambda tensor: current_device(),
    _T.is_cuda.__get__: lambda tensor: True,
    _T.is_meta.__get__: lambda tensor: False,
    Tensor.get_device: lambda tensor: current_device().index,
    Tensor.data_ptr: lambda t: address(t.untyped_storage()) + t.storage_offset() * t.element_size(),
    Tensor.record_stream: lambda tensor, stream: None,
    Tensor.is_pinned: lambda tensor: False,
    Tensor.share_memory_: lambda tensor: tensor,
}
handlers: dict[Any, Call] = {}  # for calls on the card's tensors; each takes the call's arguments
anywhere: dict[Any, Call] = {}  # and for calls wherever their tensors are


def address(storage: Any) -> int:
    """Libraries tell shared weights by their address, which is 0 for every meta tensor."""
    return id(storage.block) << 12


def is_card(device: Any) -> bool:
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return type(device) is int or (isinstance(device, str) and device.startswith("cuda"))


class CudaMode(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        recorder.host_calls += 1
        if function in _PLAIN:
            return function(*args, **kwargs)
        if function in _ANSWERS and isinstance(args[0], Tensor) and _is_on_card(args[0]):
            return _ANSWERS[function](*args, **kwargs)
        if function in anywhere:
            return anywhere[function](*args, **kwargs)
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        target = kwargs.get("device")
        if function is Tensor.to and len(args) > 1 and target is None:
            target = args[1] if isinstance(args[1], (str, int, torch.device)) else None
        if target is None and _C._len_torch_function_stack() and _defaults_to_card(function):
            return to_card(function, args, {**kwargs, "device": "cuda"})
        if is_card(target):
            return to_card(function, args, kwargs)
        found = tensors_in([*args, *kwargs.values()] if kwargs else args)
        if sparse.any_used or function in sparse.MAKERS:
            found = iter(inputs := list(found))
            makes = function in sparse.MAKERS and any(map(_is_on_card, inputs))
            if makes or any(map(sparse.is_on_card, inputs)):
                return on_card(sparse.call, (function, args, kwargs), {})
        if function in _BACKWARD or (any(map(_is_on_card, found)) and str(target) != "meta"):
            return on_card(handlers.get(function, function), args, kwargs)
        with no_dispatch():
            name = getattr(function, "__name__", "")
            if name in weights.FILLS or name in weights.COPIES:
                with tensors.no_functions():
                    result = weights.spare(name, function, args, kwargs)
                if result is not NotImplemented:
                    return result
            return function(*args, **kwargs)


def _defaults_to_card(function: Any) -> bool:
    """`with torch.device("cuda")` is a mode too, and it lies beneath ours."""
    modes = map(_C._get_function_stack_at, range(_C._len_torch_function_stack()))
    devices = [mode.device for mode in modes if isinstance(mode, DeviceContext)]
    return bool(devices) and is_card(devices[-1]) and function in _device_constructors()


def _is_on_card(tensor: Tensor) -> bool:
    # A subclass with its own __torch_function__ would otherwise see our questions.
    with tensors.no_functions():
        return block_of(tensor) is not None or (sparse.any_used and sparse.is_on_card(tensor))


def on_card(function: Call, args: Any, kwargs: dict[str, Any]) -> Any:
    recorder.enter()
    was = autocast.switch(True)
    try:
        return function(*args, **kwargs)
    finally:
        autocast.switch(was)
        recorder.leave()


def to_card(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call that names a CUDA device for its result."""
    if "device" in kwargs:
        kwargs = {**kwargs, "device": META}
    else:
        args = (args[0], META, *args[2:])
    if function in sparse.MAKERS or (function is Tensor.to and args[0].layout != torch.strided):
        return on_card(sparse.call, (function, args, kwargs), {})
    if function is Tensor.to:
        weights.note_upload(args[0])
        if args[0].is_meta and not block_of(args[0]):
            raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    elif function in _FROM_DATA:
        return on_card(_from_data, (function, *args), kwargs)
    return on_card(handlers.get(function, function), args, kwargs)


def _from_data(function: Call, *args: Any, **kwargs: Any) -> Tensor:
    """Meta would drop the values unseen, so the tensor is made on the host and sent over."""
    device, wanted = kwargs.pop("device", None) or META, kwargs.pop("requires_grad", False)
    data = args[0] if args else kwargs.pop("data", kwargs.pop("obj", None))
    if isinstance(data, Tensor):
        copies = function is torch.tensor
        tensor = (data.detach() if copies else data).to(device, kwargs.get("dtype"), copy=copies)
    else:
        if isinstance(data, (list, tuple)) and any(t.is_meta for t in tensors_in(data)):
            data = tensors.mapped(lambda tensor: tensor.detach().cpu(), data)
        tensor = function(data, *args[1:], **kwargs, device=CPU).to(device)
    return tensor.requires_grad_() if wanted else tensor


def _made_from_list(function: Call) -> Call:
    def made(data: Any, *args: Any, **kwargs: Any) -> Tensor:
        kwargs["device"] = kwargs.get("device") or getattr(data, "device", CPU)
        return _from_data(function, data, *args, **kwargs)

    return made


def _new_tensor(like: Tensor, data: Any, **kwargs: Any) -> Tensor:
    kwargs["dtype"] = kwargs.get("dtype") or like.dtype
    return _from_data(torch.tensor, data, **kwargs)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    return to_card(Tensor.to, (tensor, "cuda"), {"non_blocking": non_blocking, **kwargs})


def _type(tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    on = _is_on_card(tensor)
    if dtype is None:
        name = torch.empty(0, dtype=tensor.dtype).type() if on else tensor.type()
        return name.replace("torch.", "torch.cuda.") if on else name
    if isinstance(dtype, str) and ".cuda." in dtype:
        dtype = getattr(torch.cuda, dtype.rpartition(".")[2])
    if getattr(dtype, "is_cuda", False):
        return to_card(Tensor.to, (tensor, "cuda", dtype.dtype), {})
    if on:
        return on_card(tensor.type, (dtype, *args), kwargs)
    with no_dispatch():
        return tensor.type(dtype, *args, **kwargs)


def _set_data(tensor: Tensor, data: Tensor) -> None:
    """`Module.to` must keep each parameter's identity, for tied weights and for optimisers."""
    tensors.parameters.pop(id(tensor), None)
    if tensor.is_meta == data.is_meta:
        tensor.data = data
    else:
        gradient = tensor.grad if tensor.is_leaf else None
        _C._swap_tensor_impl(tensor, data.detach().requires_grad_(tensor.requires_grad))
        if gradient is not None and gradient.shape == data.shape:
            _set_data(gradient, gradient.to(data))
            tensor.grad = gradient
    if isinstance(tensor, torch.nn.Parameter):
        tensors.hold(tensor, "weights")


def _takes_data(tensor: Tensor, data: Tensor) -> bool:
    moves = _is_on_card(tensor) or _is_on_card(data)
    return moves or bool(torch._has_compatible_shallow_copy_type(tensor, data))


def _device(*args: Any, **kwargs: Any) -> torch.device:
    numbered = len(args) == 1 and type(args[0]) is int
    return torch.device("cuda", args[0]) if numbered else torch.device(*args, **kwargs)


def _parse_to(*args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is int:
        args = (_device(args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = _device(kwargs["device"])
    device, *rest = _C._nn._parse_to(*args, **kwargs)
    like_card = args and isinstance(args[0], Tensor) and _is_on_card(args[0])
    return (current_device() if like_card else device, *rest)


def _truth(tensor: Tensor) -> bool:
    if values.is_guessed(tensor):
        generates = weights.called_from(("transformers.generation",))
        recorder.note(*(("generates", "generate") if generates else ("value_branch",)))
    return bool(tensor)


def _is_finite(tensor: Tensor) -> Tensor:
    return torch.isnan(tensor).logical_not()


def _host_indices(index: Any) -> Any:
    """PyTorch would make a list of indices into a meta tensor, without its values."""
    if isinstance(index, tuple):
        return tuple(map(_host_indices, index))
    plain = isinstance(index, list) and index and all(isinstance(i, int) for i in index)
    if plain or type(index).__name__ == "ndarray":
        return torch.as_tensor(index, device=CPU)
    return index


def _set_item(tensor: Tensor, index: Any, value: Any) -> None:
    if not tensor.is_meta:
        index = tensors.mapped(Tensor.cpu, index)
    elif isinstance(value, (bool, int, float)):
        value = torch.tensor(value, dtype=tensor.dtype, device=CPU)
    tensor[_host_indices(index)] = value


def _numpy(tensor: Tensor, *_: Any, force: bool = False, **__: Any) -> Any:
    if force:
        return tensor.detach().cpu().numpy()
    raise TypeError(
        "can't convert cuda:0 device type tensor to numpy. "
        "Use Tensor.cpu() to copy the tensor to host memory first."
    )


def _text(tensor: Tensor, **_: Any) -> str:
    return repr(tensor.detach().cpu())[:-1] + f", device='{current_device()}')"


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    count = int(tensor.max()) + 1 if num_classes < 0 else num_classes
    return tensor.new_zeros(*tensor.shape, count).scatter_(-1, tensor.unsqueeze(-1), 1)


def _new(like: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if args and not isinstance(args[0], (int, torch.Size, Tensor)):
        return _new_tensor(like, args[0])
    if args and isinstance(args[0], Tensor):
        return args[0].detach()
    return like.new_empty(args[0] if args and isinstance(args[0], torch.Size) else args or (0,))


anywhere.update(
    {
        Tensor.cuda: _cuda,
        Tensor.type: _type,
        Tensor.pin_memory: lambda tensor, *args, **kwargs: tensor,
        _T.data.__set__: _set_data,
        torch._has_compatible_shallow_copy_type: _takes_data,
        torch.device: _device,
        _C._nn._parse_to: _parse_to,
    }
)
handlers.update(
    {
        **{function: _made_from_list(function) for function in _FROM_DATA},
        Tensor.new_tensor: _new_tensor,
        Tensor.new: _new,
        Tensor.__bool__: _truth,
        Tensor.tolist: lambda tensor: tensor.detach().cpu().tolist(),
        Tensor.numpy: _numpy,
        Tensor.__array__: _numpy,
        Tensor.__repr__: _text,
        Tensor.__format__: lambda t, spec: format(_text(t) if t.dim() else t.item(), spec),
        Tensor.__getitem__: lambda tensor, index: tensor[_host_indices(index)],
        Tensor.__setitem__: _set_item,
        Tensor.isfinite: _is_finite,
        torch.isfinite: _is_finite,
        torch.nn.functional.one_hot: _one_hot,
    }
)

_cuda_mode, _card_mode = CudaMode(), CardMode()
_thread = threading.local()


def enter_thread() -> None:
    """Modes belong to a thread."""
    if not getattr(_thread, "entered", False):
        _thread.entered = True
        _C._push_on_torch_function_stack(_cuda_mode)
        _C._push_on_torch_dispatch_stack(_card_mode)


def leave_thread() -> None:
    if getattr(_thread, "entered", False):
        _thread.entered = False
        _C._pop_torch_dispatch_stack(None)
        others = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())]
        for mode in reversed(others):
            if mode is not _cuda_mode:
                _C._push_on_torch_function_stack(mode)


after_backward: list[Callable[[], None]] = [tensors.hold_gradients]


def install() -> None:
    autograd: Any = torch.autograd
    run_backward = autograd._engine_run_backward
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def backward(*args: Any, **kwargs: Any) -> Any:
        """Hooks and checkpoints run the job's code, which must still see a card."""
        was = autocast.switch(False)
        try:
            with _cuda_mode:
                result = run_backward(*args, **kwargs)
        finally:
            autocast.switch(was)
        if _C._current_graph_task_id() < 0:
            for finish in after_backward:
                finish()
        return result

    def in_thread(thread: threading.Thread) -> None:
        enter_thread()
        try:
            bootstrap(thread)
        finally:
            leave_thread()

    autograd._engine_run_backward = backward
    threading.Thread._bootstrap_inner = in_thread  # type: ignore[attr-defined]
    plain_s = _call_s()
    enter_thread()
    recorder.host_call_s = max(_call_s() - plain_s, 0.0)
    recorder.host_calls = 0


def _call_s() -> float:
    """The cost of a call on the host, over a usual mix of questions and operations."""
    tensor, times_s = torch.zeros(1), []
    for _ in range(4):
        started_s = thread_time()
        for _ in range(50):
            tensor.view(tensor.shape).neg()
        times_s.append((thread_time() - started_s) / 150)
    return min(times_s)
