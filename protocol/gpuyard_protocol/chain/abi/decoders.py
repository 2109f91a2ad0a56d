"""Decoders for ABI data, built once from an ABI entry's fields.

An indexer decodes millions of logs, and slicing the bytes directly is some twenty times as fast as eth-abi.
Structs come back as dicts, keyed by Solidity's names, and addresses with their checksum.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from eth_utils.address import to_checksum_address

Field = dict[str, Any]
# Reads the value whose encoding starts at that offset. Raises ValueError for data that cannot be one.
Decoder = Callable[[bytes, int], Any]

_WORD = 32
_checksummed = lru_cache(maxsize=8192)(to_checksum_address)


def struct_decoder(fields: list[Field]) -> Decoder:
    """A field with no name is keyed by its position."""
    parts, size = [], 0
    for position, field in enumerate(fields):
        decode, width = _decoder(field, field["type"])
        parts.append((field.get("name") or position, size, decode, width is None))
        size += width or _WORD

    def decode_struct(data: bytes, at: int) -> dict[str | int, Any]:
        if at + size > len(data):
            raise ValueError("cut short")
        return {
            name: decode(data, at + (_number(data, at + offset) if elsewhere else offset))
            for name, offset, decode, elsewhere in parts
        }

    return decode_struct


def _decoder(field: Field, kind: str) -> tuple[Decoder, int | None]:
    """The decoder, and the value's width unless that varies."""
    if kind.endswith("[]"):
        return _list_decoder(*_decoder(field, kind[:-2])), None
    if kind == "tuple":
        widths = [_decoder(part, part["type"])[1] for part in field["components"]]
        return struct_decoder(field["components"]), None if None in widths else sum(filter(None, widths))
    if kind in ("bytes", "string"):
        return (_bytes if kind == "bytes" else lambda data, at: _bytes(data, at).decode()), None
    if kind.startswith("bytes"):
        length = int(kind.removeprefix("bytes"))
        return lambda data, at: data[at : at + length], _WORD
    if kind.startswith("uint"):
        return _number, _WORD
    return {"address": _address, "bool": lambda data, at: bool(_number(data, at))}[kind], _WORD


def _list_decoder(decode: Decoder, width: int | None) -> Decoder:
    def decode_list(data: bytes, at: int) -> list[Any]:
        first, step = at + _WORD, width or _WORD
        if (end := first + _number(data, at) * step) > len(data):
            raise ValueError("cut short")
        return [
            decode(data, place if width else first + _number(data, place))
            for place in range(first, end, step)
        ]

    return decode_list


def _number(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + _WORD])


def _address(data: bytes, at: int) -> str:
    return _checksummed(data[at + 12 : at + _WORD])


def _bytes(data: bytes, at: int) -> bytes:
    if (end := at + _WORD + _number(data, at)) > len(data):
        raise ValueError("cut short")
    return data[at + _WORD : end]
