"""What a provider has earned, and where its money is."""

from contextlib import closing
from dataclasses import dataclass

from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.local.account import Account
from gpuyard_provider.context import Provider


@dataclass(frozen=True)
class Earnings:
    """`earned` and `tasks` cover what this machine has run. `balance` is the provider's own."""

    earned: int
    tasks: int
    balance: int
    stake: int
    payout: str
    payout_balance: int


def read_earnings(provider: Provider) -> Earnings:
    reader, count = provider.reader, provider.reader.task_count()
    unrecorded = [
        task for task, paid in provider.journal.earnings.by_task().items() if paid is None and task < count
    ]
    for task in reader.tasks(unrecorded):  # They ended while no daemon ran, or have not ended.
        if task.ended and task.provider == provider.address:
            provider.journal.earnings.record(task.index, reader.ending(task).paid, reader.node.block().number)
    payments = [paid for paid in provider.journal.earnings.by_task().values() if paid is not None]
    payout = reader.payout(provider.address)
    return Earnings(
        earned=sum(payments),
        tasks=len(payments),
        balance=reader.balance(provider.address),
        stake=sum(cluster.stake for cluster in provider.clusters()),
        payout=payout,
        payout_balance=reader.balance(payout),
    )


def withdraw_to_payout(provider: Provider) -> int:
    """Sends the provider's own balance to its payout address, and returns the amount."""
    return provider.funds.withdraw(to=provider.reader.payout(provider.address))


def set_payout(provider: Provider, address: str, key: Account) -> None:
    """`key` is that of the present payout address."""
    call = provider.calls.set_payout(provider.address, address)
    if key is provider.account:
        provider.sender.transact(call)
    else:
        with closing(Sender(provider.reader.node, key)) as sender:
            sender.transact(call)
