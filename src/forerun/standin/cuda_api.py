"""`torch.cuda` and its kin, as they are on a machine with the card."""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections import defaultdict
from contextlib import ContextDecorator
from functools import partial
from inspect import isroutine
from types import SimpleNamespace
from typing import Any

import torch

from . import functions, tensors
from .recorder import ours, recorder
from .weights import called_from

CONTEXT_BYTES = 550 * 2**20
_TYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16}
_TYPES.update(BFloat16=torch.bfloat16, Long=torch.int64, Int=torch.int32, Short=torch.int16)
_TYPES.update(Byte=torch.uint8, Char=torch.int8, Bool=torch.bool)


def nothing(*args: Any, **kwargs: Any) -> None:
    """For a call that has no bearing on time or memory."""


def always(answer: Any) -> Any:
    return lambda *args, **kwargs: answer


def replace_in(module: Any, **replacements: Any) -> None:
    """Each name gets a function of its own, as PyTorch's compiler insists when it is imported."""
    for name, value in replacements.items():
        setattr(module, name, _renamed(value, name) if isroutine(value) else value)


def _renamed(function: Any, name: str) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__name__ = call.__qualname__ = name
    return call


@ours
def synchronize(*args: Any, **kwargs: Any) -> None:
    recorder.wait()


