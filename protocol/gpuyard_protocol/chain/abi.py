"""Encoding and decoding by a contract's ABI. Structs come back as dicts, keyed by Solidity's names."""

import json
from functools import cache, lru_cache
from importlib import resources
from typing import Any

from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError, EncodingError
from eth_utils.abi import collapse_if_tuple
from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak

from gpuyard_protocol.errors import ChainError, InputError

Entry = dict[str, Any]

_checksummed = lru_cache(maxsize=4096)(to_checksum_address)


class Abi:
    def __init__(self, entries: list[Entry], bytecode: bytes = b"") -> None:
        self._bytecode = bytecode
        self._entries = {str(entry.get("name", entry["type"])): entry for entry in entries}
        self._hashes = {name: keccak(text=_signature(name, entry)) for name, entry in self._entries.items()}
        self._errors = {
            self._hashes[entry["name"]][:4]: entry for entry in entries if entry["type"] == "error"
        }
        self._events = {self._hashes[entry["name"]]: entry for entry in entries if entry["type"] == "event"}

    def call(self, function: str, *arguments: Any) -> bytes:
        return self._hashes[function][:4] + self._encode(function, arguments)

    def deployment(self, *arguments: Any) -> bytes:
        return self._bytecode + (self._encode("constructor", arguments) if arguments else b"")

    def result(self, function: str, data: bytes) -> Any:
        values = _decode(self._entries[function]["outputs"], data)
        return values[0] if len(values) == 1 else values

    def error(self, data: bytes) -> tuple[str, dict[str, Any]] | None:
        entry = self._errors.get(data[:4])
        return (entry["name"], _fields(entry["inputs"], data[4:])) if entry else None

    def topic(self, event: str) -> str:
        return "0x" + self._hashes[event].hex()

    def event(self, topics: list[bytes], data: bytes) -> tuple[str, dict[str, Any]] | None:
        entry = self._events.get(topics[0]) if topics else None
        if entry is None:
            return None
        indexed = [field for field in entry["inputs"] if field["indexed"]]
        plain = [field for field in entry["inputs"] if not field["indexed"]]
        return entry["name"], _fields(indexed, b"".join(topics[1:])) | _fields(plain, data)

    def _encode(self, name: str, arguments: tuple[Any, ...]) -> bytes:
        try:
            return encode(_types(self._entries[name]["inputs"]), arguments)
        except EncodingError:
            raise InputError(f"A value is out of the range that the contract's {name} takes.") from None


@cache
def load_abi(contract: str) -> Abi:
    artifact = json.loads(resources.files(__package__).joinpath(f"artifacts/{contract}.json").read_text())
    return Abi(artifact["abi"], bytes.fromhex(artifact["bytecode"][2:]))


def _types(fields: list[Entry]) -> list[str]:
    return [collapse_if_tuple(field) for field in fields]


def _signature(name: str, entry: Entry) -> str:
    return f"{name}({','.join(_types(entry.get('inputs', [])))})"


def _fields(fields: list[Entry], data: bytes) -> dict[str, Any]:
    return {field["name"]: value for field, value in zip(fields, _decode(fields, data), strict=True)}


def _decode(fields: list[Entry], data: bytes) -> list[Any]:
    try:
        values = decode(_types(fields), data)
    except (DecodingError, UnicodeDecodeError, OverflowError):
        raise ChainError("The contract's answer is not what its ABI says. Check its address.") from None
    return [_tidy(field, field["type"], value) for field, value in zip(fields, values, strict=True)]


def _tidy(field: Entry, kind: str, value: Any) -> Any:
    if kind.endswith("[]"):
        return [_tidy(field, kind[:-2], item) for item in value]
    if kind == "tuple":
        parts = zip(field["components"], value, strict=True)
        return {part["name"]: _tidy(part, part["type"], item) for part, item in parts}
    return _checksummed(value) if kind == "address" else value
