from eth_hash.auto import keccak


def fingerprint(client: str, cluster: int, data_image: str, train_image: str, spec: bytes) -> str:
    """What the contract works out for a task on that cluster. It encodes by hand, for an indexer's sake."""
    heads, tails = b"", b""
    for part in (data_image.encode(), train_image.encode(), spec):
        heads += (3 * 32 + len(tails)).to_bytes(32)
        tails += len(part).to_bytes(32) + part + bytes(-len(part) % 32)
    work = keccak(heads + tails)[:4]
    return keccak(int(client, 16).to_bytes(32) + (cluster + 1).to_bytes(32) + work + bytes(28))[:8].hex()
