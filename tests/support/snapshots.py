"""Short ways to build the values that the pure functions take."""

from dataclasses import replace

from gpuyard_protocol.model.gpus import gpu_id
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass, Status, Task, Terms
from gpuyard_provider.model.machine import Device
from gpuyard_provider.model.run import Run
from gpuyard_provider.plan.observation import Holdings, Observation

H200, START = gpu_id("h200"), 1_000_000
PROVIDER, CLIENT = "0x" + "11" * 20, "0x" + "22" * 20


def cluster(index, size=1, **fields):
    return replace(Cluster(index, PROVIDER, GpuClass(H200, size), ClusterMode.OPEN, 0, 86400, None), **fields)


def task(index, cluster, **fields):
    plain = Task(
        index=index,
        client=CLIENT,
        provider=None if cluster is None else PROVIDER,
        cluster=cluster,
        status=Status.SCHEDULING,
        reason=None,
        fingerprint=f"{index:016x}",
        terms=Terms(0, 3600),
        submitted_at=START,
        ended_at=0,
        assigned_at=0 if cluster is None else START,
        price=0,
        job=index,
        retry=None,
        attempt=1,
        deadline=START + 3600 + 900,
        heartbeat=0,
        last_heartbeat_at=START,
        cancelled_at=0,
        data_image="",
        train_image="train",
    )
    return replace(plain, **fields)


def run_of(task, **fields):
    return replace(Run.of(task, task.cluster, ("g0",), START), **fields)


def observation(clusters, tasks=(), runs=(), gpus=1, elapsed=0, **fields):
    held = {task.cluster: task for task in tasks}
    clusters = tuple(
        replace(listed, task=held[listed.index].index) if listed.index in held else listed
        for listed in clusters
    )
    plain = Observation(
        holdings=Holdings(clusters, held),
        runs=tuple(runs),
        devices=tuple(Device(f"g{number}", H200) for number in range(gpus)),
        chain_time=START + elapsed,
        wall_time=START + elapsed,
        working=frozenset(run.key for run in runs if not run.ending),
    )
    return replace(plain, **fields)
