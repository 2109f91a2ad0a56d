"""Keeping secrets out of a job's log, wherever its chunks happen to break."""

import re
from collections.abc import Iterable, Iterator

from gpuyard_provider.model.runtime import Omitted

SHORTEST_MASKED = 4


def masked(chunks: Iterable[bytes], secrets: Iterable[str]) -> Iterator[bytes]:
    """A star for each byte. Each stream is masked by itself, and a chunk keeps its type."""
    hidden = sorted({secret.strip().encode() for secret in secrets}, key=len, reverse=True)
    if not (hidden := [secret for secret in hidden if len(secret) >= SHORTEST_MASKED]):
        yield from chunks
        return
    pattern = re.compile(b"|".join(map(re.escape, hidden)))
    held: dict[type[bytes], bytes] = {}
    for chunk in chunks:
        if isinstance(chunk, Omitted):
            yield from (kind(b"*" * len(text)) for kind, text in held.items())
            held.clear()
            yield chunk
            continue
        text = held.get(kind := type(chunk), b"") + chunk
        # A secret may start here and go on in the next chunk.
        cut = min(_start_of_part(text, secret) for secret in hidden)
        shown = bytearray(text[:cut])
        for match in pattern.finditer(text):
            if match.start() >= cut:
                break
            shown[match.start() : match.end()] = b"*" * len(match[0])
        held[kind] = text[len(shown) :]
        yield kind(shown)
    for kind, text in held.items():
        yield kind(pattern.sub(lambda match: b"*" * len(match[0]), text))


def _start_of_part(text: bytes, secret: bytes) -> int:
    start = max(len(text) - len(secret) + 1, 0)
    while (start := text.find(secret[:1], start)) >= 0:
        if secret.startswith(text[start:]):
            return start
        start += 1
    return len(text)
