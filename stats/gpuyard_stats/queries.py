"""What counts as a run, and the figures that follow from the tables."""

from sqlalchemy import Connection, case, exists, func, select

from gpuyard_protocol.model.types import ClusterMode, Reason
from gpuyard_stats.document import Figures, Tally
from gpuyard_stats.schema import assignments, checkpoints, cluster_modes, clusters, endings, reports, tasks

# These say nothing of whether the work can succeed on the hardware.
_NOT_RUNS = (Reason.CANCELLED, Reason.DECLINED, Reason.HANDED_BACK)

_REPORT_OF_ASSIGNMENT = (
    (reports.c.task == assignments.c.task)
    & (reports.c.fingerprint == assignments.c.fingerprint)
    & (reports.c.provider == assignments.c.provider)
)

runs = (
    select(
        tasks.c.task_type,
        tasks.c.gpu,
        func.coalesce(tasks.c.framework, reports.c.framework, assignments.c.image_name).label("framework"),
        case((endings.c.reason == Reason.FINISHED.label, 1), else_=0).label("success"),
    )
    .select_from(tasks)
    .join(assignments, assignments.c.task == tasks.c.task)
    .join(endings, endings.c.task == tasks.c.task)
    .outerjoin(reports, _REPORT_OF_ASSIGNMENT)
    .where(endings.c.reason.not_in([reason.label for reason in _NOT_RUNS]))
    .subquery("runs")
)


def read_figures(connection: Connection) -> Figures:
    key = (runs.c.task_type, runs.c.gpu, runs.c.framework)
    tallies = select(*key, func.count(), func.sum(runs.c.success)).group_by(*key)
    retired = exists().where(
        cluster_modes.c.cluster == clusters.c.cluster, cluster_modes.c.mode == ClusterMode.RETIRED.label
    )
    return Figures(
        block=connection.scalar(select(func.max(checkpoints.c.block))),
        gpus=tuple(connection.scalars(select(clusters.c.gpu).where(~retired).distinct())),
        tallies=tuple(Tally(*row) for row in connection.execute(tallies)),
    )
