"""The steps from a config to listed clusters, with the owner at the terminal."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuyard_cli.support.terminal import confirm, tell
from gpuyard_protocol.errors import InsufficientFundsError
from gpuyard_protocol.model.types import Cluster
from gpuyard_protocol.model.units import Currency, parse_duration
from gpuyard_provider.admin import register
from gpuyard_provider.admin.doctor import require_fitness
from gpuyard_provider.admin.session import open_provider


@dataclass(frozen=True)
class Listing:
    address: str
    currency: Currency
    clusters: list[Cluster]


def list_clusters(
    config: Path | None,
    price: str | None,
    *,
    yes: bool,
    gpu: str | None = None,
    count: int | None = None,
    longest_task: str = "7d",
    take_over: bool = False,
) -> Listing:
    """The price is per cluster if `gpu` names their shape, and per GPU if not."""
    with open_provider(config) as provider:
        currency = provider.reader.currency
        per_second = currency.parse_price("0" if price is None else price)
        longest = parse_duration(longest_task)
        require_fitness(provider)
        shapes = register.unlisted_clusters(provider, gpu, count)
        points = []
        if shapes and price is None:
            points.append("With no --price, anyone can use these GPUs for nothing.")
        elif gpu and (size := max(shape.size for shape in shapes)) > 1:
            tell(f"The price is for a whole cluster of {size} GPUs.")
        if stake := register.stake_to_lock(provider, len(shapes)):
            penalty = currency.format(provider.reader.rules.penalty)
            points.append(f"This locks {currency.format(stake)} as stake. A lost task burns {penalty} of it.")
        if points:
            confirm(" ".join(points), yes)
        _wait_for_funds(partial(register.require_funds, provider, len(shapes), stake))
        offers = [(shape, per_second * (1 if gpu else shape.size)) for shape in shapes]
        clusters = register.register(provider, offers, longest, take_over=take_over)
        return Listing(provider.address, currency, clusters)


def _wait_for_funds(require_funds: Callable[[], None]) -> None:
    told = False
    while True:
        try:
            return require_funds()
        except InsufficientFundsError as error:
            if not sys.stdin.isatty():
                raise InsufficientFundsError(f"{error} Then run this again.") from None
            if not told:
                tell(f"{error}\nWaiting for it. Ctrl-C loses nothing: run this command again later.")
            told = True
            time.sleep(3)
