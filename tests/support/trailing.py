"""A node whose reads trail its receipts, as on Base or behind a balancer, over HTTP and WebSockets."""

import json
import threading
import time
from contextlib import suppress

import httpx

from support.rpc_proxy import RpcProxy, rpc_error

_BLOCK_SECONDS, _IDLE_BLOCK_SECONDS = 0.2, 1
_TAG_AT = {
    "eth_getBlockByNumber": 0,
    "eth_call": 1,
    "eth_estimateGas": 1,
    "eth_getBalance": 1,
    "eth_getCode": 1,
    "eth_getTransactionCount": 1,
}


def result(value):
    return 200, json.dumps({"jsonrpc": "2.0", "id": 1, "result": value}).encode()


class TrailingProxy(RpcProxy):
    """`lag()` is how many blocks the node that meets a request lacks. It mines, so blocks keep coming."""

    def __init__(self, node_url, lag=lambda: 2):
        super().__init__(node_url, self._trail, websockets=True)
        self.lag = lag
        self.hides_receipts = False
        self._quick_blocks = 0
        self._done = threading.Event()
        self._miner = threading.Thread(target=self._mine, daemon=True)

    def __enter__(self):
        self._ask("anvil_mine", 2, 0)
        self._miner.start()
        return super().__enter__()

    def __exit__(self, *_):
        self._done.set()
        self._miner.join()
        super().__exit__()

    def _mine(self):
        """Quickly after a transaction, and slowly otherwise, as anvil keeps each block's state."""
        pushed, mined_at = None, 0
        while not self._done.wait(_BLOCK_SECONDS):
            if not self._quick_blocks and time.monotonic() - mined_at < _IDLE_BLOCK_SECONDS:
                continue
            self._quick_blocks, mined_at = max(self._quick_blocks - 1, 0), time.monotonic()
            with suppress(httpx.HTTPError):
                self._ask("evm_mine")
                if self.subscribers and (head := self._head()) != pushed:
                    self.push(self._ask("eth_getBlockByNumber", hex(pushed := head), False))

    def _head(self):
        return int(self._ask("eth_blockNumber"), 16) - self.lag()

    def _ask(self, method, *params):
        return self._post(method, params).json()["result"]

    def _post(self, method, params):
        return self._http.post(
            self._node_url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )

    def _trail(self, method, params):
        return lambda forward: self._answer_late(method, list(params), forward)

    def _answer_late(self, method, params, forward):
        if method == "hardhat_getAutomine":
            return result(False)
        if method.startswith(("anvil_", "evm_", "hardhat_")):  # What a test sets up is there at once.
            answer = forward()
            self._ask("anvil_mine", 3, 0)
            return answer
        if method == "eth_sendRawTransaction":
            answer, self._quick_blocks = forward(), 3
            return answer
        if method == "eth_blockNumber":
            return result(hex(self._head()))
        if method == "eth_getTransactionReceipt" and self.hides_receipts:
            receipt = self._ask(method, *params)
            return result(receipt if receipt and int(receipt["blockNumber"], 16) <= self._head() else None)
        if method == "eth_getLogs":
            return self._logs(params[0], forward)
        if (at := _TAG_AT.get(method)) is None:
            return forward()
        head, tag = self._head(), params[at] if at < len(params) else "latest"
        if not tag.startswith("0x"):
            params[at : at + 1] = [hex(head)]
        elif int(tag, 16) > head:
            return rpc_error("header not found")(forward) if at else result(None)
        answer = self._post(method, params)
        return answer.status_code, answer.content

    def _logs(self, query, forward):
        head = self._head()
        if "blockHash" in query:
            is_there = int(self._ask("eth_getBlockByHash", query["blockHash"], False)["number"], 16) <= head
            return forward() if is_there else rpc_error("unknown block")(forward)
        if (first := int(query["fromBlock"], 16)) > (last := min(int(query["toBlock"], 16), head)):
            return result([])
        return result(self._ask("eth_getLogs", query | {"fromBlock": hex(first), "toBlock": hex(last)}))
