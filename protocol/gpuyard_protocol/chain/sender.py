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
from gpuyard_protocol.chain.fees import FeeMarket
from gpuyard_protocol.chain.journal import TransactionJournal
from gpuyard_protocol.chain.node import Node, block_tag, first_where
from gpuyard_protocol.chain.outbox import NONCE_IN_USE, Outbox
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
    """A call on its way. `hash` is its first transaction's, and changes if another wallet takes the nonce."""

    call: Call
    nonce: int
    hash: str
    sent_at: float
    pushed_at: float


class Sender:
    """Threads and processes can share a key, as long as they share the state folder."""

    def __init__(
        self, node: Node, account: LocalAccount, state: Path | None = None, max_gas_price: int | None = None
    ) -> None:
        self.account = account
        self.address: str = account.address
        self._node = node
        self._rpc = node.rpc
        path = (state or state_folder()) / "transactions" / f"{node.chain_name}-{self.address}.sqlite"
        self._journal = TransactionJournal(path)
        self._fees = FeeMarket(node, max_gas_price)
        self._outbox = Outbox(node, account, self._journal, self._fees)

    def transact(self, call: Call, timeout: float = 600) -> Receipt:
        return self.wait(self.send(call), timeout)

    def send(self, call: Call) -> Pending:
        """If this raises, the call was not sent."""
        transaction = self._prepare(call)
        with self._journal.lock:
            nonce = self._outbox.count("pending")
            while self._journal.is_held(nonce):
                nonce += 1
            signed = self._outbox.sign(transaction | {"nonce": nonce}, watched=True)
            pending = Pending(call, nonce, signed.hash, time.monotonic(), time.monotonic())
            try:
                self._outbox.broadcast(signed)
            except RpcUnavailableError:
                pass  # It may have arrived all the same, and polling finds out.
            except NotANodeError as error:
                self._raise_unless_known(pending, error)
            except NodeError as error:
                # Hardhat mines a transaction that reverts, and then answers with the revert.
                if error.revert_data is None and not NONCE_IN_USE.search(str(error)):
                    self._raise_unless_known(pending, error)
        return pending

    def poll(self, pending: Pending) -> Receipt | None:
        """The receipt, once there is one. Raises RevertError if the transaction was mined and failed."""
        for one in self._hashes(pending):
            receipt = self._rpc.request("eth_getTransactionReceipt", one)
            if receipt and receipt.get("blockNumber"):
                return self._read_receipt(pending.call, receipt)
        if self._outbox.count("latest") > pending.nonce:
            if self._lost_its_nonce(pending):
                self._journal.forget(pending.hash)
                vars(pending).update(vars(self.send(pending.call)))
        elif (now := time.monotonic()) - pending.pushed_at > _REBROADCAST_SECONDS:
            pending.pushed_at = now
            self._journal.watch(pending.hash)
            self._outbox.push(pending.nonce, now - pending.sent_at)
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
        """The most that a unit of gas would cost now, whatever the cap."""
        return max(self._fees.going(self._node.raw_block()).values())

    def highest_fee(self, call: Call) -> int:
        gas: int = self._prepare(call)["gas"]
        return gas * self.gas_price() + self._fees.data_fee(call.data)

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
        fees = self._fees.offer(head)
        if balance < (needed := call.value + gas * max(fees.values()) + self._fees.data_fee(call.data)):
            raise self._cannot_pay(balance, needed)
        target = {} if call.to is None else {"to": call.to}
        data = "0x" + call.data.hex()
        return {
            "chainId": self._node.chain_id,
            "data": data,
            "value": call.value,
            "gas": gas,
            **target,
            **fees,
        }

    def _simulation(self, call: Call) -> dict[str, str]:
        target = {} if call.to is None else {"to": call.to}
        return {"from": self.address, "data": "0x" + call.data.hex(), "value": hex(call.value)} | target

    def _cannot_pay(self, balance: int, needed: int | None) -> InsufficientFundsError:
        coin = currency_of(self._node, None)
        need = "too little for this transaction" if needed is None else f"and needs {coin.format(needed, 3)}"
        return InsufficientFundsError(
            f"The wallet {self.address} holds {coin.format(balance, 3)}, {need}. "
            f"Send it some on chain {self._node.chain_id}."
        )

    def _hashes(self, pending: Pending) -> list[str]:
        return [entry.hash for entry in self._journal.family(pending.nonce, pending.hash)] or [pending.hash]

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

    def _lost_its_nonce(self, pending: Pending) -> bool:
        """True only on sight of the other transaction: a missing receipt may just mean a lagging node."""
        number = first_where(
            lambda at: self._outbox.count(block_tag(at)) > pending.nonce, self._node.block().number
        )
        return any(
            mined["from"].lower() == self.address.lower()
            and int(mined["nonce"], 16) == pending.nonce
            and mined["hash"] not in self._hashes(pending)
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
