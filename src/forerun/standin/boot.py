"""Wait for the job to import PyTorch, and then stand in for the card."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .recorder import Recorder, recorder
from .timing import Hardware

# Compiled extensions call CUDA themselves.
EXTENSIONS = ("bitsandbytes", "flash_attn", "xformers", "deepspeed", "apex", "vllm", "cupy", "jax")


def start(folder: str, settings: dict[str, Any], clock: Any) -> Recorder:
    card = Hardware(*settings["card"])
    count = max(settings["count"], int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    recorder.start(folder, card, count, settings["cores"] or float("inf"), clock)
    os.register_at_fork(after_in_child=recorder.begin_process)
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # Transformers would download compiled ones.
    adapters = {
        "torch": _adapter("patches", "install", takes_module=False),
        "safetensors.torch": _adapter("saving", "adapt_safetensors"),
        "torch.distributed.fsdp": _adapter("sharding", "adapt"),
    }
    sys.meta_path.insert(0, _AfterImport(adapters))
    atexit.register(_finish)
    return recorder


def _adapter(file: str, name: str, takes_module: bool = True) -> Callable[[Any], None]:
    def adapt(module: Any) -> None:
        with recorder:
            function = getattr(import_module(f"{__package__}.{file}"), name)
            function(module) if takes_module else function()

    return adapt


def _finish() -> None:
    if recorder.used:
        for name in EXTENSIONS:
            if name in sys.modules:
                recorder.note("extension", name)
        recorder.mark()


class _AfterImport:
    """A finder that has the others find a module, and adapts it once it has run."""

    def __init__(self, adapters: dict[str, Callable[[Any], None]]) -> None:
        self._adapters = adapters

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._adapters:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                run(module)
                if adapt := self._adapters.pop(name, None):
                    adapt(module)

            spec.loader.exec_module = exec_module
        return spec
