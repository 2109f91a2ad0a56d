"""The steps from a config to listed clusters, with the owner at the terminal."""

import sys
import time

from gpuyard_cli.support.terminal import confirm, tell
from gpuyard_protocol.errors import InsufficientFundsError
from gpuyard_protocol.model.types import Cluster
from gpuyard_protocol.model.units import parse_duration
from gpuyard_provider.admin import register as registering
from gpuyard_provider.admin.doctor import require_fitness
from gpuyard_provider.context import Provider


def list_clusters(
    provider: Provider,
    price: str | None,
    *,
    yes: bool,
    gpu: str | None = None,
    count: int | None = None,
    longest_task: str = "7d",
    take_over: bool = False,
) -> list[Cluster]:
    """The price is per cluster if `gpu` names their shape, and per GPU if not."""
    currency = provider.reader.currency
    per_second, longest = currency.parse_price("0" if price is None else price), parse_duration(longest_task)
    require_fitness(provider)
    offers = [
        (shape, per_second * (1 if gpu else shape.size))
        for shape in registering.unlisted_clusters(provider, gpu, count)
    ]
    points = []
    if offers and price is None:
        points.append("With no --price, anyone can use these GPUs for nothing.")
    elif gpu and (shape := max((shape for shape, _ in offers), key=lambda one: one.size)).size > 1:
        tell(f"The price is for a whole cluster of {shape.size} GPUs.")
    if stake := registering.stake_to_lock(provider, len(offers)):
        penalty = currency.format(provider.reader.rules.penalty)
        points.append(f"This locks {currency.format(stake)} as stake. A lost task burns {penalty} of it.")
    if points:
        confirm(" ".join(points), yes)
    _wait_for_funds(provider, len(offers), stake)
    return registering.register(provider, offers, longest, take_over=take_over)


def _wait_for_funds(provider: Provider, clusters: int, stake: int) -> None:
    told = False
    while True:
        try:
            return registering.require_funds(provider, clusters, stake)
        except InsufficientFundsError as error:
            if not sys.stdin.isatty():
                raise InsufficientFundsError(f"{error} Then run this again.") from None
            if not told:
                tell(f"{error}\nWaiting for it. Ctrl-C loses nothing: run this command again later.")
            told = True
            time.sleep(3)
