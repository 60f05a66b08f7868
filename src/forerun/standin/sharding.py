"""FSDP, as `FullyShardedDataParallel` and as `fully_shard`.

A sharded tensor keeps its whole shape, and counts for its share of the memory. So do its gradient
and its optimiser's state. Each unit gathers its weights before it runs, forward and backward.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from . import functions, tensors
from .cuda_api import Scope, nothing
from .distributed import ranks, send_round
from .recorder import recorder
from .tensors import META, block_of, size_bytes

_regathered: list[Unit] = []
_running: list[Unit] = []


def _shard(
    like: Tensor, shards: int, dtype: torch.dtype | None = None, real: bool = True
) -> Tensor:
    with tensors.no_dispatch(), tensors.no_functions():
        tensor = torch.empty(like.shape, dtype=dtype or like.dtype, device=META)
        tensors.split(tensor, shards)
        if real:
            tensors.adopt(tensor)
    return tensor


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, unit: Unit, *shards: Tensor) -> Any:
        context.unit, context.dtypes = unit, [shard.dtype for shard in shards]
        context.set_materialize_grads(False)
        whole = [_shard(s, 1, unit.dtype if s.is_floating_point() else None) for s in shards]
        context.mark_non_differentiable(*(w for w, s in zip(whole, shards) if not s.requires_grad))
        return tuple(whole)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        unit = context.unit
        unit.release()
        size = sum(size_bytes(gradient) for gradient in gradients if gradient is not None)
        recorder.scratch(size)  # They are packed into one buffer for the exchange.
        send_round(size * (1 if unit.shards > 1 else 2), ranks(), overlapped=True)
        pairs = zip(gradients, context.dtypes)
        return None, *(g if g is None else _shard(g, unit.shards, dtype) for g, dtype in pairs)


class Unit:
    """The parameters of a module that no unit inside it has taken."""

    def __init__(self, module: nn.Module, shards: int, dtype: Any, reshards: bool) -> None:
        self.shards, self.dtype, self.reshards = shards, dtype, reshards
        self.places = [
            (owner, name)
            for owner in _unclaimed(module)
            for name, parameter in owner._parameters.items()
            if parameter is not None
        ]
        vars(module)["_unit"] = self
        self.whole: dict[int, Tensor] = {}
        self.own: list[Any] = [owner._parameters[name] for owner, name in self.places]
        for parameter in self.own:
            parameter.data = _shard(parameter, shards, real=not parameter.is_meta)
        for owner in _unclaimed(module):
            for name, buffer in owner._buffers.items():
                if buffer is not None and not buffer.is_meta:
                    owner._buffers[name] = buffer.cuda()
        module.register_forward_pre_hook(self._before, with_kwargs=True)
        module.register_forward_hook(self._after, always_call=True)

    def unshard(self) -> None:
        self.release()
        self.own = [owner._parameters[name] for owner, name in self.places]
        if shards := {id(parameter): parameter for parameter in self.own}:
            whole = _Gather.apply(self, *shards.values())  # type: ignore[no-untyped-call]
            self.whole = dict(zip(shards, whole))
        self._gather()

    def _before(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        def placed(tensor: Tensor) -> Tensor:
            return tensor.to("cuda", self.dtype if tensor.is_floating_point() else None)

        with recorder:
            self.unshard()
            _running.append(self)
            return tree_map_only(Tensor, placed, (args, kwargs))

    def _after(self, module: nn.Module, args: Any, result: Any) -> None:
        with recorder:
            _running.pop()
            found = [t for t in tree_leaves(result) if isinstance(t, Tensor) and t.requires_grad]
            # The outermost unit keeps its weights, since its backward pass comes next.
            self.release(keep=bool(found) and not (self.reshards and _running))
            if found:
                torch.autograd.graph.register_multi_grad_hook(found, self._regather, mode="any")

    def _regather(self, _: Any) -> None:
        """Two units are whole at a time, since the next is fetched while one runs."""
        while len(_regathered) > 2:
            _regathered.pop(1).release()
        _regathered.append(self)
        self._gather()

    def _gather(self) -> None:
        with tensors.no_functions():
            for tensor in self.whole.values():
                tensors.adopt(tensor).take()
                tensors.hold(tensor, "weights")
            send_round(sum(map(size_bytes, self.whole.values())), self.shards, overlapped=True)
        for (owner, name), parameter in zip(self.places, self.own):
            owner._parameters[name] = self.whole[id(parameter)]  # type: ignore[assignment]

    def release(self, keep: bool = False) -> None:
        for (owner, name), parameter in zip(self.places, self.own):
            if owner._parameters[name] is self.whole.get(id(parameter)):
                owner._parameters[name] = parameter
        with tensors.no_functions():
            for block in filter(None, map(block_of, () if keep else self.whole.values())):
                block.release()


def _unclaimed(module: nn.Module) -> Iterator[nn.Module]:
    yield module
    for child in module.children():
        if "_unit" not in vars(child):
            yield from _unclaimed(child)


def _release_all() -> None:
    while _regathered:
        _regathered.pop().release()


def _chosen(module: nn.Module, policy: Any) -> list[nn.Module]:
    """The modules that a wrapping policy makes units of, the innermost first."""
    inner = list(module.modules())[:0:-1]
    if hasattr(policy, "_run_policy"):
        wanted = policy._run_policy(module, set(), {})
        return [child for child in inner if child in wanted]
    chosen: list[nn.Module] = []

    def visit(parent: nn.Module) -> int:
        count = sum(parameter.numel() for parameter in parent.parameters())
        if not policy(module=parent, recurse=True, nonwrapped_numel=count):
            return 0
        taken = sum(map(visit, parent.children()))
        left = count - taken
        if parent is not module and policy(module=parent, recurse=False, nonwrapped_numel=left):
            chosen.append(parent)
            return count
        return taken

    if policy:
        visit(module)
    return chosen


class FullyShardedDataParallel(nn.Module):
    def __init__(self, module: nn.Module, process_group: Any = None, **options: Any) -> None:
        super().__init__()
        strategy = getattr(options.get("sharding_strategy"), "name", "FULL_SHARD")
        if getattr(options.get("cpu_offload"), "offload_params", False):
            recorder.note("no_stand_in", "FSDP's offloading")
        shards = 1 if strategy == "NO_SHARD" else ranks(process_group)
        dtype = getattr(options.get("mixed_precision"), "param_dtype", None)
        for child in [*_chosen(module, options.get("auto_wrap_policy")), module]:
            if "_unit" not in vars(child):
                Unit(child, shards, dtype, strategy in ("FULL_SHARD", "HYBRID_SHARD"))
        if any(parameter.is_meta for parameter in module.parameters()):
            module.to_empty(device="cuda")
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        module = self._modules["module"]
        return module if name == "module" else getattr(module, name)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.load_state_dict(*args, **kwargs)

    def clip_grad_norm_(self, max_norm: float, norm_type: float = 2.0) -> Tensor:
        return nn.utils.clip_grad_norm_(self.parameters(), max_norm, norm_type)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        recorder.note("no_stand_in", "FSDP's no_sync, which keeps whole gradients")
        yield

    @staticmethod
    def optim_state_dict(model: Any, optim: Any, *args: Any, **kwargs: Any) -> Any:
        return optim.state_dict()

    state_dict_type = summon_full_params = Scope
    full_optim_state_dict, set_state_dict_type = optim_state_dict, staticmethod(nothing)


class FSDPModule:
    """What `fully_shard` adds to a module's class. Its switches tune overlap, which is assumed."""

    def unshard(self, async_op: bool = False) -> None:
        with recorder:
            vars(self)["_unit"].unshard()

    def reshard(self) -> None:
        with recorder:
            vars(self)["_unit"].release()


