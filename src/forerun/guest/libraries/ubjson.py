"""As much of Universal Binary JSON as XGBoost writes, for a guest with no packages to use.

XGBoost's JSON would do, but reading that back takes ten times the model's memory. Numbers and
typed arrays stay as the bytes that they came in.
"""

from __future__ import annotations

from typing import Any

_SIZES_BYTES = dict(zip(b"TFZiUCIldLD", (0, 0, 0, 1, 1, 1, 2, 4, 4, 8, 8)))
_COUNT_BYTES = 9


def load(data: bytes) -> Any:
    return _read(data, 0)[0]


def dump(value: Any, out: bytearray) -> bytearray:
    if isinstance(value, dict):
        out += b"{"
        for key, member in value.items():
            out += _count(len(key.encode())) + key.encode()
            dump(member, out)
        out += b"}"
    elif isinstance(value, list):
        out += b"[#" + _count(len(value))
        for member in value:
            dump(member, out)
    elif isinstance(value, str):
        out += b"S" + _count(len(value.encode())) + value.encode()
    else:
        out += _count(value) if isinstance(value, int) else value
    return out


def _read(data: bytes, at: int) -> tuple[Any, int]:
    """The value that starts here, and where the next does."""
    if data.startswith(b"{", at):
        members, at = {}, at + 1
        while not data.startswith(b"}", at):
            key_at = at + _COUNT_BYTES
            at = key_at + _count_at(data, at)
            key = data[key_at:at].decode()
            members[key], at = _read(data, at)
        return members, at + 1
    if data.startswith(b"[#", at):
        items, count, at = [], _count_at(data, at + 2), at + 2 + _COUNT_BYTES
        for _ in range(count):
            item, at = _read(data, at)
            items.append(item)
        return items, at
    if data.startswith(b"[$", at):
        end = at + 4 + _COUNT_BYTES + _count_at(data, at + 4) * _SIZES_BYTES[data[at + 2]]
    elif data.startswith(b"S", at):
        end = at + 1 + _COUNT_BYTES + _count_at(data, at + 1)
    else:
        end = at + 1 + _SIZES_BYTES[data[at]]
    return data[at:end], end


def _count(count: int) -> bytes:
    return b"L" + count.to_bytes(8, "big")


def _count_at(data: bytes, at: int) -> int:
    return int.from_bytes(data[at + 1 : at + _COUNT_BYTES], "big")
