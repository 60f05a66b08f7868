"""Put the stand-in in place, and mend the parts of PyTorch that look past it at the real device."""

from __future__ import annotations

import gc
from functools import wraps
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import checkpoint
from torch.utils._pytree import tree_map_only

from . import autocast, cuda_api, distributed, functions, loaders, saving, tensors
from .recorder import recorder

OLDEST, NEWEST = (2, 5), (2, 14)


def install() -> None:
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not OLDEST <= version <= NEWEST:
        recorder.note("torch_version", str(torch.__version__))
    cuda_api.install()
    autocast.install()
    loaders.install()
    saving.install()
    distributed.install()
    _group_by_card()
    _give_addresses()
    _run_uncompiled()
    torch.nn.DataParallel.forward = _on_one_card  # type: ignore[method-assign]
    register_optimizer_step_post_hook(_hold_state)
    # A checkpoint compares devices, which it reads now inside our mode and now outside.
    checks: Any = checkpoint._allowed_determinism_checks_to_fns
    checks["default"] = lambda tensor: {"shape": tensor.shape, "dtype": tensor.dtype}
    torch.nn.RNNBase.flatten_parameters = cuda_api.nothing  # type: ignore[method-assign]
    gc.callbacks.append(_pause_for_collection)
    functions.install()


def _pause_for_collection(phase: str, info: dict[str, int]) -> None:
    """The stand-in's own objects bring on full collections, which would pass for the job's work."""
    if info["generation"] == 2 and recorder.used:
        recorder.pause() if phase == "start" else recorder.resume()


def _hold_state(stepped: Any, *_: Any) -> None:
    with recorder, tensors.no_functions():
        for state in stepped.state.values():
            for value in state.values() if isinstance(state, dict) else ():
                tensors.hold(value, "optimizer")


def _on_one_card(self: Any, *args: Any, **kwargs: Any) -> Any:
    if len(self.device_ids) > 1:
        recorder.note("no_stand_in", "DataParallel over several cards")
    args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cuda, (args, kwargs))
    return self.module(*args, **kwargs)


def _group_by_card() -> None:
    module: Any = torch._C
    group = module._group_tensors_by_device_and_dtype

    def grouped(*args: Any, **kwargs: Any) -> Any:
        return {
            (tensors.current_device() if device == tensors.META else device, dtype): lists
            for (device, dtype), lists in group(*args, **kwargs).items()
        }

    module._group_tensors_by_device_and_dtype = grouped


def _give_addresses() -> None:
    plain = torch.UntypedStorage.data_ptr

    def data_ptr(storage: Any) -> int:
        return functions.address(storage) if hasattr(storage, "block") else plain(storage)

    torch.UntypedStorage.data_ptr = data_ptr  # type: ignore[method-assign,assignment]


def _run_uncompiled() -> None:
    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return lambda model: compile(model, **options)
        if options.get("disable"):
            return model
        if isinstance(model, torch.nn.Module):
            recorder.note("compiled")
            vars(model)["_orig_mod"] = model
            return model

        def noted(*args: Any, **kwargs: Any) -> Any:
            recorder.note("compiled")
            return model(*args, **kwargs)

        return wraps(model)(noted)

    vars(torch).update(compile=compile)
