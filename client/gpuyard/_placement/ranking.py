"""Ranking clusters for a job, and saying why. Pure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from gpuyard._placement.advice import Advice
from gpuyard._request.request import ParsedRequest
from gpuyard_protocol.model.gpus import gpu_name
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass
from gpuyard_protocol.model.units import Currency, format_duration, format_size
from gpuyard_protocol.wire.estimates import success_chance
from gpuyard_protocol.wire.sealing import reads_version_2

MAX_PREFERRED = 8
# With no highest price given, the preferred clusters set it. One absurd offer must not be among them.
MAX_PRICE_RATIO, MAX_PRICE_RATIO_ACROSS_CLASSES = 3, 10

_UNKNOWN_RELIABILITY = 0.8
_CACHED, _FAILS_UNUSUALLY = 1.1, 0.5
_BUSY, _NOT_ON_OFFER = 0.3, 0.001


@dataclass(frozen=True)
class Candidate:
    """The score is the product of the terms. A rejected cluster has a reason instead."""

    cluster: Cluster
    status: Literal["chosen", "feasible", "rejected"]
    terms: Mapping[str, float] = field(default_factory=dict)
    reason: str | None = None
    too_expensive: bool = False  # Nothing but its price keeps it out.

    @property
    def score(self) -> float:
        return math.prod(self.terms.values()) if self.terms else 0


def rank(
    request: ParsedRequest, clusters: Sequence[Cluster], advice: Advice, currency: Currency
) -> list[Candidate]:
    """The best first. The chosen ones are of one class, and set the highest price unless the job has one."""
    listed = [cluster for cluster in clusters if cluster.mode is not ClusterMode.RETIRED]
    reasons = {cluster.index: _misfit(request, cluster, advice) for cluster in listed}
    fitting = [cluster for cluster in listed if not reasons[cluster.index]]
    fits = {cluster.index for cluster in fitting}
    for cluster, ceiling in _ceilings(request, fitting):
        if cluster.price > ceiling:
            limit = (
                "the job's highest price" if request.max_price is not None else "the default highest price"
            )
            reasons[cluster.index] = f"it asks more than {limit}, {currency.format_price(ceiling)}"
    scored = _score(request, [cluster for cluster in fitting if not reasons[cluster.index]], advice)
    scored.sort(key=lambda candidate: candidate.score, reverse=True)
    chosen = [
        candidate.cluster.index
        for candidate in scored
        if candidate.cluster.gpu_class == scored[0].cluster.gpu_class
    ]
    del chosen[MAX_PREFERRED:]
    listed.sort(key=lambda cluster: cluster.price)  # The nearest miss first.
    return [
        *(
            replace(candidate, status="chosen") if candidate.cluster.index in chosen else candidate
            for candidate in scored
        ),
        *(
            Candidate(cluster, "rejected", reason=reasons[cluster.index], too_expensive=cluster.index in fits)
            for cluster in listed
            if reasons[cluster.index]
        ),
    ]


def _misfit(request: ParsedRequest, cluster: Cluster, advice: Advice) -> str | None:
    if request.providers and cluster.provider not in request.providers:
        return "the job does not allow its provider"
    if cluster.longest_task < request.terms.time_limit:
        return f"it takes no task longer than {format_duration(cluster.longest_task)}"
    if known := advice.clusters.get(cluster.index):
        for what, wanted, has in (
            ("memory", request.spec.memory, known.memory),
            ("disk", request.spec.disk, known.disk),
        ):
            if has is not None and has < wanted:
                return f"it has {format_size(has)} of {what}"
    return inability(request, cluster, advice)


def inability(request: ParsedRequest, cluster: Cluster, advice: Advice) -> str | None:
    """Why the job must never go to this cluster's provider, whatever it asks."""
    if cluster.provider not in advice.profiles:
        return None
    if (profile := advice.profiles[cluster.provider]) is None:
        if request.is_sealed:
            return "its provider has no key to seal to"
        # Where nobody has a profile, the client of a public job must know who is there.
        ignores = request.spec.uploads or (request.spec.changes_what_runs and advice.has_profiles)
        return "its provider runs images only" if ignores else None
    if request.spec_version > 1 and not reads_version_2(profile.encryption_key):
        return "its provider's daemon is too old to read the job"
    if not request.needs_gateway:
        return None
    if not profile.gateway_url:
        which = " whose keys do not expire" if request.has_bucket else ""
        return f"its provider takes only jobs with a bucket{which}"
    # With its clusters paused, its daemon may just be off.
    is_unreachable = cluster.provider in advice.unreachable and _is_on_offer(cluster, advice)
    return "its provider's gateway does not answer from here" if is_unreachable else None