class Scope(ContextDecorator):
    """A context that changes nothing, such as the choice of a stream."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.idx = 0

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        return None


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.at_s = 0.0

    def record(self, stream: Any = None) -> None:
        recorder.mark()
        self.at_s = recorder.timeline.now_s

    def elapsed_time(self, end: Event) -> float:
        return max(1000 * (end.at_s - self.at_s), 1e-3)

    wait, query, synchronize = nothing, always(True), synchronize


class Stream(Scope):
    cuda_stream = stream_id = device_index = priority = 0
    device = property(lambda _: tensors.current_device())
    wait_stream = wait_event = nothing
    query, synchronize, is_capturing = always(True), synchronize, always(False)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


class Graph(Scope):
    """A replay runs the kernels that were captured."""

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        recorder.note("no_stand_in", "CUDA graphs")
        recorder.mark()
        self.before = dict(recorder.launched)

    def capture_end(self) -> None:
        recorder.mark()
        counts = ((i, n - self.before.get(i, 0)) for i, n in recorder.launched.items())
        self.kernels = tuple(index for index, count in counts for _ in range(count))

    def replay(self) -> None:
        with recorder:
            recorder.launch(self.kernels)

    pool = reset = nothing


class Capture(Scope):
    def __init__(self, graph: Graph, *args: Any, **kwargs: Any) -> None:
        self.graph = graph

    def __enter__(self) -> None:
        self.graph.capture_begin()

    def __exit__(self, *_: object) -> None:
        self.graph.capture_end()


class Properties(SimpleNamespace):
    @property
    def total_memory(self) -> int:
        if not called_from(("transformers.modeling_utils",)):  # That only warms the allocator.
            recorder.note("asked_memory")
        return recorder.card.memory_bytes


def _capability(*args: Any, **kwargs: Any) -> tuple[int, int]:
    return divmod(round(10 * recorder.card.capability), 10)


def _properties(*args: Any, **kwargs: Any) -> Properties:
    card, (major, minor) = recorder.card, _capability()
    return Properties(
        name=card.name,
        major=major,
        minor=minor,
        multi_processor_count=card.sms,
        L2_cache_size=int(card.l2_mib * 2**20),
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        warp_size=32,
        is_integrated=0,
        uuid="GPU-stand-in",
        gcnArchName="",
    )


def _memory_info(*args: Any, **kwargs: Any) -> tuple[int, int]:
    total_bytes = _properties().total_memory
    return max(total_bytes - CONTEXT_BYTES - recorder.allocator().reserved_bytes, 0), total_bytes


def _memory_stats(*args: Any, **kwargs: Any) -> dict[str, int]:
    allocator, stats = recorder.allocator(), defaultdict[str, int](int)
    for key, name in (
        ("allocated", "allocated"),
        ("active", "allocated"),
        ("reserved", "reserved"),
    ):
        stats[f"{key}_bytes.all.current"] = getattr(allocator, f"{name}_bytes")
        stats[f"{key}_bytes.all.peak"] = getattr(allocator, f"peak_{name}_bytes")
    return stats


def _statistic(name: str) -> Any:
    return lambda *args, **kwargs: getattr(recorder.allocator(), name)


def _set_device(device: Any) -> None:
    index = device if isinstance(device, int) else torch.device(device).index
    if (index or 0) >= recorder.count:
        raise RuntimeError(
            f"CUDA error: invalid device ordinal. The job asks for GPU {index}, and forerun stands "
            f"in for {recorder.count}; give the number of cards with --gpus."
        )
    recorder.totals["device"] = max(index or 0, 0)


def _reset_peaks(*args: Any, **kwargs: Any) -> None:
    recorder.allocator().reset_peaks()


def _tensor_type(name: str, dtype: torch.dtype) -> type:
    """`torch.cuda.FloatTensor` and its like."""

    class Kind(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], torch.Tensor):
                return args[0].to("cuda", dtype)
            return torch.empty(0, dtype=dtype, device="cuda").new(*args)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == dtype

    return Kind(name, (), {"dtype": dtype, "is_cuda": True, "__module__": "torch.cuda"})


def _set_default_type(plain: Any, kind: Any) -> None:
    if isinstance(kind, str) and ".cuda." in kind:
        kind = getattr(torch.cuda, kind.rpartition(".")[2])
    if getattr(kind, "is_cuda", False):
        torch.set_default_dtype(kind.dtype)
        torch.set_default_device("cuda")
    else:
        plain(kind)


def _generator_type() -> type:
    plain: Any = torch.Generator

    class Kind(type(plain)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, plain)

        def __call__(cls, device: Any = "cpu") -> Any:
            return super().__call__() if functions.is_card(device) else plain(device)

    return Kind("Generator", (plain,), {"device": property(lambda _: tensors.current_device())})


def install() -> None:
    for ours_, theirs in ((Stream, torch.cuda.Stream), (Event, torch.cuda.Event)):
        for base in theirs.__mro__[1:]:  # PyTorch 2.5 checks for its abstract classes.
            if isinstance(base, ABCMeta):
                base.register(ours_)
    stream, state = Stream(), torch.Generator().get_state()
    shared = {
        "is_available": always(True),
        "device_count": always(recorder.count),
        "synchronize": synchronize,
        "current_stream": always(stream),
        "set_stream": nothing,
        "empty_cache": recorder.empty_cache,
        "memory_stats": _memory_stats,
        "memory_allocated": _statistic("allocated_bytes"),
        "max_memory_allocated": _statistic("peak_allocated_bytes"),
        "memory_reserved": _statistic("reserved_bytes"),
        "max_memory_reserved": _statistic("peak_reserved_bytes"),
        "reset_peak_memory_stats": _reset_peaks,
        "reset_accumulated_memory_stats": nothing,
    }
    index = lambda: tensors.current_device().index  # noqa: E731
    silent = ["init", "_lazy_init", "_lazy_call", "manual_seed", "manual_seed_all", "seed"]
    silent += ["seed_all", "set_rng_state", "set_rng_state_all", "ipc_collect", "graph_pool_handle"]
    silent += ["set_per_process_memory_fraction", "set_sync_debug_mode"]
    cuda = {
        **shared,
        **dict.fromkeys(silent, nothing),
        **dict.fromkeys(("device", "device_of", "stream", "StreamContext", "_DeviceGuard"), Scope),
        **dict.fromkeys(("reset_max_memory_allocated", "reset_max_memory_cached"), _reset_peaks),
        **dict.fromkeys(("utilization", "temperature", "power_draw", "initial_seed"), always(0)),
        **{f"{name}Tensor": _tensor_type(f"{name}Tensor", t) for name, t in _TYPES.items()},
        "is_initialized": lambda: recorder.used,
        "current_device": index,
        "set_device": _set_device,
        "get_device_name": always(recorder.card.name),
        "get_device_capability": _capability,
        "get_device_properties": _properties,
        "get_arch_list": always(["sm_{}{}".format(*_capability())]),
        "is_bf16_supported": lambda including_emulation=True: (
            including_emulation or recorder.card.capability >= 8
        ),
        "is_tf32_supported": always(recorder.card.capability >= 8),
        "is_current_stream_capturing": always(False),
        "mem_get_info": _memory_info,
        "memory_cached": shared["memory_reserved"],
        "max_memory_cached": shared["max_memory_reserved"],
        "memory_summary": always(""),
        "get_rng_state": lambda *args, **kwargs: state.clone(),
        "get_rng_state_all": lambda: [state.clone()] * recorder.count,
        "default_generators": tuple(torch.Generator() for _ in range(recorder.count)),
        "default_stream": always(stream),
        "Stream": Stream,
        "Event": Event,
        "CUDAGraph": Graph,
        "graph": Capture,
    }
    replace_in(torch.cuda, **cuda)
    for part in ("memory", "random"):
        module = vars(sys.modules[f"torch.cuda.{part}"])
        module.update({name: getattr(torch.cuda, name) for name in cuda if name in module})
    replace_in(torch.cuda.nvtx, range_push=nothing, range_pop=nothing, mark=nothing, range=Scope)
    if hasattr(torch, "accelerator"):
        replace_in(
            torch.accelerator,
            **shared,
            current_accelerator=always(torch.device("cuda")),
            current_device_index=index,
            current_device_idx=index,
            set_device_index=_set_device,
            set_device_idx=_set_device,
            device_index=Scope,
            get_memory_info=_memory_info,
        )
    vars(torch.backends.cuda).update(is_built=always(True))
    vars(torch.backends.cudnn).update(is_available=always(True), version=always(90000))
    replace_in(torch._C, _cuda_clearCublasWorkspaces=nothing, _cuda_emptyCache=nothing)
    set_default = partial(_set_default_type, torch.set_default_tensor_type)
    vars(torch).update(Generator=_generator_type(), set_default_tensor_type=set_default)
    torch.version.cuda = torch.version.cuda or "12.8"
