"""A model as a file: MessagePack of plain values and arrays, with no code in it."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from forerun.domain.errors import ForerunError
from forerun.domain.units import GIB
from forerun.machines.default.model import DefaultModel
from forerun.machines.paper.network import Network

FORMAT = "forerun-model"
VERSION = 2  # A file of version 1 has no terms for options, and is read as it is.
MOST_BYTES = 2 * GIB
Savable = DefaultModel | Network
_KINDS: dict[str, type[Savable]] = {"default": DefaultModel, "care-d": Network}
_TYPES = {"f": "<f8", "i": "<i8"}


@dataclass(frozen=True)
class _Envelope:
    format: str
    version: int
    kind: str = ""
    checksum: int = 0
    body: bytes = b""


def model_bytes(model: Savable) -> bytes:
    kind = next(name for name, made in _KINDS.items() if isinstance(model, made))
    body = msgspec.msgpack.encode(model, enc_hook=_plain)
    return msgspec.msgpack.encode(_Envelope(FORMAT, VERSION, kind, zlib.crc32(body), body))


def load(path: Path) -> Savable:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError
        envelope = msgspec.msgpack.decode(path.read_bytes(), type=_Envelope)
        if envelope.format == FORMAT and envelope.version > VERSION:
            message = f"{path} is a model of format {envelope.version}. Upgrade forerun to read it."
            raise ForerunError("bad_file", message)
        if envelope.format != FORMAT or envelope.checksum != zlib.crc32(envelope.body):
            raise ValueError
        return msgspec.msgpack.decode(envelope.body, type=_KINDS[envelope.kind], dec_hook=_array)
    except OSError as error:
        raise ForerunError("bad_file", f"Can't read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, ValueError, KeyError, RecursionError):
        message = f"{path} is damaged, or is no model. `forerun model train` makes one."
        raise ForerunError("bad_file", message) from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.kind, value.shape, value.astype(_TYPES[value.dtype.kind]).tobytes()


def _array(_wanted: type, plain: Any) -> Any:
    kind, shape, data = plain
    return np.frombuffer(data, _TYPES[kind]).reshape(shape)
