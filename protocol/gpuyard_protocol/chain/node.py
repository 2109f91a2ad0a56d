"""The chain itself, whatever contract is on it: blocks, balances, calls and logs."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from gpuyard_protocol.chain.reverts import revert_error
from gpuyard_protocol.chain.rpc import NodeError, Rpc
from gpuyard_protocol.errors import RpcUnavailableError
from gpuyard_protocol.model.types import Block

_ANSWERS_BEFORE_GROWING = 4


def block_tag(number: int | None) -> str:
    return "latest" if number is None else hex(number)


class Node:
    def __init__(self, url: str) -> None:
        self.rpc = Rpc(url)

    @cached_property
    def chain_id(self) -> int:
        return self.rpc.number("eth_chainId")

    @cached_property
    def chain_name(self) -> str:
        """Names the chain's local records. Test chains share ids, so it holds the first block's hash."""
        return f"{self.chain_id}-{self.block(0).hash[2:14]}"

    def block(self, number: int | None = None) -> Block:
        """The block of that number, or the newest."""
        raw = self.raw_block(number)
        return Block(int(raw["number"], 16), raw["hash"], raw["parentHash"], int(raw["timestamp"], 16))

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
            return str(self.rpc.request(method, *params))
        except NodeError as error:
            if error.revert_data is None:
                raise
            raise revert_error(error.revert_data) from None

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
                logs += self.rpc.request("eth_getLogs", query)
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
