"""`/metrics`, for Prometheus."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuyard_protocol.model.types import Reason
from gpuyard_provider.config import parse_listen
from gpuyard_provider.daemon.status_writer import Board
from gpuyard_provider.model.run import Phase

log = logging.getLogger(__name__)


class _Figures(Collector):
    def __init__(self, board: Board) -> None:
        self._board = board

    def collect(self) -> Iterator[Metric]:
        board, seen = self._board, self._board.reconciler.seen
        states = Counter("busy" if one.task is not None else one.mode.label for one in seen.holdings.clusters)
        phases = Counter(run.phase for run in seen.runs if not run.ending)
        checks = {finding.check: finding.ok for finding in board.caretaker.health.findings}
        ended = {
            reason.label: board.crew.ended[reason.label]
            for reason in Reason
            if reason <= Reason.PROVIDER_FAILED
        }
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        by_state = {state: states[state] for state in ("open", "paused", "busy")}
        yield _by("state", by_state, gauge, "clusters", "Listed clusters.")
        yield _by("phase", {phase.value: phases[phase] for phase in Phase}, gauge, "runs", "Tasks in hand.")
        yield _by("check", checks, gauge, "check_ok", "Whether each self-check passes.")
        yield _by("reason", ended, counter, "runs_ended", "Tasks that this daemon has run to an end.")
        yield gauge(
            "gpuyard_owner_busy", "Whether the owner needs the machine.", bool(board.caretaker.busyness.why)
        )
        yield gauge("gpuyard_node_ok", "Whether a node answers and is up to date.", not seen.blind)
        yield gauge("gpuyard_block", "The newest block that the daemon has read.", seen.holdings.block)
        yield gauge("gpuyard_cycle_timestamp_seconds", "When the last cycle began.", seen.wall_time)
        yield counter("gpuyard_reorgs", "Reorgs seen.", board.watcher.reorgs)
        yield counter("gpuyard_rpc_requests", "Requests to nodes.", board.provider.reader.node.rpc.requests)
        yield counter("gpuyard_transactions", "Transactions sent.", board.reconciler.dispatcher.sent)
        yield counter("gpuyard_fees_wei", "What they cost.", board.reconciler.dispatcher.fees)


def _by(
    label: str,
    values: Mapping[str, float],
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    about: str,
) -> Metric:
    family = kind(f"gpuyard_{name}", about, labels=[label])
    for word, value in values.items():
        family.add_metric([word], value)
    return family


@contextmanager
def serving_metrics(listen: str | None, board: Board) -> Iterator[None]:
    """A port that is taken is no reason to leave jobs unattended."""
    server = None
    if listen:
        registry = CollectorRegistry()
        registry.register(_Figures(board))
        ProcessCollector(registry=registry)
        host, port = parse_listen(listen)
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            log.warning("The metrics cannot be served on %s: %s. Change `metrics`.", listen, error.strerror)
    try:
        yield
    finally:
        if server:
            server.shutdown()
