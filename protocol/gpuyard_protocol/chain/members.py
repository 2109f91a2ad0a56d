"""The member list of a market that has our gate."""

from gpuyard_protocol.chain.abi.codec import load_abi
from gpuyard_protocol.chain.contract.calls import Call, Calls
from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.errors import Error, InputError
from gpuyard_protocol.model.types import ClusterMode

_BATCH = 100


class Members:
    def __init__(self, reader: Reader, owner: Sender) -> None:
        """Raises unless the sender owns the list."""
        if reader.rules.gate is None:
            raise InputError("This market is open to all, and has no members. `deploy --members` makes one.")
        self._reader, self._owner, self._gate = reader, owner, reader.rules.gate
        self._abi = load_abi("MemberGate")
        actual = self._abi.result("owner", reader.node.call(self._gate, self._abi.call("owner")))
        if actual != owner.address:
            raise Error(f"Only {actual} may change this market's members, and this key is {owner.address}.")

    def admit(self, account: str) -> None:
        self._owner.transact(Call(self._gate, self._abi.call("setMember", account, True)))

    def revoke(self, account: str) -> list[int]:
        """Returns the clusters that it paused. An open one would go on getting tasks."""
        self._owner.transact(Call(self._gate, self._abi.call("setMember", account, False)))
        clusters = self._reader.provider_clusters(account)
        opened = [cluster.index for cluster in clusters if cluster.mode is ClusterMode.OPEN]
        calls = Calls(self._reader.market.scheduler)
        for start in range(0, len(opened), _BATCH):
            self._owner.transact(
                calls.batch([calls.evict(index) for index in opened[start : start + _BATCH]])
            )
        return opened
