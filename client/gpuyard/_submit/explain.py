"""Why a job waits, and what would get it matched."""

from dataclasses import dataclass, replace

from gpuyard._placement.orders import obstacle
from gpuyard._placement.ranking import Verdict, rank
from gpuyard._request.gpu_choice import GpuChoice
from gpuyard._request.request import Need
from gpuyard._session import Session
from gpuyard._submit.quote import profiles_for
from gpuyard_protocol.model.gpus import format_gpu, gpu_name
from gpuyard_protocol.model.types import ClusterMode, Reason


@dataclass(frozen=True)
class Explanation:
    summary: str
    ranking: list[Verdict]


def explain(session: Session, job: int) -> Explanation:
    """Ranks the clusters of the job's class as they are now."""
    reader, currency = session.reader, session.reader.currency
    *earlier, task = reader.attempts(job)
    submission = reader.submission(task)
    shape = submission.gpu_class
    need = Need(
        data_image=task.data_image,
        train_image=task.train_image,
        gpu=GpuChoice((shape,)),
        providers=submission.allowed_providers,
        max_price=task.terms.max_price,
        terms=task.terms,
        spec=session.public_spec(task),
        public=True,
    )
    clusters = reader.class_clusters(shape)
    declined = {one.provider for one in earlier if one.reason is Reason.DECLINED}
    others = [cluster for cluster in clusters if cluster.provider not in declined]
    advice = replace(session.advice([gpu_name(shape.gpu_id)]), profiles=profiles_for(session, [need], others))
    ranking = rank(need, others, advice, currency)
    if not task.waiting:
        summary = f"It is not waiting: it {'has ended' if task.ended else f'runs on cluster {task.cluster}'}."
    elif declined and not any(not need.providers or one.provider in need.providers for one in others):
        summary = (
            f"Each provider that could run it has declined it, and `gpuyard logs {task.job}` says why. "
            "Once that is mended, cancel it and submit it again."
        )
    elif why := obstacle(need, ranking, currency):
        summary = f"{why} Cancel it and submit it again with terms that fit, or wait for a new offer."
    else:
        ahead = sum(index < task.index for index in reader.waiting_tasks(shape, reader.node.block().number))
        summary = _prospects(ranking, ahead)
    refusals = [
        Verdict(one, "rejected", reason="its provider declined this job")
        for one in clusters
        if one.provider in declined
    ]
    return Explanation(f"Job {task.job} asks for {format_gpu(shape)}. {summary}", ranking + refusals)


def _prospects(ranking: list[Verdict], ahead: int) -> str:
    fitting = [one.cluster for one in ranking if one.verdict != "rejected"]
    place = f"{ahead} older {'task waits' if ahead == 1 else 'tasks wait'} for the same GPUs."
    if any(cluster.available for cluster in fitting):
        return f"A cluster that fits is free, and its provider has yet to claim the job. {place}"
    if all(cluster.mode is ClusterMode.PAUSED and cluster.task is None for cluster in fitting):
        return f"Each cluster that fits is paused. It runs when a provider opens one or claims it. {place}"
    return f"No cluster that fits is free. It runs when its turn comes. {place}"
