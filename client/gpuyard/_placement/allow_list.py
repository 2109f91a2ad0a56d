"""Which providers a job allows. A sealed job can be read by those, and taken by no other. Pure."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from gpuyard._placement.advice import Advice
from gpuyard._placement.ranking import Candidate, inability
from gpuyard._request.model import MAX_PROVIDERS
from gpuyard._request.request import ParsedRequest
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import format_gpu
from gpuyard_protocol.model.types import Cluster, ClusterMode, Order
from gpuyard_protocol.wire.sealing import reads_version_2

# Each can read the job whether or not it runs it, and costs some 26,000 gas.
_WITH_CREDENTIALS, _FEWEST = 3, 4


class NoProviderError(InputError):
    """No provider could take the job now. One may come, or answer again."""


def allowed_providers(
    request: ParsedRequest, order: Order, ranking: Sequence[Candidate], advice: Advice, random: Random
) -> tuple[str, ...]:
    """Empty if anyone may take the job. `order` is what the whole ranking gives."""
    ranking = [candidate for candidate in ranking if candidate.cluster.gpu_class == order.gpu_class]
    unable = {
        candidate.cluster: why
        for candidate in ranking
        if (why := inability(request, candidate.cluster, advice))
    }
    if request.providers:
        return _able_among_named(request, order, unable, advice)
    # The contract would match those as any other.
    in_the_way = [
        cluster
        for cluster in unable
        if cluster.mode is ClusterMode.OPEN and cluster.price <= order.terms.max_price
    ]
    able = [candidate for candidate in ranking if candidate.cluster not in unable]
    if not able and (request.is_sealed or any(cluster.mode is ClusterMode.OPEN for cluster in unable)):
        raise _nobody(request, order, unable)
    if not (request.is_sealed or in_the_way):
        return ()
    fitting = [candidate for candidate in able if candidate.status != "rejected"]
    if request.needs_gateway:
        fitting = [
            candidate for candidate in fitting if candidate.cluster.provider not in advice.unreachable
        ] or fitting
    if request.sources.are_sealed:
        return providers_of(fitting or able)[: max(_WITH_CREDENTIALS, request.replicas)]
    if request.replicas > 1 or not fitting:
        return providers_of(fitting or able)[:MAX_PROVIDERS]
    affordable = [
        candidate for candidate in fitting if candidate.cluster.price <= order.terms.max_price
    ] or fitting
    if order.preferred_clusters:
        return providers_of(affordable)[: max(_FEWEST, request.terms.retries + 1)]
    return _sample(affordable, random)


def split_providers(ranking: Sequence[Candidate], replicas: int) -> list[tuple[str, ...]]:
    """No provider is in two groups, so not even a retry can put two replicas on one."""
    fitting = [candidate for candidate in ranking if candidate.status != "rejected"]
    best_class = [
        candidate for candidate in fitting if candidate.cluster.gpu_class == fitting[0].cluster.gpu_class
    ]
    providers = providers_of(best_class)[:MAX_PROVIDERS]
    if len(providers) < replicas:
        raise InputError(
            f"{replicas} replicas need as many providers, and only {len(providers)} can run this job."
        )
    return [providers[number::replicas] for number in range(replicas)]


def providers_of(ranking: Sequence[Candidate]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(candidate.cluster.provider for candidate in ranking))


def _sample(fitting: Sequence[Candidate], random: Random) -> tuple[str, ...]:
    """The best, and others by their weight. If all jobs that wait had the same few, the rest would idle."""
    best, *others = providers_of(fitting)
    weights = Counter[str]()
    for candidate in fitting:
        weights[candidate.cluster.provider] += max(round(candidate.score * 10**9), 1)
    others.sort(key=lambda provider: random.expovariate(weights[provider]))
    return (best, *others)[:MAX_PROVIDERS]


def _able_among_named(
    request: ParsedRequest, order: Order, unable: dict[Cluster, str], advice: Advice
) -> tuple[str, ...]:
    """One that lists no such cluster now may do so later."""
    reasons = {cluster.provider: why for cluster, why in unable.items()}
    for provider in request.providers if request.is_sealed else ():
        if not ((profile := advice.profiles[provider]) and reads_version_2(profile.encryption_key)):
            reasons[provider] = "its provider's daemon is too old, or has published no key to seal to"
    if able := tuple(provider for provider in request.providers if provider not in reasons):
        return able
    first = request.providers[0]
    raise NoProviderError(
        f"None of the named providers can run this job on {format_gpu(order.gpu_class)}. "
        f"The offer of {first} is out, as {reasons[first]}."
    )


def _nobody(request: ParsedRequest, order: Order, unable: dict[Cluster, str]) -> NoProviderError:
    gpu = format_gpu(order.gpu_class)
    if unable:
        cluster, why = next(iter(unable.items()))
        return NoProviderError(
            f"No cluster of {gpu} can take this job. Cluster {cluster.index} is out, as {why}."
        )
    remedy = (
        "" if request.sources.are_sealed else " A `public` job can wait for a provider that is not there yet."
    )
    return NoProviderError(
        f"Nobody lists {gpu}, so there is no provider to seal this job to.\n"
        f"`gpuyard offers` shows what there is.{remedy}"
    )
