"""Encoding and decoding by a contract's ABI. Structs come back as dicts, keyed by Solidity's names."""

import json
from functools import cache
from importlib import resources
from typing import Any

from eth_abi.abi import encode
from eth_abi.exceptions import EncodingError
from eth_utils.abi import collapse_if_tuple
from eth_utils.crypto import keccak

from gpuyard_protocol.chain.abi.decoders import Decoder, struct_decoder
from gpuyard_protocol.errors import ChainError, InputError

Entry = dict[str, Any]


class Abi:
    def __init__(self, entries: list[Entry], bytecode: bytes = b"", code: bytes = b"") -> None:
        self.code = code  # As it runs, but for immutables.
        self._bytecode = bytecode
        self._entries = {str(entry.get("name", entry["type"])): entry for entry in entries}
        self._hashes = {name: keccak(text=_signature(name, entry)) for name, entry in self._entries.items()}
        self._errors = {
            self._hashes[entry["name"]][:4]: entry for entry in entries if entry["type"] == "error"
        }
        self._events = {
            self._hashes[entry["name"]]: (
                entry["name"],
                struct_decoder([field for field in entry["inputs"] if field["indexed"]]),
                struct_decoder([field for field in entry["inputs"] if not field["indexed"]]),
            )
            for entry in entries
            if entry["type"] == "event"
        }
        self._results = {
            name: struct_decoder(entry["outputs"])
            for name, entry in self._entries.items()
            if "outputs" in entry
        }

    def call(self, function: str, *arguments: Any) -> bytes:
        return self._hashes[function][:4] + self._encode(function, arguments)

    def deployment(self, *arguments: Any) -> bytes:
        return self._bytecode + (self._encode("constructor", arguments) if arguments else b"")

    def result(self, function: str, data: bytes) -> Any:
        values = list(_decode(self._results[function], data).values())
        return values[0] if len(values) == 1 else values

    def error(self, data: bytes) -> tuple[str, dict[str, Any]] | None:
        entry = self._errors.get(data[:4])
        return (entry["name"], _decode(struct_decoder(entry["inputs"]), data[4:])) if entry else None

    def topic(self, event: str) -> str:
        return "0x" + self._hashes[event].hex()

    def event(self, topics: list[bytes], data: bytes) -> tuple[str, dict[str, Any]] | None:
        entry = self._events.get(topics[0]) if topics else None
        if entry is None:
            return None
        name, indexed, plain = entry
        return name, _decode(indexed, b"".join(topics[1:])) | _decode(plain, data)

    def _encode(self, name: str, arguments: tuple[Any, ...]) -> bytes:
        try:
            return encode(_types(self._entries[name]["inputs"]), arguments)
        except EncodingError:
            raise InputError(f"A value is out of the range that the contract's {name} takes.") from None


@cache
def load_abi(contract: str) -> Abi:
    artifact = json.loads(
        resources.files("gpuyard_protocol.chain").joinpath(f"artifacts/{contract}.json").read_text()
    )
    return Abi(
        artifact["abi"], *(bytes.fromhex(artifact[name][2:]) for name in ("bytecode", "deployedBytecode"))
    )


def _types(fields: list[Entry]) -> list[str]:
    return [collapse_if_tuple(field) for field in fields]


def _signature(name: str, entry: Entry) -> str:
    return f"{name}({','.join(_types(entry.get('inputs', [])))})"


def _decode(decoder: Decoder, data: bytes) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = decoder(data, 0)
    except ValueError:
        raise ChainError("The contract's answer is not what its ABI says. Check its address.") from None
    return fields
