"""A client that knows only web3.py and the core ABI. It submits one task and waits for its end.

GPUYARD_RPC=… GPUYARD_SCHEDULER=… GPUYARD_PRIVATE_KEY=… python plain_client.py DATA_IMAGE TRAIN_IMAGE [GPU]
"""

import json
import os
import sys
import time
from pathlib import Path

from eth_account import Account
from web3 import Web3
from web3.middleware import SignAndSendRawMiddlewareBuilder

STATUSES = ["scheduling", "downloading", "training", "error", "finished"]


def main(data_image: str, train_image: str, gpu: str = "cpu") -> int:
    w3 = Web3(Web3.HTTPProvider(os.environ["GPUYARD_RPC"]))
    account = Account.from_key(os.environ["GPUYARD_PRIVATE_KEY"])
    w3.middleware_onion.inject(SignAndSendRawMiddlewareBuilder.build(account), layer=0)
    abi = json.loads(Path(__file__).with_name("core-abi.json").read_text())
    market = w3.eth.contract(Web3.to_checksum_address(os.environ["GPUYARD_SCHEDULER"]), abi=abi).functions

    submit = market.registerTaskWithConditions(data_image, train_image, int.from_bytes(gpu.encode()), 1)
    receipt = w3.eth.wait_for_transaction_receipt(submit.transact({"from": account.address}))
    if not receipt["status"]:
        sys.exit("The submit failed.")
    # A task that has to wait emits no core event, so look for our newest task at that block.
    tasks = market.getTasks().call(block_identifier=receipt["blockNumber"])
    index = max(index for index, task in enumerate(tasks) if task[1] == account.address)

    shown = None
    while shown not in ("error", "finished"):
        status = STATUSES[market.tasks(index).call()[5]]
        if status != shown:
            print(f"task {index}: {status}", flush=True)
        shown = status
        time.sleep(0.2)
    return 0 if shown == "finished" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
