"""A provider's record: what was its own doing, and whether its jobs fail more than others' do."""

import math
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, func, select

from gpuyard_protocol.wire.stats import ProviderRecord
from gpuyard_stats.figures import FRESH_SECONDS
from gpuyard_stats.schema import by_client, by_framework, pings

# One client's tasks count for this many at most, so one address can neither buy a record nor ruin one.
MAX_PER_CLIENT = 10
# A newcomer starts as if it had kept 80% of this many tasks.
_PRIOR_TASKS, _PRIOR_KEPT = 20, 0.8
_ENOUGH_JOBS = 10


def reliability(clients: Iterable[tuple[int, int]]) -> float:
    """From each client's tasks, and how many of those the provider saw through."""
    tasks, kept = float(_PRIOR_TASKS), _PRIOR_TASKS * _PRIOR_KEPT
    for theirs, seen_through in clients:
        weight = min(MAX_PER_CLIENT / theirs, 1)
        tasks, kept = tasks + weight * theirs, kept + weight * seen_through
    return min(kept / tasks, 1)


def fails_unusually(frameworks: Iterable[tuple[int, int, int, int]], forgiven: int = 0) -> bool:
    """From each framework's jobs and failures, the provider's own and then everyone's.

    `forgiven` are the failures of the client who had most, so that one address cannot cause this.
    """
    failed, expected, variance = float(-forgiven), 0.0, 0.0
    for jobs, failures, all_jobs, all_failures in frameworks:
        if (others := all_jobs - jobs) >= _ENOUGH_JOBS:
            rate = (all_failures - failures + 1) / (others + 2)
            failed, expected = failed + failures, expected + jobs * rate
            variance += jobs * rate * (1 - rate) * (1 + jobs / others)
    return failed > 1.25 * expected and failed - expected > 3 * math.sqrt(variance) + 2


def read_records(connection: Connection, providers: Collection[str], now: float) -> dict[str, ProviderRecord]:
    clients: dict[str, list[tuple[int, int]]] = {provider: [] for provider in providers}
    worst = dict.fromkeys(providers, 0)
    for provider, _, tasks, kept, failed in connection.execute(
        select(by_client).where(by_client.c.provider.in_(providers))
    ):
        clients[provider].append((tasks, kept))
        worst[provider] = max(worst[provider], failed)
    sums = (func.sum(by_framework.c.jobs).label("jobs"), func.sum(by_framework.c.failed).label("failed"))
    everyone = select(by_framework.c.framework, *sums).group_by(by_framework.c.framework).subquery()
    beside = select(
        by_framework.c.provider,
        by_framework.c.jobs,
        by_framework.c.failed,
        everyone.c.jobs,
        everyone.c.failed,
    )
    beside = beside.join(everyone, everyone.c.framework == by_framework.c.framework)
    frameworks: dict[str, list[tuple[int, int, int, int]]] = {provider: [] for provider in providers}
    for provider, jobs, failed, all_jobs, all_failed in connection.execute(
        beside.where(by_framework.c.provider.in_(providers))
    ):
        frameworks[provider].append((jobs, failed, int(all_jobs), int(all_failed)))
    fresh = select(pings).where(pings.c.provider.in_(providers), pings.c.time > now - FRESH_SECONDS)
    images = {row.provider: row.images for row in connection.execute(fresh)}
    return {
        provider: ProviderRecord(
            address=provider,
            tasks=sum(tasks for tasks, _ in clients[provider]),
            clients=len(clients[provider]),
            reliability=reliability(clients[provider]),
            fails_unusually=fails_unusually(frameworks[provider], worst[provider]),
            cached_images=images.get(provider, []),
        )
        for provider in providers
    }
