"""A provider that knows only web3.py, docker-py and the core ABI. It serves one CPU cluster.

GPUYARD_RPC=… GPUYARD_SCHEDULER=… GPUYARD_PRIVATE_KEY=… python plain_provider.py

It shows the protocol and no more: it has no limits and no recovery. `gpuyard provider run` has those.
"""

import json
import os
import time
from pathlib import Path

import docker
from docker.errors import DockerException
from eth_account import Account
from web3 import Web3
from web3.contract.contract import ContractFunction
from web3.logs import DISCARD
from web3.types import TxReceipt

DOWNLOADING, TRAINING, ERROR, FINISHED = 1, 2, 3, 4

w3 = Web3(Web3.HTTPProvider(os.environ["GPUYARD_RPC"]))
account = Account.from_key(os.environ["GPUYARD_PRIVATE_KEY"])
abi = json.loads(Path(__file__).with_name("core-abi.json").read_text())
market = w3.eth.contract(Web3.to_checksum_address(os.environ["GPUYARD_SCHEDULER"]), abi=abi)
engine = docker.from_env()


def send(call: ContractFunction) -> TxReceipt:
    # Ending a task can hand the cluster to one that arrived after the estimate.
    gas = call.estimate_gas({"from": account.address}) + 250_000
    nonce = w3.eth.get_transaction_count(account.address)
    transaction = call.build_transaction({"from": account.address, "gas": gas, "nonce": nonce})
    sent = w3.eth.send_raw_transaction(account.sign_transaction(transaction).raw_transaction)
    return w3.eth.wait_for_transaction_receipt(sent)


def run(task: int, data_image: str, train_image: str) -> int:
    data = engine.volumes.create()
    try:
        for status, image in ((DOWNLOADING, data_image), (TRAINING, train_image)):
            send(market.functions.updateStatus(task, status))
            if image:
                engine.containers.run(image, network_mode="none", volumes=[f"{data.name}:/data"], remove=True)
    except DockerException:
        return ERROR
    finally:
        data.remove()
    return FINISHED


receipt = send(market.functions.registerCluster(int.from_bytes(b"cpu"), 1))
[listed] = market.events.RegisterCluster().process_receipt(receipt, errors=DISCARD)
print(f"cluster {listed['args']['clusterIndex']} is listed", flush=True)

next_block: int = receipt["blockNumber"]
while True:
    head = w3.eth.block_number
    events = (
        market.events.StartRun().get_logs(from_block=next_block, to_block=head) if head >= next_block else []
    )
    next_block = max(next_block, head + 1)
    for start in (event["args"] for event in events if event["args"]["provider"] == account.address):
        ending = run(start["taskIndex"], start["dataImage"], start["trainImage"])
        send(market.functions.updateStatus(start["taskIndex"], ending))
        print(f"task {start['taskIndex']} ended with status {ending}", flush=True)
    time.sleep(0.2)
