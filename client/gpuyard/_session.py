"""One connection to a market. The key is loaded on first use, so reading needs none."""

from collections.abc import Callable, Collection
from functools import cached_property

from eth_account.signers.local import LocalAccount

from gpuyard._advice import Advice, StatsService
from gpuyard._history import History
from gpuyard_protocol.chain.calls import Calls
from gpuyard_protocol.chain.funds import Funds
from gpuyard_protocol.chain.node import Node
from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.chain.sender import Sender
from gpuyard_protocol.settings.config import Config


class Session:
    def __init__(self, config: Config, load_key: Callable[[], LocalAccount]) -> None:
        self.config = config
        self._load_key = load_key
        rpc, scheduler = config.need_rpc(), config.need_scheduler()
        self.node = Node(rpc)
        try:
            self.reader = Reader(self.node, scheduler)
        except BaseException:
            self.node.close()
            raise
        self.calls = Calls(scheduler)

    @cached_property
    def account(self) -> LocalAccount:
        return self._load_key()

    @cached_property
    def sender(self) -> Sender:
        return Sender(self.node, self.account)

    @cached_property
    def funds(self) -> Funds:
        return Funds(self.reader, self.sender)

    @cached_property
    def history(self) -> History:
        return History(self.node.chain_name, self.reader.market.scheduler, self.account.address)

    @cached_property
    def stats(self) -> StatsService | None:
        return StatsService(self.config.stats) if self.config.stats else None

    def advice(self, gpus: Collection[str]) -> Advice:
        return self.stats.advice(gpus) if self.stats and gpus else Advice()

    def close(self) -> None:
        for name in ("sender", "history", "stats"):
            if part := self.__dict__.pop(name, None):
                part.close()
        self.node.close()