def _full_tensor(shard: Tensor, **_: Any) -> Tensor:
    with recorder:
        send_round(size_bytes(shard), ranks())
        return _shard(shard, 1).copy_(shard)


def fully_shard(module: Any, *, mesh: Any = None, mp_policy: Any = None, **options: Any) -> Any:
    shards = mesh.size(mesh.ndim - 1) if mesh else ranks()
    reshards = options.get("reshard_after_forward") is not False
    if type(options.get("offload_policy")).__name__ == "CPUOffloadPolicy":
        recorder.note("no_stand_in", "FSDP's offloading")
    for each in module if isinstance(module, list) else [module]:
        for parameter in Unit(each, shards, getattr(mp_policy, "param_dtype", None), reshards).own:
            parameter.placements = (import_module("torch.distributed.tensor").Shard(0),)
        each.__class__ = type(f"FSDP{type(each).__name__}", (FSDPModule, type(each)), {})
    # The job takes its parameters, and all that follows from them, for DTensors.
    for name, method in (("full_tensor", _full_tensor), ("to_local", lambda shard: shard)):
        setattr(Tensor, name, method)
    return module


def adapt(module: Any) -> None:
    for name in dir(getattr(module, "FSDPModule", None)):
        if name.startswith("set_"):
            setattr(FSDPModule, name, nothing)
    for place in (module, sys.modules["torch.distributed.fsdp.fully_sharded_data_parallel"]):
        vars(place).update(FullyShardedDataParallel=FullyShardedDataParallel)
    if hasattr(module, "fully_shard"):
        vars(module).update(fully_shard=fully_shard, FSDPModule=FSDPModule)
    functions.after_backward.insert(0, _release_all)
