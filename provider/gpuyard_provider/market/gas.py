"""Whether the provider's wallet can pay for its transactions."""

from gpuyard_protocol.chain.contract.tokens import currency_of
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.errors import Error, InsufficientFundsError

GWEI = 10**9
# Enough to end a cluster's task with a retry, or to pause all clusters.
_RESERVE_GAS = 500_000


def check_gas(node: Node, sender: Sender, max_gwei: float, clusters: float, besides: int) -> str:
    """The wallet must hold a reserve for that many clusters, and `besides`."""
    balance, price = node.balance(sender.address), sender.gas_price()
    if price > max_gwei * GWEI:
        raise Error(f"Gas may cost more than {max_gwei:g} gwei now. Wait, or raise max_gas_gwei.")
    coin, reserve = currency_of(node, None), int(price * _RESERVE_GAS * (clusters + 1))
    if balance < reserve + besides:
        # Two digits, rounded up. Several reserves, or the wallet would be short again after a few jobs.
        wanted = 5 * reserve + besides - balance
        step = 10 ** max(len(str(wanted)) - 2, 0)
        raise InsufficientFundsError(
            f"The wallet is short of gas{' and stake' if besides else ''}. "
            f"Send {coin.format(-(-wanted // step) * step)} to {sender.address} on chain {node.chain_id}."
        )
    return f"{coin.format(balance, 3)} in the wallet"
