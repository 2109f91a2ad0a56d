"""Whether a deployed market is the one that this release's source builds."""

from dataclasses import dataclass

from gpuyard_protocol.chain.abi.codec import load_abi
from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.chain.deploy import scheduler_creation
from gpuyard_protocol.errors import RpcUnavailableError


@dataclass(frozen=True)
class Provenance:
    """`creation` is the transaction that deployed our code with the market's rules, if one did."""

    creation: str | None
    has_our_gate: bool


def provenance(reader: Reader) -> Provenance:
    """The running code alone would prove too little: another constructor could have made up balances."""
    node, rules = reader.node, reader.rules
    ours = "0x" + scheduler_creation(rules).data.hex()
    candidates = (
        transaction["hash"]
        for number in reader.deployment_blocks()
        for transaction in node.raw_block(number, with_transactions=True)["transactions"]
        if transaction.get("to") is None and transaction["input"].lower() == ours
    )

    def has_made_it(transaction: str) -> bool:
        receipt = node.rpc.request("eth_getTransactionReceipt", transaction)
        if not receipt:  # Many nodes drop old ones, which says nothing against the contract.
            raise RpcUnavailableError(
                f"The node at {node.rpc.name} has no receipt of transaction {transaction}, so nothing is "
                "verified. Name one that keeps old receipts with --rpc."
            )
        return str(receipt.get("contractAddress")).lower() == reader.market.scheduler.lower()

    gate = rules.gate and node.code(rules.gate)
    return Provenance(
        next(filter(has_made_it, candidates), None), gate == "0x" + load_abi("MemberGate").code.hex()
    )
