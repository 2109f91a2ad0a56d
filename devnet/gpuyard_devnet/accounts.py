"""Throwaway accounts on a development node."""

from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.local.account import Account
from gpuyard_protocol.local.keys import new_key

FUNDS = 1000 * 10**18


def funded_account(node: Node, funds: int = FUNDS) -> Account:
    account = new_key()
    node.rpc.request("hardhat_setBalance", account.address, hex(funds))  # anvil answers to this name too.
    return account
