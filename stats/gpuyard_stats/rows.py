"""From a range of the market's events to the rows that record them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Table

from gpuyard_protocol.chain.fingerprints import fingerprint
from gpuyard_protocol.errors import ChainError
from gpuyard_protocol.model import events
from gpuyard_protocol.model.gpus import gpu_name
from gpuyard_stats import schema
from gpuyard_stats.names import image_name, spec_names

Row = dict[str, Any]

KINDS: tuple[type[events.Event], ...] = (
    events.RegisterCluster,
    events.ClusterModeSet,
    events.TaskSubmitted,
    events.TaskAssigned,
    events.StartRun,
    events.TaskEnded,
    events.TaskRetried,
)


class MissingEventsError(ChainError):
    def __init__(self, task: int) -> None:
        super().__init__(f"The node left out events of task {task}. It may lag, or keep no old logs.")


@dataclass(frozen=True)
class Submission:
    client: str
    gpu: str
    spec: bytes


def earlier_tasks(logs: Sequence[events.Log]) -> set[int]:
    """The tasks that these events speak of, and that were submitted before them."""
    named = {log.event.task for log in logs if isinstance(log.event, events.StartRun | events.TaskEnded)}
    named |= {log.event.job for log in logs if isinstance(log.event, events.TaskRetried)}
    new = events.TaskSubmitted | events.TaskRetried
    return named - {log.event.task for log in logs if isinstance(log.event, new)}


def to_rows(logs: Sequence[events.Log], earlier: Mapping[int, Submission]) -> dict[Table, list[Row]]:
    """`logs` covers whole blocks, and `earlier` has what is on record of its `earlier_tasks`."""
    if missing := earlier_tasks(logs) - earlier.keys():
        raise MissingEventsError(min(missing))
    rows: dict[Table, list[Row]] = {table: [] for table in schema.EVENT_TABLES}
    submissions = dict(earlier)
    assigned: dict[int, events.TaskAssigned] = {}
    modes: dict[tuple[int, int], Row] = {}
    for log in logs:
        at = {"block": log.block_number}
        match event := log.event:
            case events.RegisterCluster():
                rows[schema.clusters].append(at | _cluster(event))
            case events.ClusterModeSet():
                modes[event.cluster, log.block_number] = at | _mode(event)
            case events.TaskSubmitted():
                submissions[event.task] = Submission(
                    event.client, gpu_name(event.gpu_class.gpu_id), event.spec
                )
                rows[schema.tasks].append(at | _task(event, submissions[event.task]))
            case events.TaskRetried():
                submissions[event.task] = submissions[event.job]
                rows[schema.tasks].append(at | _task(event, submissions[event.job]))
            case events.TaskAssigned():
                assigned[event.task] = event
            case events.StartRun():
                if event.task not in assigned:  # One transaction emits both.
                    raise MissingEventsError(event.task)
                row = _assignment(submissions[event.task], assigned[event.task], event)
                rows[schema.assignments].append(at | row)
            case events.TaskEnded():
                rows[schema.endings].append(at | _ending(event))
    return rows | {schema.cluster_modes: list(modes.values())}


def _cluster(event: events.RegisterCluster) -> Row:
    return {"cluster": event.cluster, "provider": event.provider, "gpu": gpu_name(event.gpu_class.gpu_id)}


def _mode(event: events.ClusterModeSet) -> Row:
    return {"cluster": event.cluster, "mode": event.mode.label}


def _task(event: events.TaskSubmitted | events.TaskRetried, submission: Submission) -> Row:
    framework, task_type = spec_names(submission.spec)
    return {
        "task": event.task,
        "time": event.time,
        "client": submission.client,
        "gpu": submission.gpu,
        "task_type": task_type,
        "framework": framework,
        "spec": submission.spec,
    }


def _assignment(submission: Submission, assigned: events.TaskAssigned, start: events.StartRun) -> Row:
    return {
        "task": start.task,
        "time": assigned.time,
        "cluster": assigned.cluster,
        "provider": start.provider,
        "fingerprint": fingerprint(
            submission.client, assigned.cluster, start.data_image, start.train_image, submission.spec
        ),
        "image_name": image_name(start.train_image),
    }


def _ending(event: events.TaskEnded) -> Row:
    return {
        "task": event.task,
        "time": event.time,
        "reason": event.ending.reason.label,
        "cause": event.ending.cause,
        "exit_code": event.ending.exit_code,
    }
