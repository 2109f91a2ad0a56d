from gpuyard_protocol.chain.abi import load_abi
from gpuyard_protocol.chain.calls import Call
from gpuyard_protocol.chain.sender import Sender
from gpuyard_protocol.errors import ChainError


def deploy_market(sender: Sender) -> str:
    """Returns the new Scheduler's address."""
    return _deploy(sender, "Scheduler")


def _deploy(sender: Sender, contract: str, *arguments: object) -> str:
    receipt = sender.transact(Call(None, load_abi(contract).deployment(*arguments)))
    if receipt.contract is None:
        raise ChainError(f"The receipt of transaction {receipt.hash} names no contract.")
    return receipt.contract
