from eth_abi.abi import encode
from eth_utils.crypto import keccak


def fingerprint(client: str, cluster: int, data_image: str, train_image: str, spec: bytes) -> str:
    """What the contract works out for a task on that cluster."""
    work = keccak(encode(["string", "string", "bytes"], [data_image, train_image, spec]))[:4]
    return keccak(encode(["address", "uint32", "bytes4"], [client, cluster + 1, work]))[:8].hex()
