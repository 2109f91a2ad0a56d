"""The SDK's rate of submits beside a plain web3.py loop, and several processes on one key."""

import json
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from importlib import resources
from multiprocessing import Manager, get_context
from threading import Barrier

from web3 import Web3
from web3.middleware import SignAndSendRawMiddlewareBuilder
from web3.types import Wei

import gpuyard
from figures import Figure, client_of, local_market, timed
from gpuyard_devnet.market import Devnet, Layout
from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.model.gpus import gpu_id
from gpuyard_protocol.model.spec import Spec, encode_spec

JOBS, PROCESSES, EACH = 1000, 8, 25


def figures() -> Iterator[Figure]:
    with local_market(Layout()) as (devnet, processes), closing(Node(devnet.rpc)) as node:
        processes.stop("stats", "provider-0")
        plain = timed(lambda: _submit_with_web3(devnet))
        ours = timed(lambda: _submit_at_once(devnet))
        assert Reader(node, devnet.scheduler).task_count() == 2 * JOBS
        yield Figure("Submitting 1,000 jobs", ours, "a web3.py loop", plain, 1 / 5)

        with Manager() as manager, ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool:
            starts = [manager.Barrier(PROCESSES)] * PROCESSES
            jobs = {job for some in pool.map(partial(_submit_singly, devnet), starts) for job in some}
        assert Reader(node, devnet.scheduler).task_count() == 2 * JOBS + len(jobs)
        sent = PROCESSES * EACH
        yield Figure(
            "Lost by 8 processes on one key", sent - len(jobs), "all that they sent", sent, 0, "jobs"
        )


def _request(devnet: Devnet, number: int) -> gpuyard.JobRequest:
    return {"gpu": "cpu", "image": devnet.images["shell"], "env": {"SEED": str(number)}, "max_price": "0.01"}


def _submit_at_once(devnet: Devnet) -> None:
    with client_of(devnet) as market:
        market.submit_many(_request(devnet, number) for number in range(JOBS))


def _submit_singly(devnet: Devnet, start: Barrier) -> list[int]:
    with client_of(devnet) as market:
        start.wait()
        return [market.submit(**_request(devnet, number)).id for number in range(EACH)]


def _submit_with_web3(devnet: Devnet) -> None:
    w3 = Web3(Web3.HTTPProvider(devnet.rpc))
    account = w3.eth.account.from_key(devnet.accounts[1].key)
    w3.middleware_onion.inject(SignAndSendRawMiddlewareBuilder.build(account), layer=0)
    artifact = json.loads(
        resources.files("gpuyard_protocol.chain").joinpath("artifacts/Scheduler.json").read_text()
    )
    market = w3.eth.contract(Web3.to_checksum_address(devnet.scheduler), abi=artifact["abi"]).functions
    price, limit = 10**16 // 3600, 6 * 3600
    for number in range(JOBS):
        spec = encode_spec(Spec(env={"SEED": str(number)}))
        terms = (price, limit, 86400, 3, 1800, False)
        submit = market.submit([("", devnet.images["shell"], gpu_id("cpu"), 1, terms, [], [], spec)])
        sent = submit.transact({"from": account.address, "value": Wei(price * limit)})
        assert w3.eth.wait_for_transaction_receipt(sent, poll_latency=0.005)["status"]
