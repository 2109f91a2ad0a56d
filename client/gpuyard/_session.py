"""One connection to a market. The key is loaded on first use, so reading needs none."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from gpuyard._io.gateway_probe import Prober
from gpuyard._io.history import History
from gpuyard._io.input_cache import Stash
from gpuyard._io.s3 import S3
from gpuyard._io.stats_client import Advice, StatsService
from gpuyard._progress import Progress, unseen
from gpuyard_protocol.chain.contract.calls import Calls
from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.chain.funds import Funds
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.account import Account
from gpuyard_protocol.local.config import Config
from gpuyard_protocol.model.spec import Spec, decode_spec
from gpuyard_protocol.model.types import Order, Task
from gpuyard_protocol.wire.sealed_specs import Binding, open_spec

if TYPE_CHECKING:
    from gpuyard._track.uploader import Courier


class Session:
    def __init__(self, config: Config, load_key: Callable[[], Account]) -> None:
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
        self.progress: Progress = unseen
        self.screen: tuple[int, int] | None = None  # Of the terminal that will show the log.
        self.s3 = S3()
        self.stash = Stash()
        self.prober = Prober()
        self.leaving = ExitStack()  # What must end with the session.
        self._specs: dict[tuple[int, str], Spec] = {}

    @cached_property
    def account(self) -> Account:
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

    def spec(self, task: Task) -> Spec:
        """That of the task's job. Its private fields are there only if this session has its client's key."""
        if (key := (task.job, task.client)) not in self._specs:
            spec = self.public_spec(task)
            with suppress(InputError):  # No key, or the seal is not for it.
                if spec.sealed and task.client == self.account.address:
                    spec = self.open_spec(spec, task)
            self._specs[key] = spec
        return self._specs[key]

    def public_spec(self, task: Task) -> Spec:
        """Needs no key. One that this release cannot read asks nothing."""
        encoded = self.reader.submission(task).spec
        with suppress(InputError):
            return decode_spec(encoded)
        return Spec()

    def open_spec(self, spec: Spec, job: Task | Order) -> Spec:
        """That of one of this key's jobs."""
        if spec.version == 1:  # Its seal is for its providers alone, and holds none of its fields.
            return spec
        binding = Binding(self.reader.market, self.account.address, job.data_image, job.train_image)
        return open_spec(spec, self.account, binding)[0]

    def note_spec(self, job: int, spec: Spec) -> None:
        self._specs[job, self.account.address] = spec

    @cached_property
    def courier(self) -> "Courier":
        from gpuyard._track.uploader import Courier

        return self.leaving.enter_context(closing(Courier(self)))

    def close(self) -> None:
        self.leaving.close()
        for name in ("sender", "history", "stats"):
            if part := self.__dict__.pop(name, None):
                part.close()
        self.node.close()
