"""The daemon's decisions: a pure function from what the chain, the journal and the engine hold to actions.

Nothing here knows how things came to differ, so a missed event, a reorg and a restart are all one case.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from gpuyard_protocol.model.gpus import gpu_name
from gpuyard_protocol.model.types import Cluster, ClusterMode, Ending, Reason, Rules, Status, Task, Update
from gpuyard_provider.machine import Device
from gpuyard_provider.runs import Phase, Run, run_key
from gpuyard_provider.scout import Leads

# A run that prepares for less than this skips status 1, and saves a transaction.
QUICK_PREPARATION = 3
# An extension that was mined in the last second must have time to reach us.
LIMIT_SLACK = 3


@dataclass(frozen=True)
class Holdings:
    """What the chain says at one block: our listed clusters, oldest first, and the task that each holds."""

    clusters: tuple[Cluster, ...] = ()
    tasks: Mapping[int, Task] = field(default_factory=dict)
    balance: int = 0


@dataclass(frozen=True)
class Observation:
    holdings: Holdings
    runs: tuple[Run, ...]
    devices: tuple[Device, ...]
    chain_time: int
    wall_time: float
    rules: Rules = field(default_factory=Rules)
    leads: Leads = field(default_factory=Leads)
    working: frozenset[str] = frozenset()  # Runs that a thread is working on, or removing.
    in_engine: frozenset[str] = frozenset()
    cordons: Mapping[int, bool] = field(default_factory=dict)  # True where the task in hand must go too.
    trouble: str | None = None  # Why the machine can take no new task.
    blind: bool = False  # The node is down, so the holdings may be old.
    stopping: bool = False


@dataclass(frozen=True)
class Begin:
    run: Run


@dataclass(frozen=True)
class Resume:
    key: str


@dataclass(frozen=True)
class Stop:
    key: str
    verdict: Ending


@dataclass(frozen=True)
class Remove:
    """Removes the run's containers and volumes."""

    key: str


@dataclass(frozen=True)
class Close:
    run: Run


@dataclass(frozen=True)
class SetMode:
    cluster: int
    mode: ClusterMode
    why: str = ""


@dataclass(frozen=True)
class StayPaused:
    """Only for the owner to read."""

    cluster: int
    why: str


@dataclass(frozen=True)
class Claim:
    task: int
    cluster: int


@dataclass(frozen=True)
class Expire:
    task: int


LocalAction = Begin | Resume | Stop | Remove | Close | StayPaused
ChainAction = SetMode | Update | Claim | Expire
Action = LocalAction | ChainAction


def plan(seen: Observation) -> list[Action]:
    modes = list(_set_modes(seen))
    changing = {action.cluster for action in modes}
    opened = [
        one for one in seen.holdings.clusters if one.index not in changing and one.mode is ClusterMode.OPEN
    ]
    return [*_tend_runs(seen), *_begin_runs(seen), *modes, *_tell_chain(seen), *_seek_work(seen, opened)]


def _tend_runs(seen: Observation) -> Iterator[Action]:
    held = {run_key(task): task for task in seen.holdings.tasks.values()}
    for run in seen.runs:
        task = held.get(run.key)
        if run.ending:
            if task is None:
                yield Close(run)
            continue
        if run.verdict is None and (verdict := _reason_to_stop(task, seen)):
            yield Stop(run.key, verdict)
        if run.key not in seen.working and not seen.stopping:
            yield Resume(run.key)
    unfinished = {run.key for run in seen.runs if not run.ending}
    adoptable = held.keys() - {run.key for run in seen.runs}
    yield from map(Remove, sorted(seen.in_engine - unfinished - adoptable - seen.working))


def _reason_to_stop(task: Task | None, seen: Observation) -> Ending | None:
    if task is None:
        # Only a reorg that brings the task back would let the chain hear this.
        return Ending(Reason.PROVIDER_FAILED, "taken_away")
    if task.cancelled_at:
        return Ending(Reason.CANCELLED)
    slack = seen.rules.grace // 2 if seen.blind else LIMIT_SLACK
    if seen.chain_time >= task.assigned_at + task.terms.time_limit + slack:
        return Ending(Reason.TIME_LIMIT, "time_limit")
    if task.cluster is not None and seen.cordons.get(task.cluster):
        return Ending(Reason.HANDED_BACK, "drained")
    return None


