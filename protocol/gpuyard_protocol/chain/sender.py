"""The one way to send a transaction: simulate, sign, write down, broadcast, and see it mined exactly once."""

import re
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eth_account.signers.local import LocalAccount
from eth_utils.address import to_checksum_address

from gpuyard_protocol.chain.calls import Call
from gpuyard_protocol.chain.decoding import to_logs
from gpuyard_protocol.chain.journal import TransactionJournal
from gpuyard_protocol.chain.node import Node, block_tag, first_where
from gpuyard_protocol.chain.rpc import NodeError, NotANodeError
from gpuyard_protocol.chain.tokens import currency_of
from gpuyard_protocol.errors import (
    ChainError,
    InsufficientFundsError,
    RevertError,
    RpcUnavailableError,
    WaitTimeoutError,
)
from gpuyard_protocol.model.events import Event
from gpuyard_protocol.settings.config import state_folder

MOST_GAS = 2**24  # EIP-7825
_REBROADCAST_SECONDS = 5
_NONCE_IN_USE = re.compile(
    r"nonce (is )?too low|already (known|imported)|known transaction|replacement", re.I
)
_CANNOT_PAY = re.compile(r"insufficient funds|enough funds|exceeds allowance|OutOfFunds", re.I)


@dataclass(frozen=True)
class Receipt:
    hash: str
    block_number: int
    gas_used: int
    fee: int
    contract: str | None
    events: list[Event]


@dataclass
class Pending:
    """A call on its way. Its nonce and hash change if another transaction takes its place."""

    call: Call
    nonce: int
    hash: str
    broadcast_at: float


