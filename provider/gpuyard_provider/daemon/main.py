"""The daemon's life: start its parts, cycle until told to stop, and leave the market tidy."""

import logging
import resource
import signal
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial

from filelock import FileLock, Timeout

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_protocol.model.units import format_duration
from gpuyard_provider.context import Provider
from gpuyard_provider.daemon.executor import Crew
from gpuyard_provider.daemon.metrics import serving_metrics
from gpuyard_provider.daemon.reconciler import Reconciler
from gpuyard_provider.daemon.stats_pinger import POLL_SECONDS, Pinger
from gpuyard_provider.daemon.stats_reporter import SEND_SECONDS, Reporter
from gpuyard_provider.daemon.status_writer import BOARD_SECONDS, Board
from gpuyard_provider.fleet.controller import Conductor
from gpuyard_provider.gateway.app import create_app
from gpuyard_provider.gateway.server import serving
from gpuyard_provider.health.identity import KeyInUseError, claim_key, lock_host, require_silent_gateway
from gpuyard_provider.health.monitor import Caretaker
from gpuyard_provider.market.heads import Heads
from gpuyard_provider.market.specs import Specs
from gpuyard_provider.market.watcher import Watcher
from gpuyard_provider.model.runtime import EngineError
from gpuyard_provider.util.log_throttle import Notices
from gpuyard_provider.util.threads import keep_doing
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.job_spec import read_brief
from gpuyard_provider.worker.limits import PATROL_SECONDS, Warden

log = logging.getLogger(__name__)

LOCK_FILE = "daemon.lock"
FAREWELL_SECONDS = 60
_LONGEST_SLEEP = 0.25


def run_daemon(provider: Provider) -> None:
    """Blocks until SIGTERM or SIGINT. Running jobs go on, and the next daemon adopts them."""
    try:
        lock = FileLock(provider.state / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise Error(f"A daemon already runs with {provider.files.config}. Stop it first.") from None
    # Each job and each of the gateway's clients holds a few.
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    with lock, lock_host(provider), ExitStack() as parts:
        require_silent_gateway(provider)
        claim_key(provider)
        provider.journal.check()
        _Daemon(provider).run(parts)


class _Daemon:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._signals = 0
        self._notices = notices = Notices()
        config, reader, changed = provider.config, provider.reader, self._wake.set
        self._conductor = conductor = None
        if (kubernetes := provider.premises.kubernetes) and config.fleet:
            self._conductor = conductor = Conductor(config, config.fleet, kubernetes, provider.journal)
        else:
            with suppress(EngineError):  # With the engine down, there are still clusters to pause.
                provider.runtime.guard_network()
        provider.pushes.on_push = changed
        self._watcher = Watcher(reader, provider.address, Heads(reader.node, provider.pushes))
        self._caretaker = caretaker = Caretaker(provider, self._watcher, changed)
        parts = (provider.journal, provider.premises, caretaker, config.jobs, provider.state)
        briefs = partial(read_brief, market=reader.market, account=provider.account)
        shop = Workshop(
            Specs(reader), *parts, changed, provider.cache, briefs, bool(config.gateway.public_url), conductor
        )
        self._reporter = Reporter(config.stats, provider.journal, provider.account, reader.market)
        self._warden = Warden(shop)
        crew = Crew(shop, self._reporter, notices)
        self._reconciler = Reconciler(provider, shop, self._watcher, crew, self._warden, notices)
        self._pinger = Pinger(provider, shop, lambda: self._reconciler.seen)
        self._board = Board(provider, self._reconciler, self._watcher, caretaker, crew, conductor)

    def run(self, parts: ExitStack) -> None:
        provider, config = self._provider, self._provider.config
        if config.gateway.public_url:
            records = (provider.journal, provider.state, provider.cache)
            app = create_app(provider.reader.market, *records, config.jobs)
            app.add_middleware(self._caretaker.reachability.watching)
            parts.enter_context(serving(app, config.gateway.listen, provider.files.certificate))
        parts.enter_context(serving_metrics(config.metrics, self._board))
        parts.enter_context(self._board.recording())
        parts.callback(self._caretaker.leave)
        parts.callback(self._stopping.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._count_signal)
        self._caretaker.start(self._stopping)
        if self._conductor:
            self._conductor.start(self._stopping, self._wake.set)
        keep_doing(self._warden.patrol, PATROL_SECONDS, self._stopping)
        keep_doing(self._board.write, BOARD_SECONDS, self._stopping)
        if config.stats:
            keep_doing(self._pinger.look, POLL_SECONDS, self._stopping)
            keep_doing(self._reporter.send_due, SEND_SECONDS, self._stopping)
        reach = (
            f"with its gateway at {config.gateway.url}" if config.gateway.public_url else "through buckets"
        )
        log.info("Provider %s is serving, %s.", provider.address, reach)

        while not self._signals:
            self._wake.clear()
            began = time.thread_time()
            self._cycle()
            # Many workers would wake it without pause, and it must leave them time to work.
            others = max(len(self._reconciler.seen.runs) - 1, 0)
            time.sleep(min((time.thread_time() - began) * others, _LONGEST_SLEEP))
            self._wake.wait(min(self._watcher.due_in(), _LONGEST_SLEEP))
        self._say_farewell()

    def _cycle(self, *, stopping: bool = False) -> bool:
        """A daemon that dies leaves its clusters open and its tasks to be lost."""
        try:
            return self._reconciler.cycle(stopping=stopping)
        except KeyInUseError:
            self._stand_down()
            raise
        except Error as error:
            self._notices.warn(str(error))
        except Exception:
            log.exception("A cycle met a fault in the daemon.")
        time.sleep(1)
        return False

    def _stand_down(self) -> None:
        """Our tasks are the other daemon's now, and only in a fleet can it see their containers."""
        for run in [] if self._conductor else self._provider.journal.open_runs():
            if run.launched and run.holds_devices:
                self._provider.journal.give_verdict(run.key, Ending(Reason.PROVIDER_FAILED, Cause.TAKEN_AWAY))
                self._provider.journal.change(run.key, signalled=True)
                with suppress(EngineError):  # With no engine, there is nothing to stop.
                    self._provider.runtime.stop(run.key, run.phase, 0)

    def _count_signal(self, _number: int, _frame: object) -> None:
        self._signals += 1

    def _say_farewell(self) -> None:
        log.info("Stopping. Signal again to leave without pausing the clusters.")
        if any(not run.ending for run in self._provider.journal.open_runs()):
            grace = format_duration(self._provider.reader.rules.grace)
            log.warning(
                "Running jobs go on. Start again within %s, or they may be lost, at a penalty.", grace
            )
        deadline = time.monotonic() + FAREWELL_SECONDS
        self._watcher.heads.hurry()
        while not self._cycle(stopping=True):
            if self._signals > 1 or time.monotonic() > deadline:
                log.warning(
                    "Left before the chain confirmed the pause. An open cluster can still get a task."
                )
                return
            time.sleep(0.05)