def _ceilings(request: ParsedRequest, clusters: Sequence[Cluster]) -> list[tuple[Cluster, int]]:
    """From what is on chain alone, so that no advice can raise what a job may cost."""
    if request.max_price is not None:
        return [(cluster, request.max_price) for cluster in clusters]
    lowest: dict[GpuClass, tuple[bool, int]] = {}
    for cluster in clusters:
        offer = (cluster.mode is not ClusterMode.OPEN, cluster.price)
        lowest[cluster.gpu_class] = min(offer, lowest.get(cluster.gpu_class, offer))
    overall = (
        MAX_PRICE_RATIO_ACROSS_CLASSES
        * min((offer for offer in lowest.values() if offer[1]), default=(True, 0))[1]
    )
    return [(cluster, min(MAX_PRICE_RATIO * lowest[cluster.gpu_class][1], overall)) for cluster in clusters]


def _is_on_offer(cluster: Cluster, advice: Advice) -> bool:
    known = advice.clusters.get(cluster.index)
    if known and known.alive is False:
        return False
    profile = advice.profiles.get(cluster.provider)
    claims = known.claims if known and known.alive else bool(profile and not profile.gateway_url)
    return cluster.mode is ClusterMode.OPEN or claims


def _score(request: ParsedRequest, clusters: Sequence[Cluster], advice: Advice) -> list[Candidate]:
    on_offer = [cluster for cluster in clusters if _is_on_offer(cluster, advice)]
    prices = [cluster.price for cluster in on_offer or clusters]
    lowest: float = min(filter(None, prices), default=0)
    if 0 in prices:  # Free is better, but not without bound.
        lowest /= 4

    @cache
    def of_gpu(gpu_id: int) -> tuple[dict[str, float], float]:
        return _gpu_terms(request, gpu_name(gpu_id), advice)

    candidates = []
    for cluster in clusters:
        terms, if_busy = of_gpu(cluster.gpu_class.gpu_id)
        # A failed run costs its time as well as its price, so success weighs more than price.
        price = min(math.sqrt(lowest / cluster.price) or 0.5, 1) if cluster.price else 1
        free = _NOT_ON_OFFER if not _is_on_offer(cluster, advice) else 1 if cluster.task is None else if_busy
        own = {"price": price, "free": free} | terms | _provider_terms(request, cluster, advice)
        candidates.append(Candidate(cluster, "feasible", own))
    return candidates


def _gpu_terms(request: ParsedRequest, gpu: str, advice: Advice) -> tuple[dict[str, float], float]:
    """Its terms, and how much less a busy cluster of it is worth."""
    if advice.stats is None:
        return {}, _BUSY
    terms = {
        "success": success_chance(advice.stats, gpu, request.framework, request.task_type),
        "weight": 1.0,
    }
    if (row := advice.stats.gpu_stats.get(gpu)) is None:
        return terms, _BUSY
    # The weight knows nothing of the framework, so it only tips the balance.
    terms["weight"] = max(row.selection_weight, 0.05) ** 0.05
    return terms, _BUSY / (1 + row.waiting / max(row.max_concurrent_tasks, 1))


def _provider_terms(request: ParsedRequest, cluster: Cluster, advice: Advice) -> dict[str, float]:
    if advice.stats is None:
        return {}
    if (record := advice.providers.get(cluster.provider)) is None:
        return {"reliability": _UNKNOWN_RELIABILITY, "cached": 1}
    return {
        "reliability": record.reliability * (_FAILS_UNUSUALLY if record.fails_unusually else 1),
        "cached": _CACHED if request.cache_name in record.cached_images else 1,
    }
