"""From requests to orders: all that can be checked and decided before anything is sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from gpuyard._placement.allow_list import allowed_providers, providers_of, split_providers
from gpuyard._placement.orders import dearer_but_idle, obstacle, order_for
from gpuyard._placement.ranking import Verdict, rank
from gpuyard._request.fields import about
from gpuyard._request.gpu_choice import GpuChoice
from gpuyard._request.request import MAX_PROVIDERS, JobRequest, Need, check_request, check_size
from gpuyard._session import Session
from gpuyard._submit.inputs import Supplies
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import gpu_name, parse_gpu
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass, Order, Profile

_KEPT_VERDICTS = 100
_MAX_PROBED = 256  # At once.


@dataclass(frozen=True)
class Prepared:
    """One order for each replica. Their specs are not sealed yet.

    `proposed` are providers that we chose to read its credentials, and `keys` those of all its readers.
    """

    need: Need
    orders: tuple[Order, ...]
    ranking: Sequence[Verdict]
    obstacle: str | None
    proposed: tuple[str, ...]
    keys: Mapping[str, str]

    @property
    def escrow(self) -> int:
        return sum(order.terms.escrow for order in self.orders)


def needs_of(session: Session, requests: Iterable[JobRequest], supplies: Supplies) -> list[Need]:
    rules, currency = session.reader.rules, session.reader.currency
    needs = [check_request(request, rules, currency) for request in requests]
    needs = [supplies.supplied(need) for need in needs]
    for need in needs:
        check_size(need)
    return needs


def prepare(session: Session, needs: Sequence[Need], supplies: Supplies) -> list[Prepared]:
    market = _Placer(session, needs, supplies)
    return [market.place(need) for need in needs]


class _Placer:
    """Each order has its cluster, or its place in the queue, before the next one is matched."""

    def __init__(self, session: Session, needs: Sequence[Need], supplies: Supplies) -> None:
        self._currency = session.reader.currency
        self._supplies, self._s3 = supplies, session.s3
        self._prober, self._probed = session.prober, set[str]()
        self._listed = listed = _listed_for(session, needs)
        self._presets = _presets(session) if not all(need.train_image for need in needs) else {}
        advice = session.advice({gpu_name(gpu_class.gpu_id) for gpu_class, found in listed.items() if found})
        clusters = [cluster for found in listed.values() for cluster in found]
        self._advice = replace(advice, profiles=profiles_for(session, needs, clusters))

    def place(self, need: Need) -> Prepared:
        is_temporary = bool(need.sources.bucket) and self._s3.keys_are_temporary
        need = replace(need, gpu=self._classes(need), has_temporary_keys=is_temporary)
        with about("providers" if need.providers else "gpu"):
            ranking, allowed = self._choose(need)
        order = order_for(need, ranking)
        if not need.train_image:
            image = self._supplies.pinned(self._presets[order.gpu_class.gpu_id, need.framework], need.sources)
            need = replace(need, train_image=image)
        proposed = allowed if need.sources.are_sealed and not need.providers else ()
        kept = [
            one
            for one in ranking
            if one.verdict == "rejected" or not allowed or one.cluster.provider in allowed
        ]
        with about("replicas"):
            groups = split_providers(kept, need.replicas) if need.replicas > 1 else [allowed]
        orders = []
        for providers in groups:
            one = replace(need, providers=providers, gpu=GpuChoice((order.gpu_class,)))
            own = kept if need.replicas == 1 else self._rank(one)
            orders.append(order_for(one, own))
            self._take(orders[-1], own)
        why = obstacle(need, ranking, self._currency) or dearer_but_idle(need, ranking, self._currency)
        keys = {one: profile.encryption_key for one in allowed if (profile := self._advice.profiles[one])}
        return Prepared(need, tuple(orders), ranking[:_KEPT_VERDICTS], why, proposed, keys)

    def _choose(self, need: Need) -> tuple[list[Verdict], tuple[str, ...]]:
        """The ranking and the allowed providers, once it is known which of the likely ones answer."""
        while True:
            ranking = self._rank(need)
            allowed = allowed_providers(need, order_for(need, ranking), ranking, self._advice, Random())
            fitting = providers_of([one for one in ranking if one.verdict != "rejected"])
            if not need.needs_gateway or not self._finds_unreachable(allowed or fitting[:MAX_PROVIDERS]):
                return ranking, allowed
            self._finds_unreachable([one for one in fitting if one not in self._probed][:_MAX_PROBED])

    def _finds_unreachable(self, providers: Iterable[str]) -> bool:
        profiles = {one: self._advice.profiles[one] for one in providers if one not in self._probed}
        self._probed.update(profiles)
        gateways = {one: profile for one, profile in profiles.items() if profile and profile.gateway_url}
        if found := self._prober.unreachable(gateways):
            self._advice = replace(self._advice, unreachable=self._advice.unreachable | found)
        return bool(found)

    def _classes(self, need: Need) -> GpuChoice:
        classes = need.gpu.among(self._listed)
        if not need.train_image:
            classes = [one for one in classes if (one.gpu_id, need.framework) in self._presets]
            if not classes:
                raise InputError(
                    f"The stats service has no preset for {need.framework} on such a GPU. Name an image."
                )
        return GpuChoice(tuple(classes))

    def _rank(self, need: Need) -> list[Verdict]:
        clusters = [cluster for gpu_class in need.gpu.named for cluster in self._listed[gpu_class]]
        return rank(need, clusters, self._advice, self._currency)

    def _take(self, order: Order, ranking: Sequence[Verdict]) -> None:
        idle = [one.cluster.index for one in ranking if one.verdict == "chosen" and one.cluster.task is None]
        if not idle:
            self._advice = self._advice.with_one_more_waiting(gpu_name(order.gpu_class.gpu_id))
            return
        taken = (order.preferred_clusters or idle)[0]
        self._listed[order.gpu_class] = [
            replace(one, task=0) if one.index == taken else one for one in self._listed[order.gpu_class]
        ]


def profiles_for(
    session: Session, needs: Sequence[Need], clusters: Iterable[Cluster]
) -> dict[str, Profile | None]:
    named = {provider for need in needs for provider in need.providers}
    return session.reader.profiles(named | {one.provider for one in clusters})


def _listed_for(session: Session, needs: Sequence[Need]) -> dict[GpuClass, list[Cluster]]:
    named = {gpu_class for need in needs for gpu_class in need.gpu.named}
    if not any(need.gpu.floors for need in needs):
        return {gpu_class: session.reader.class_clusters(gpu_class) for gpu_class in named}
    listed: dict[GpuClass, list[Cluster]] = {gpu_class: [] for gpu_class in named}
    for cluster in session.reader.all_clusters():
        if cluster.mode is not ClusterMode.RETIRED:
            listed.setdefault(cluster.gpu_class, []).append(cluster)
    return {gpu_class: listed[gpu_class] for need in needs for gpu_class in need.gpu.among(listed)}


def _presets(session: Session) -> dict[tuple[int, str | None], str]:
    if session.stats is None:
        raise InputError(
            "A job with no image needs a stats service's preset. Name an image, or set GPUYARD_STATS."
        )
    return {(parse_gpu(one.gpu)[0].gpu_id, one.framework): one.image for one in session.stats.presets()}
