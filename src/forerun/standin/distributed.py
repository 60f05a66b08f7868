"""Collectives and DDP. Each rank is a real process, and the ranks meet over Gloo on the host."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from . import functions, tensors, values
from .cuda_api import always, nothing, replace_in
from .recorder import recorder
from .tensors import mapped, size_bytes, tensors_in
from .timing import Kernel

BUCKET_BYTES = 25 * 2**20
_ONCE_ROUND = ("broadcast", "reduce", "gather", "scatter", "all_gather", "all_gather_into_tensor")
_OTHERS = ("reduce_scatter", "reduce_scatter_tensor", "all_to_all", "all_to_all_single")
dist: Any = torch.distributed
_unjoined = False


class Done:
    wait = is_completed = always(True)


def ranks(group: Any = None) -> int:
    return int(dist.get_world_size(group)) if dist.is_initialized() else 1


def send_round(size: float, count: int, *, overlapped: bool = False) -> None:
    """In a ring, each card sends all but its own part."""
    global _unjoined
    if count > 1:
        kind = "overlapped" if overlapped else "collective"
        recorder.run(Kernel(kind, 0, size * (count - 1) / count))
        _unjoined |= overlapped


def join() -> None:
    """The optimiser has to wait for the gradients."""
    global _unjoined
    if _unjoined:
        _unjoined = False
        recorder.flush(joins=True)


def _collective(plain: Callable[..., Any], rounds: int) -> Callable[..., Any]:
    @wraps(plain)
    def collective(*args: Any, **kwargs: Any) -> Any:
        groups = [list(tensors_in(value)) for value in (*args, *kwargs.values())]
        found = [tensor for group in groups for tensor in group]
        with recorder, tensors.no_functions():
            if not any(tensor.is_meta for tensor in found):
                return plain(*args, **kwargs)
            later = kwargs.pop("async_op", False)
            size = max(sum(map(size_bytes, group)) for group in groups)
            send_round(rounds * size, ranks(kwargs.get("group")))
            # Counts, sizes and seeds steer the job, so the ranks really exchange those.
            if all(values.is_small(t) and not t.is_floating_point() for t in found):
                with tensors.no_dispatch():
                    hosts = {id(t): values.read(t).contiguous().clone() for t in found}
                    to_host = partial(mapped, lambda tensor: hosts[id(tensor)])
                    plain(*to_host(args), **{key: to_host(v) for key, v in kwargs.items()})
                    for tensor in found:
                        values.upload(tensor, hosts[id(tensor)])
            elif len(found) > 1:
                for tensor in groups[0]:
                    values.forget(tensor)
            return Done() if later else None

    return collective


def _over_gloo(plain: Callable[..., Any], place: int) -> Callable[..., Any]:
    @wraps(plain)
    def start(*args: Any, **kwargs: Any) -> Any:
        for name in ("backend", "device_id", "pg_options"):
            kwargs.pop(name, None)
        with recorder:
            if len(args) > place:
                return plain(*args[:place], "gloo", *args[place + 1 :], **kwargs)
            return plain(*args, backend="gloo", **kwargs)

    return start


def _barrier(group: Any = None, async_op: bool = False, *args: Any, **kwargs: Any) -> Any:
    with recorder:
        recorder.wait()
        dist.all_reduce(torch.zeros(1, device="cpu"), group=group)
    return Done() if async_op else None


def _adapt_ddp(kind: Any) -> None:
    plain_init, plain_forward = kind.__init__, kind.forward

    def init(
        self: Any, module: nn.Module, device_ids: Any = None, *args: Any, **options: Any
    ) -> None:
        if not any(parameter.is_cuda for parameter in module.parameters()):
            return plain_init(self, module, device_ids, *args, **options)  # type: ignore[no-any-return]
        nn.Module.__init__(self)
        self.module, self.device_ids, self.require_backward_grad_sync = module, device_ids, True
        self.process_group = options.get("process_group")
        count = ranks(self.process_group)
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        unsent_bytes = 0

        def reduce(parameter: Tensor) -> None:
            nonlocal unsent_bytes
            unsent_bytes += size_bytes(parameter) * self.require_backward_grad_sync
            if unsent_bytes >= BUCKET_BYTES or (unsent_bytes and parameter is trained[0]):
                send_round(2 * unsent_bytes, count, overlapped=True)
                recorder.run(Kernel("elementwise", 0, 4 * unsent_bytes))
                unsent_bytes = 0

        self._buckets = []
        if not options.get("gradient_as_bucket_view"):
            self._buckets = [tensors.Block(sum(map(size_bytes, trained)), "gradients")]
        for parameter in trained:
            parameter.register_post_accumulate_grad_hook(reduce)  # type: ignore[no-untyped-call]
        send_round(sum(map(size_bytes, module.parameters())), count)
        for name in ("register_comm_hook", "_register_builtin_comm_hook", "_set_static_graph"):
            setattr(self, name, nothing)
        return None

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if "_buckets" not in vars(self):
            return plain_forward(self, *args, **kwargs)
        if self.device_ids:
            args, kwargs = tree_map_only(Tensor, Tensor.cuda, (args, kwargs))
        return self.module(*args, **kwargs)

    def train(self: Any, mode: bool = True) -> Any:
        return nn.Module.train(self, mode)

    kind.__init__, kind.forward, kind.train = init, forward, train


def _synchronized_norm(self: Any, tensor: Tensor) -> Any:
    for _ in range(2 * self.training):  # Once for each pass.
        send_round(8 * self.num_features, ranks())
    return nn.modules.batchnorm._BatchNorm.forward(self, tensor)


def install() -> None:
    if not dist.is_available():
        return
    replaced = {
        "all_reduce": _collective(dist.all_reduce, 2),
        **{name: _collective(getattr(dist, name), 1) for name in (*_ONCE_ROUND, *_OTHERS)},
        "init_process_group": _over_gloo(dist.init_process_group, 0),
        "new_group": _over_gloo(dist.new_group, 2),
        "barrier": _barrier,
    }
    for module in (dist, dist.distributed_c10d):
        vars(module).update(replaced)
    replace_in(dist, is_nccl_available=always(True))
    with suppress(AttributeError):
        vars(dist.device_mesh).update({k: replaced[k] for k in ("init_process_group", "new_group")})
    _adapt_ddp(nn.parallel.DistributedDataParallel)
    nn.SyncBatchNorm.forward = _synchronized_norm  # type: ignore[method-assign,assignment]
    functions.after_backward.append(join)
