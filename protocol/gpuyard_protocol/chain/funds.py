"""Moving an account's money into a market and out of it."""

from dataclasses import replace

from gpuyard_protocol.chain.calls import Call, Calls
from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.chain.sender import Receipt, Sender
from gpuyard_protocol.chain.tokens import Token
from gpuyard_protocol.errors import InsufficientFundsError, RevertError


class Funds:
    def __init__(self, reader: Reader, sender: Sender) -> None:
        self._reader = reader
        self._sender = sender
        self._calls = Calls(reader.market.scheduler)
        self._token = Token(reader.node, reader.rules.token) if reader.rules.token else None

    def in_wallet(self) -> int:
        address = self._sender.address
        return self._token.balance(address) if self._token else self._reader.node.balance(address)

    def in_market(self) -> int:
        return self._reader.balance(self._sender.address)

    def deposit(self, amount: int, account: str | None = None) -> None:
        call = self._calls.deposit(account or self._sender.address, amount)
        if self._token is None:
            self._sender.transact(replace(call, value=amount))
            return
        if (held := self.in_wallet()) < amount:
            money = self._reader.currency.format
            raise InsufficientFundsError(
                f"The wallet {self._sender.address} holds {money(held)}, and needs {money(amount)}. "
                "Send it some."
            )
        with self._sender.exclusively():  # An approval replaces the one before it.
            approvals = self._token.approvals(self._sender.address, self._reader.market.scheduler, amount)
            for step in (*approvals, call):
                self._sender.transact(step)

    def withdraw(self, amount: int | None = None, to: str | None = None) -> int:
        """Returns the amount, which is the whole balance if none is given."""
        held = self.in_market()
        amount = held if amount is None else amount
        if amount > held:
            money = self._reader.currency.format
            raise InsufficientFundsError(f"The balance in this market is only {money(held)}.")
        if amount:
            self._sender.transact(self._calls.withdraw(to or self._sender.address, amount))
        return amount

    def top_up(self, balance: int) -> None:
        """Deposits what the balance lacks of this."""
        if (lacking := balance - self.in_market()) > 0:
            self.deposit(lacking)
            # A token that keeps a fee has now shown how much of an amount arrives.
            if 0 < (left := balance - self.in_market()) < lacking:
                self.deposit(left * lacking // (lacking - left) + 2)

    def pay_for(self, call: Call, amount: int) -> Receipt:
        """Sends a payable call that locks `amount`: from the balance first, and then from the wallet."""
        if amount == 0:
            return self._sender.transact(call)
        if self._token:
            with self._sender.exclusively():
                self.top_up(amount)
                return self._sender.transact(call)
        try:
            return self._sender.transact(replace(call, value=max(amount - self.in_market(), 0)))
        except RevertError as error:
            if error.name != "InsufficientBalance":
                raise
        # Another process with this key spent the balance first.
        return self._sender.transact(replace(call, value=amount))
