"""Searching what a stranger can read for text that must not be there."""

import base64
import json


def chain_data(chain):
    rpc, blocks = chain.node.rpc, range(chain.reader.first_block(), chain.node.block().number + 1)
    found = [rpc.request("eth_getBlockByNumber", hex(number), True) for number in blocks]
    return json.dumps([found, rpc.request("eth_getLogs", {"fromBlock": hex(blocks[0])})]).encode()


def holders(text, places):
    """The names of those places that have the text as it is, in base64 or in hex."""
    plain = text.encode()
    spellings = [plain, *(base64.b64encode(bytes(shift) + plain)[4:-4] for shift in range(3))]
    spellings += [one.hex().encode() for one in spellings]
    return [name for name, content in places.items() if any(one in content for one in spellings)]
