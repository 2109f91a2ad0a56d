"""The chain itself, whatever contract is on it: blocks, balances, calls and logs."""

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

from eth_utils.crypto import keccak

from gpuyard_protocol.chain.reverts import revert_error
from gpuyard_protocol.chain.rpc import NodeError, NotANodeError, Rpc
from gpuyard_protocol.chain.transports import HeadListener
from gpuyard_protocol.errors import RpcUnavailableError
from gpuyard_protocol.model.types import Block

_ANSWERS_BEFORE_GROWING = 4


def block_tag(number: int | None) -> str:
    return "latest" if number is None else hex(number)


def to_block(raw: dict[str, Any]) -> Block:
    try:
        bloom = raw.get("logsBloom") or ""
        place = int(raw["number"], 16), raw["hash"], raw["parentHash"], int(raw["timestamp"], 16)
        return Block(*place, int(bloom, 16)) if len(bloom) == 2 + 512 else Block(*place)
    except (KeyError, TypeError, ValueError):
        raise RpcUnavailableError("The node sent a block that lacks its number, hash or time.") from None


def may_have_logs(block: Block, address: str) -> bool:
    """False only if the block's bloom filter rules out any log of that contract."""
    digest = keccak(hexstr=address)
    return all(block.bloom >> int.from_bytes(digest[at : at + 2]) % 2048 & 1 for at in (0, 2, 4))


class Node:
    def __init__(self, urls: str | Sequence[str], listener: HeadListener | None = None) -> None:
        self.rpc = Rpc(urls, listener)

    @cached_property
    def chain_id(self) -> int:
        return self.rpc.number("eth_chainId")

    @cached_property
    def chain_name(self) -> str:
        """Names the chain's local records. Test chains share ids, so it holds the first block's hash."""
        return f"{self.chain_id}-{self.block(0).hash[2:14]}"

    @cached_property
    def mines_on_demand(self) -> bool:
        """Whether it is a development node that makes a block for each transaction, and none between."""
        try:
            return self.rpc.request("hardhat_getAutomine") is True  # anvil answers to this name too.
        except (NodeError, NotANodeError):
            return False

    def block(self, number: int | None = None) -> Block:
        """The block of that number, or the newest."""
        return to_block(self.raw_block(number))

    def raw_block(self, number: int | None = None, *, with_transactions: bool = False) -> dict[str, Any]:
        raw = self.rpc.request("eth_getBlockByNumber", block_tag(number), with_transactions)
        if not isinstance(raw, dict):
            raise RpcUnavailableError(f"The node at {self.rpc.name} does not have block {number} yet.")
        return raw

    def blocks_at(self, timestamp: int) -> range:
        """The numbers of the blocks with this timestamp. A fast chain has several."""
        head = self.block()
        time_of = cache(
            lambda number: head.timestamp if number == head.number else self.block(number).timestamp
        )
        first = first_where(lambda number: time_of(number) >= timestamp, head.number)
        return range(first, first_where(lambda number: time_of(number) > timestamp, head.number))

    def balance(self, address: str) -> int:
        return self.rpc.number("eth_getBalance", address, "latest")

    def has_code(self, address: str) -> bool:
        return self.rpc.request("eth_getCode", address, "latest") not in ("0x", None)

    def call(self, to: str, data: bytes, block: int | None = None) -> bytes:
        return bytes.fromhex(
            self.execute("eth_call", {"to": to, "data": "0x" + data.hex()}, block_tag(block))[2:]
        )

    def execute(self, method: str, *params: Any) -> str:
        """Has the node run the EVM, and raises a revert as the error that it names."""
        try:
            result = self.rpc.request(method, *params)
        except NodeError as error:
            if error.revert_data is None:
                raise
            raise revert_error(error.revert_data) from None
        if not (isinstance(result, str) and re.fullmatch(r"0x[0-9a-fA-F]*", result)):
            raise RpcUnavailableError(f"The node at {self.rpc.name} gave no answer to {method}.")
        return result

    def logs(self, address: str, blocks: range, topics: list[Any]) -> list[dict[str, Any]]:
        """Nodes limit a range in many ways and words, so any refusal halves it.

        A few answers in a row double it again, as the limit may have been on one busy stretch's logs.
        """
        logs: list[dict[str, Any]] = []
        first, span, answers = blocks.start, len(blocks), 0
        while first < blocks.stop:
            last = min(first + span, blocks.stop) - 1
            query = {"address": address, "fromBlock": hex(first), "toBlock": hex(last), "topics": topics}
            try:
                logs += self.rpc.request("eth_getLogs", query) or []
            except NodeError:
                if last == first:
                    raise
                span, answers = (last - first + 1) // 2, 0
            else:
                first, answers = last + 1, answers + 1
                if answers >= _ANSWERS_BEFORE_GROWING:
                    span *= 2
        return logs

    def close(self) -> None:
        self.rpc.close()


def first_where(holds: Callable[[int], bool], newest: int) -> int:
    """The first block from which a condition holds, or `newest + 1`. Recent blocks take the fewest probes."""
    true_at, stride = newest + 1, 1
    while true_at - stride >= 0 and holds(true_at - stride):
        true_at, stride = true_at - stride, stride * 2
    false_at = max(true_at - stride, -1)
    while true_at - false_at > 1:
        middle = (true_at + false_at) // 2
        if holds(middle):
            true_at = middle
        else:
            false_at = middle
    return true_at