class Sender:
    """Threads and processes can share a key, as long as they share the state folder."""

    def __init__(self, node: Node, account: LocalAccount, state: Path | None = None) -> None:
        self.account = account
        self.address: str = account.address
        self._node = node
        self._rpc = node.rpc
        path = (state or state_folder()) / "transactions" / f"{node.chain_name}-{self.address}.sqlite"
        self._journal = TransactionJournal(path)

    def transact(self, call: Call, timeout: float = 600) -> Receipt:
        return self.wait(self.send(call), timeout)

    def send(self, call: Call) -> Pending:
        """If this raises, the call was not sent."""
        transaction = self._prepare(call)
        with self._journal.lock:
            nonce = self._count("pending")
            while self._journal.is_held(nonce):
                nonce += 1
            signed = self.account.sign_transaction({**transaction, "nonce": nonce})
            pending = Pending(call, nonce, signed.hash.to_0x_hex(), time.monotonic())
            self._journal.record(pending.hash, nonce, bytes(signed.raw_transaction))
            try:
                self._broadcast(signed.raw_transaction)
            except RpcUnavailableError:
                pass  # It may have arrived all the same, and polling finds out.
            except NotANodeError as error:
                self._raise_unless_known(pending, error)
            except NodeError as error:
                # Hardhat mines a transaction that reverts, and then answers with the revert.
                if error.revert_data is None and not _NONCE_IN_USE.search(str(error)):
                    self._raise_unless_known(pending, error)
        return pending

    def poll(self, pending: Pending) -> Receipt | None:
        """The receipt, once there is one. Raises RevertError if the transaction was mined and failed."""
        receipt = self._rpc.request("eth_getTransactionReceipt", pending.hash)
        if receipt and receipt.get("blockNumber"):
            return self._read_receipt(pending.call, receipt)
        if self._count("latest") > pending.nonce:
            if self._lost_its_nonce(pending):
                self._journal.forget(pending.hash)
                again = self.send(pending.call)
                pending.nonce, pending.hash, pending.broadcast_at = (
                    again.nonce,
                    again.hash,
                    again.broadcast_at,
                )
        elif time.monotonic() - pending.broadcast_at > _REBROADCAST_SECONDS:
            self._rebroadcast(pending)
        return None

    def wait(self, pending: Pending, timeout: float = 600) -> Receipt:
        deadline, pause = time.monotonic() + timeout, 0.01
        try:
            while True:
                with suppress(RpcUnavailableError, NodeError, NotANodeError):
                    if receipt := self.poll(pending):
                        return receipt
                if time.monotonic() > deadline:
                    raise WaitTimeoutError(
                        f"Transaction {pending.hash} is not mined yet, and still may be. "
                        "Look it up before you try again."
                    )
                time.sleep(pause)
                pause = min(pause * 1.5, 1)
        except BaseException:
            self._journal.watch(pending.hash, wanted=False)
            raise

    def exclusively(self) -> AbstractContextManager[object]:
        """Holds back all other senders of this key, for steps that depend on each other."""
        return self._journal.lock

    def gas_price(self) -> int:
        """The most that a unit of gas would cost now."""
        return max(self._fees(self._node.raw_block()).values())

    def highest_fee(self, call: Call) -> int:
        gas: int = self._prepare(call)["gas"]
        return gas * self.gas_price()

    def close(self) -> None:
        self._journal.close()

    def _prepare(self, call: Call) -> dict[str, Any]:
        balance = self._node.balance(self.address)
        try:
            estimate = int(self._node.execute("eth_estimateGas", self._simulation(call)), 16)
        except ChainError as error:
            if balance < call.value or _CANNOT_PAY.search(str(error)):
                raise self._cannot_pay(balance, None) from None
            raise
        head = self._node.raw_block()
        gas = max(
            estimate, min(estimate + estimate // 10 + call.spare_gas, MOST_GAS, int(head["gasLimit"], 16))
        )
        fees = self._fees(head)
        if balance < (needed := call.value + gas * max(fees.values())):
            raise self._cannot_pay(balance, needed)
        target = {} if call.to is None else {"to": call.to}
        return (
            {"chainId": self._node.chain_id, "data": call.data, "value": call.value, "gas": gas}
            | target
            | fees
        )

    def _simulation(self, call: Call) -> dict[str, str]:
        target = {} if call.to is None else {"to": call.to}
        return {"from": self.address, "data": "0x" + call.data.hex(), "value": hex(call.value)} | target

    def _fees(self, head: dict[str, Any]) -> dict[str, int]:
        if head.get("baseFeePerGas") is None:
            return {"gasPrice": self._rpc.number("eth_gasPrice")}
        base = int(head["baseFeePerGas"], 16)
        try:
            tip = self._rpc.number("eth_maxPriorityFeePerGas")
        except NodeError:
            tip = max(self._rpc.number("eth_gasPrice") - base, 0)
        return {"maxFeePerGas": 2 * base + tip, "maxPriorityFeePerGas": tip}

    def _cannot_pay(self, balance: int, needed: int | None) -> InsufficientFundsError:
        coin = currency_of(self._node, None)
        need = "too little for this transaction" if needed is None else f"and needs {coin.format(needed, 3)}"
        return InsufficientFundsError(
            f"The wallet {self.address} holds {coin.format(balance, 3)}, {need}. "
            f"Send it some on chain {self._node.chain_id}."
        )

    def _count(self, tag: str) -> int:
        return self._rpc.number("eth_getTransactionCount", self.address, tag)

    def _broadcast(self, signed: bytes) -> None:
        self._rpc.request("eth_sendRawTransaction", "0x" + bytes(signed).hex())

    def _raise_unless_known(self, pending: Pending, refusal: ChainError) -> None:
        """A refusal in unknown words may answer a repeated broadcast whose first copy arrived."""
        try:
            if self._rpc.request("eth_getTransactionByHash", pending.hash) is not None:
                return
        except ChainError:
            return  # Nobody can say that it was not sent, and polling finds out.
        self._journal.forget(pending.hash)
        if _CANNOT_PAY.search(str(refusal)):
            raise self._cannot_pay(self._node.balance(self.address), None)
        raise refusal

    def _rebroadcast(self, pending: Pending) -> None:
        """Nodes drop transactions, and a dropped one holds up all that follow it."""
        pending.broadcast_at = time.monotonic()
        self._journal.watch(pending.hash)
        for nonce in range(self._count("pending"), pending.nonce + 1):
            if signed := self._journal.newest(nonce):
                with suppress(NodeError):
                    self._broadcast(signed)

    def _lost_its_nonce(self, pending: Pending) -> bool:
        """True only on sight of the other transaction: a missing receipt may just mean a lagging node."""
        number = first_where(lambda at: self._count(block_tag(at)) > pending.nonce, self._node.block().number)
        return any(
            mined["from"].lower() == self.address.lower()
            and int(mined["nonce"], 16) == pending.nonce
            and mined["hash"] != pending.hash
            for mined in self._node.raw_block(number, with_transactions=True)["transactions"]
        )

    def _read_receipt(self, call: Call, raw: dict[str, Any]) -> Receipt:
        if int(raw["status"], 16) == 0:
            with suppress(NodeError, NotANodeError, RpcUnavailableError):
                # A receipt holds no reason, but the same call at that block usually fails the same way.
                self._node.execute("eth_call", self._simulation(call), raw["blockNumber"])
            raise RevertError(f"Transaction {raw['transactionHash']} was mined but failed. Try again.")
        gas_used = int(raw["gasUsed"], 16)
        return Receipt(
            hash=raw["transactionHash"],
            block_number=int(raw["blockNumber"], 16),
            gas_used=gas_used,
            fee=gas_used * int(raw.get("effectiveGasPrice") or "0x0", 16),
            contract=to_checksum_address(raw["contractAddress"]) if raw.get("contractAddress") else None,
            events=[log.event for log in to_logs(raw["logs"], call.to or "")],
        )