def _begin_runs(seen: Observation) -> Iterator[Action]:
    known, held = {run.key for run in seen.runs}, {run_key(task) for task in seen.holdings.tasks.values()}
    live = [run for run in seen.runs if not run.ending and run.phase is not Phase.PACK]
    taken = {device for run in live for device in run.devices}
    soon_free = {device for run in live if run.key not in held for device in run.devices}
    for cluster in seen.holdings.clusters:
        task = seen.holdings.tasks.get(cluster.index)
        if task is None or run_key(task) in known:
            continue
        size = cluster.gpu_class.size
        model = [device.id for device in seen.devices if device.gpu_id == cluster.gpu_class.gpu_id]
        free = [device for device in model if device not in taken]
        if seen.stopping:
            yield _refusal(task, cluster, "provider_stopping", seen)
        elif len(free) >= size:
            taken.update(free[:size])
            yield Begin(Run.of(task, cluster.index, tuple(free[:size]), seen.wall_time))
        elif len(free) + len(soon_free.intersection(model)) < size:
            yield _refusal(task, cluster, "no_free_gpu", seen)


def _refusal(task: Task, cluster: Cluster, cause: str, seen: Observation) -> Begin:
    run = Run.of(task, cluster.index, (), seen.wall_time)
    return Begin(replace(run, verdict=Ending(Reason.DECLINED, cause)))


def _set_modes(seen: Observation) -> Iterator[SetMode | StayPaused]:
    """Older clusters have the first call on the machine's GPUs."""
    unassigned = Counter(device.gpu_id for device in seen.devices)
    for cluster in seen.holdings.clusters:
        model, size = cluster.gpu_class.gpu_id, cluster.gpu_class.size
        if unassigned[model] < size:
            why = f"it needs {size} {gpu_name(model)}, and this machine has {unassigned[model]} unassigned"
        else:
            unassigned[model] -= size
            why = _reason_to_pause(cluster, seen)
        mode = ClusterMode.PAUSED if why else ClusterMode.OPEN
        if mode is not cluster.mode:
            yield SetMode(cluster.index, mode, why)
        elif why and not seen.stopping:
            yield StayPaused(cluster.index, why)


def _reason_to_pause(cluster: Cluster, seen: Observation) -> str:
    if seen.stopping:
        return "the daemon is stopping"
    if cluster.index in seen.cordons:
        return "it is cordoned"
    if seen.rules.stake - cluster.stake > seen.holdings.balance:
        return "a penalty has left it short of stake. `gpuyard provider register` makes that good"
    return seen.trouble or ""


def _tell_chain(seen: Observation) -> Iterator[Action]:
    runs = {run.key: run for run in seen.runs}
    for task in seen.holdings.tasks.values():
        run = runs.get(run_key(task))
        if run is None:
            continue
        news = _news(run, task, seen)
        beat = not isinstance(news, Ending) and _owes_heartbeat(task, seen)
        if news is not None or beat:
            yield Update(task.index, task.fingerprint, task.status if news is None else news, beat)


def _news(run: Run, task: Task, seen: Observation) -> Status | Ending | None:
    """Only the newest state of a run is worth a transaction."""
    if ending := run.ending or _hurried_ending(run, task, seen):
        # The chain would skip these for ever. A reorg can undo a cancel, or bring back a status.
        if ending.reason is Reason.DECLINED and task.status is not Status.SCHEDULING:
            return replace(ending, reason=Reason.PROVIDER_FAILED)
        if ending.reason is Reason.CANCELLED and not task.cancelled_at:
            return replace(ending, reason=Reason.HANDED_BACK)
        return ending
    if run.phase is Phase.TRAIN:
        status = Status.TRAINING
    elif seen.stopping or seen.wall_time - run.began_at >= QUICK_PREPARATION:
        status = Status.DOWNLOADING
    else:
        return None
    return status if status > task.status else None


def _hurried_ending(run: Run, task: Task, seen: Observation) -> Ending | None:
    """A stopped job whose result takes too long to pack ends without one, or it would be lost."""
    limit = task.assigned_at + task.terms.time_limit
    due = min(task.cancelled_at or limit, limit)
    if run.verdict is None or seen.chain_time < due + seen.rules.grace * 2 // 3:
        return None
    return Ending(Reason.TIME_LIMIT, "slow_packing") if run.verdict.reason is Reason.FINISHED else run.verdict


def _owes_heartbeat(task: Task, seen: Observation) -> bool:
    if not task.heartbeat or task.cancelled_at or task.status is Status.SCHEDULING:
        return False
    return seen.chain_time >= task.last_heartbeat_at + task.heartbeat


def _seek_work(seen: Observation, opened: Sequence[Cluster]) -> Iterator[Action]:
    taken: set[int] = set()
    for cluster in opened:
        claimable = seen.leads.claimable.get(cluster.index, ()) if cluster.task is None else ()
        waiting = (Claim(task, cluster.index) for task in claimable)
        overdue = (Expire(task) for task in seen.leads.overdue.get(cluster.index, ()))
        options: Iterator[Claim | Expire] = chain(waiting, overdue)
        if action := next((option for option in options if option.task not in taken), None):
            taken.add(action.task)
            yield action
