"""The daemon's life: start its parts, cycle until told to stop, and leave the market tidy."""

import logging
import signal
import threading
import time
from functools import partial

from filelock import FileLock, Timeout

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.units import format_duration
from gpuyard_provider.background import in_background
from gpuyard_provider.dispatcher import Dispatcher
from gpuyard_provider.gateway.app import create_app
from gpuyard_provider.gateway.server import serving
from gpuyard_provider.machine import describe_machine
from gpuyard_provider.notices import Notices
from gpuyard_provider.provider import Provider
from gpuyard_provider.reconciler import Reconciler
from gpuyard_provider.reporter import Reporter
from gpuyard_provider.scout import Scout
from gpuyard_provider.watcher import Watcher
from gpuyard_provider.worker import Workshop

log = logging.getLogger(__name__)

LOCK_FILE = "daemon.lock"
_POLL_SECONDS = 0.2
_FAREWELL_SECONDS = 60


def run_daemon(provider: Provider) -> None:
    """Blocks until SIGTERM or SIGINT. Running jobs go on, and the next daemon adopts them."""
    try:
        lock = FileLock(provider.state / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise Error(f"A daemon already runs with {provider.files.config}. Stop it first.") from None
    with lock:
        _run(provider)


def _run(provider: Provider) -> None:
    config, market = provider.config, provider.reader.market
    machine, runtime = describe_machine(config.machine), provider.runtime()
    runtime.check()
    grace = format_duration(provider.reader.rules.grace)
    wake, stopping, notices = threading.Event(), threading.Event(), Notices()
    reporter = Reporter(config.stats, provider.journal, provider.account, market)
    reconciler = Reconciler(
        Workshop(provider.reader, provider.journal, runtime, machine, config.jobs, provider.state, wake.set),
        Watcher(provider.reader, provider.address),
        Scout(provider.reader, provider.address),
        Dispatcher(provider.sender, provider.calls, notices),
        reporter,
        notices,
    )
    app = create_app(market, provider.journal, provider.state)
    with serving(app, config.gateway.listen, provider.files.certificate):
        provider.publish_profile()
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _frame: signals.append(received))
        in_background(partial(reporter.run, stopping), "reporter")
        log.info("Provider %s is serving, with its gateway at %s.", provider.address, config.gateway.url)

        while not signals:
            wake.clear()
            reconciler.cycle()
            wake.wait(_POLL_SECONDS)

        log.info("Stopping. Signal again to leave without pausing the clusters.")
        if any(not run.ending for run in provider.journal.open_runs()):
            log.warning(
                "Running jobs go on. Start again within %s, or they may be lost, at a penalty.", grace
            )
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while not reconciler.cycle(stopping=True):
            if len(signals) > 1 or time.monotonic() > deadline:
                log.warning(
                    "Left before the chain confirmed the pause. An open cluster can still get a task."
                )
                break
            time.sleep(0.05)
        stopping.set()
