"""The clients: two that call the contract, one that uses the SDK, and one whose command is killed."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle

import gpuyard
from chaos.faults import DEEPEST_REORG
from chaos.jobs import Plan, mark_in
from chaos.stage import CLUSTERS, TERMS
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.events import TaskSubmitted
from gpuyard_protocol.model.types import Status
from support import commands
from support.rpc_proxy import RpcProxy
from support.yard import key_of

_MAX_PRICE = f"{TERMS.max_price * 3600 / 10**18:.18f}"
_JOBS_PER_COMMAND = 25
_TRIES = 20  # A private job is refused, before it is paid for, while no provider answers.
# Where the command is killed: at which request, and whether the node gets that.
_KILLS = {
    "after the broadcast": ("eth_sendRawTransaction", True),
    "before the broadcast": ("eth_sendRawTransaction", False),
    "while it waits for the receipt": ("eth_getTransactionReceipt", True),
}


class Feed:
    """Keeps the clusters about full, with a queue now and then, until each fault has had its effect."""

    def __init__(self, stage, jobs, seed):
        self.jobs, self.is_enough = jobs, False
        self.submitted, self.sent = 0, []
        self.routes, self.kills = Counter(), Counter()
        self._stage, self._random = stage, random.Random(seed)
        self._kills, self._command_at = cycle(_KILLS), 0
        self._markets = {client.address: stage.market(client) for client in stage.clients}
        # A connection of its own, as it remembers specs by numbers that a reorg may change.
        self._market = stage.market(stage.sdk_client)
        self._seen_block, self._to_cancel = stage.chain.reader.first_block(), []

    def run(self):
        with ThreadPoolExecutor(1) as pool:
            typing = None
            while self.submitted < self.jobs or not self.is_enough:
                time.sleep(0.5)
                if (typing is None or typing.done()) and self.submitted >= self._command_at:
                    if typing:
                        typing.result()
                    self._command_at += _JOBS_PER_COMMAND
                    typing = pool.submit(self._run_command, *self._take(1, "command"))
                elif sum(cluster.available for cluster in self._stage.chain.reader.all_clusters()) > 2:
                    self._submit(self._random.choice([1, 2, 3, 4, 3 * CLUSTERS]))
                self.push()
            if typing:
                typing.result()

    def push(self):
        """Whether all recent submits are mined. One that a reorg undid is sent again."""
        with suppress(Error):
            self._cancel_what_is_due()
            with self._stage.miner.reorging:
                return None not in [client.poll(pending) for client, pending in self.sent[-6:]]

    def _take(self, count, route):
        marks = range(self.submitted, self.submitted + min(count, max(self.jobs - self.submitted, 1)))
        self.submitted += len(marks)
        self.routes[route] += len(marks)
        return [Plan.of(mark) for mark in marks]

    def _submit(self, count):
        stage = self._stage
        if self.routes["SDK"] < self.routes["contract"]:
            return self._submit_sealed(self._take(count, "SDK"))
        orders = [
            stage.order(plan.command, plan.data_command, plan.time_limit)
            for plan in self._take(count, "contract")
        ]
        client = self._random.choice(stage.plain_clients)
        with stage.miner.reorging:
            return self.sent.append((client, client.send(stage.chain.calls.submit(orders))))

    def _request(self, plan):
        request = {"image": self._stage.image, "gpu": "cpu", "command": plan.command, "max_price": _MAX_PRICE}
        request |= {
            "time_limit": f"{plan.time_limit}s",
            "retries": TERMS.retries,
            "heartbeat": f"{TERMS.heartbeat}s",
        }
        data = {"data_image": self._stage.image, "data_command": plan.data_command}
        return request | (data if plan.has_data else {})

    def _submit_sealed(self, plans):
        requests = [self._request(plan) for plan in plans]
        for _ in range(_TRIES):
            with suppress(gpuyard.InputError):
                return self._market.submit_many(requests)
            time.sleep(1)
        return self._market.submit_many(requests)

    def _run_command(self, plan):
        """As a user would whose `gpuyard run` died: the same command again."""
        stage, moment = self._stage, next(self._kills)
        method, reaches_node = _KILLS[moment]
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in self._request(plan).items()]
        killed = []

        def kill(forward):
            if reaches_node:
                forward()
            process.kill()
            killed.append(moment)

        with RpcProxy(
            stage.steady.url, lambda asked, _: kill if asked == method and not killed else None
        ) as node:
            env = commands.settings(node.url, stage.chain.scheduler, key_of(stage.command_client))
            for _ in range(_TRIES):
                with commands.start_command("run", "--detach", "--yes", *flags, env=env) as process:
                    _, complaints = process.communicate(timeout=300)
                if process.returncode == 0:
                    return self.kills.update(killed)
                assert "Traceback" not in complaints, complaints
        raise AssertionError(complaints)

    def _cancel_what_is_due(self):
        """Each that has started to train. A cancel names a number, which a reorg must no longer change."""
        reader = self._stage.chain.reader
        blocks = range(self._seen_block, reader.node.block().number - DEEPEST_REORG)
        found = reader.tasks(log.event.task for log in reader.logs(blocks, [TaskSubmitted])) if blocks else []
        for task in found:
            if (
                Plan.of(mark_in(self._markets[task.client].job(task.job).details().command)).end
                == "cancelled"
            ):
                self._to_cancel.append(task.job)
        self._seen_block = max(blocks.stop, self._seen_block)
        for job in self._to_cancel.copy():
            task = reader.attempts(job)[-1]
            if task.ended:
                self._to_cancel.remove(job)
            elif task.status is Status.TRAINING and not task.cancelled_at:
                self._markets[task.client].job(job).cancel()
