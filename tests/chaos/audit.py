"""The promises that must hold when the run is over, judged from the chain and the engine."""

import re
from collections import Counter
from contextlib import closing

import gpuyard
from chaos.faults import PHASES
from chaos.stage import DEPOSIT, STAKE
from gpuyard_protocol.model.events import TaskAssigned, TaskEnded, TaskSubmitted
from gpuyard_protocol.model.types import Reason
from gpuyard_provider.earnings import read_earnings
from gpuyard_provider.provider import Provider
from support.yard import key_of


def audit(stage, faults, jobs, folder):
    yield from _work(stage, faults)
    yield from _jobs(stage, jobs, folder)
    yield from _money(stage)
    if missed := set(PHASES) - set(faults.killed_in):
        yield f"No daemon was killed in these phases: {missed}"


def _work(stage, faults):
    if twice := [name for name, count in stage.starts.items() if count > 1]:
        yield f"Started twice: {twice}"
    if None in faults.phantoms or not faults.phantoms:
        yield f"Work that a reorg took away was not seen to stop: {faults.phantoms}"
    if left := [one["Names"] for one in stage.containers()]:
        yield f"Containers are left: {left}"
    for daemon in stage.daemons:
        if held := [cluster.index for cluster in daemon.clusters if not cluster.available]:
            yield f"These clusters stay held or paused: {held}"
        if "Traceback" in daemon.log:
            yield f"The daemon of {daemon.address} met a fault: {daemon.log.partition('Traceback')[2][:2000]}"


def _jobs(stage, jobs, folder):
    submitted = stage.yard.events(TaskSubmitted)
    marks = {one.task: int(re.search(rb"echo (\d+)", one.spec)[1]) for one in submitted}
    if sorted(marks.values()) != list(range(jobs)):
        yield f"The chain has {len(marks)} jobs, and {jobs} were submitted."
    for client in stage.clients:
        where = {"rpc": stage.chain.rpc, "scheduler": stage.chain.scheduler, "private_key": key_of(client)}
        with closing(gpuyard.connect(**where)) as market:
            for job in (market.job(one.task) for one in submitted if one.client == client.address):
                if (outcome := job.status()).status != "finished":
                    yield f"A job is lost: {outcome}"
                elif (got := (job.fetch(folder / str(job.id)) / "mark").read_text()) != f"{marks[job.id]}\n":
                    yield f"Job {job.id} has the result {got!r}, and should have {marks[job.id]} once."


def _money(stage):
    reader, assigned = stage.chain.reader, {one.task: one for one in stage.yard.events(TaskAssigned)}
    tasks, owed = reader.tasks(range(reader.task_count())), Counter()
    for ended in stage.yard.events(TaskEnded):
        task = tasks[ended.task]
        if task.reason in (Reason.NO_SHOW, Reason.LOST):
            yield f"Task {task.index} cost its provider a penalty: {task.reason.label}."
        if task.reason is Reason.FINISHED:
            pay = assigned[task.index].price * (ended.time - assigned[task.index].time)
            owed.update({task.provider: pay, task.client: -pay})
    owed.update({client.address: DEPOSIT for client in stage.clients})
    for account, amount in owed.items():
        if reader.balance(account) != amount:
            yield f"{account} has {reader.balance(account)} wei, and should have {amount}."
    stakes = STAKE * sum(len(daemon.clusters) for daemon in stage.daemons)
    if (held := stage.chain.node.balance(stage.chain.scheduler)) != owed.total() + stakes:
        yield f"The contract holds {held} wei, and owes {owed.total() + stakes}."
    for daemon in stage.daemons:
        with Provider(daemon.config) as provider:
            if (earned := read_earnings(provider).earned) != owed[daemon.address]:
                yield f"{daemon.address} reports earnings of {earned} wei, and has {owed[daemon.address]}."
