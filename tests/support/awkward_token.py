import solcx

from gpuyard_protocol.chain.abi.codec import Abi
from gpuyard_protocol.chain.contract.calls import Call
from support.manual import ROOT


def deploy_awkward_token(sender):
    """Gives its address and its ABI."""
    source = {"content": (ROOT / "tests/fixtures/AwkwardToken.sol").read_text()}
    wanted = {"outputSelection": {"*": {"*": ["abi", "evm.bytecode.object"]}}}
    request = {"language": "Solidity", "sources": {"T": source}, "settings": wanted}
    built = solcx.compile_standard(request, solc_binary=ROOT / "tools/solc")["contracts"]["T"]["AwkwardToken"]
    abi = Abi(built["abi"], bytes.fromhex(built["evm"]["bytecode"]["object"]))
    return sender.transact(Call(None, abi.deployment())).contract, abi
