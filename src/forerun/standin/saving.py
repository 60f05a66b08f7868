"""Save and load the card's tensors. Large ones go into a file as their shape alone."""

from __future__ import annotations

import json
import os
import zipfile
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from . import functions, tensors, values, weights
from .recorder import recorder
from .timing import Kernel

LARGE_FILE_BYTES = 2**28
_to_host = ContextVar("to_host", default=False)


def _count_written(size_bytes: int) -> None:
    recorder.spend(size_bytes / weights.DISK_BYTES_S)
    recorder.totals["written_bytes"] += size_bytes


def _reduce(tensor: Tensor, protocol: int) -> Any:
    if values.is_small(tensor):
        host = tensor.detach().cpu()
    else:
        recorder.run(Kernel("transfer", 0, tensors.size_bytes(tensor)))
        recorder.wait()
        _count_written(tensors.size_bytes(tensor))
        host = torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
    return rebuild, (host, tensor.requires_grad)


def rebuild(host: Tensor, requires_grad: bool) -> Tensor:
    if not _to_host.get():
        host = host.cuda()
    elif not host.is_contiguous():
        host = weights.blank(torch.empty(host.shape, dtype=host.dtype, device="meta"))
    return host.requires_grad_(requires_grad)


def _onto_card(value: Any) -> Any:
    if isinstance(value, (Tensor, torch.nn.Module)):
        return value.cuda()
    return value


def install() -> None:
    plain = torch.load

    @wraps(plain)
    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        named = isinstance(f, (str, os.PathLike)) and os.path.isfile(f)
        if named and os.path.getsize(f) > LARGE_FILE_BYTES and zipfile.is_zipfile(f):
            if not kwargs.get("mmap"):
                recorder.spend(os.path.getsize(f) / weights.DISK_BYTES_S)
                recorder.totals["mapped_bytes"] = os.path.getsize(f)
            kwargs["mmap"] = True
        if map_location is None:
            return _load_in_place(plain, f, *args, **kwargs)
        if not functions.is_card(map_location) and not isinstance(map_location, dict):
            token = _to_host.set(True)
            try:
                return plain(f, map_location, *args, **kwargs)
            finally:
                _to_host.reset(token)
        return tree_map(_onto_card, plain(f, "cpu", *args, **kwargs))

    reduce: Any = Tensor._reduce_ex_internal

    def reduce_anywhere(tensor: Tensor, protocol: int) -> Any:
        with tensors.no_functions():
            if tensors.block_of(tensor):
                return functions.on_card(_reduce, (tensor, protocol), {})
        return reduce(tensor, protocol)

    Tensor._reduce_ex_internal = reduce_anywhere  # type: ignore[method-assign]
    torch.serialization.add_safe_globals([rebuild])
    vars(torch).update(load=load)


def _load_in_place(plain: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
    """A file that a real card saved names that card for its storages."""
    serialization: Any = torch.serialization
    found = []

    def on_host(storage: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return None
        found.append(location)
        return storage

    entry = (0, lambda storage: None, on_host)
    serialization._package_registry.insert(0, entry)
    try:
        loaded = plain(file, None, *args, **kwargs)
    finally:
        serialization._package_registry.remove(entry)
    return tree_map(_onto_card, loaded) if found else loaded


def adapt_safetensors(module: Any) -> None:
    save_file, load_file = module.save_file, module.load_file

    def save(named: dict[str, Tensor], filename: Any, metadata: Any = None) -> None:
        """A large file is all holes, which read as zeros."""
        sizes = {key: t.numel() * t.element_size() for key, t in named.items()}
        if sum(sizes.values()) < LARGE_FILE_BYTES / 16 or not any(
            t.is_cuda for t in named.values()
        ):
            return save_file(named, filename, metadata)  # type: ignore[no-any-return]
        kinds = {dtype: name for name, dtype in module._TYPES.items()}
        header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
        end = 0
        for key in sorted(named, key=lambda key: -named[key].element_size()):
            tensor, span = named[key], [end, end + sizes[key]]
            header[key] = {
                "dtype": kinds[tensor.dtype],
                "shape": tensor.shape,
                "data_offsets": span,
            }
            end = span[1]
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with recorder, open(filename, "wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(8 + len(text) + end)
            recorder.run(Kernel("transfer", 0, end))
            recorder.wait()
            _count_written(end)
        return None

    def load(filename: Any, device: Any = "cpu", **kwargs: Any) -> Any:
        return {key: t.to(device) for key, t in load_file(filename, **kwargs).items()}

    module.save_file, module.load_file = save, load
