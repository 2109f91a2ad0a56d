"""How `jobs.log_limit` is shared out."""

# An engine stores up to 46 bytes beside each line. So whatever fits the limit, at this cost for a line,
# fits twice the limit there, and is never rotated out before the daemon has read it.
LINE_COST = 24
ENGINE_FACTOR = 2
# Docker holds back an unfinished line until it is this long.
DOCKER_PIECE = 16 * 1024

_MAX_END_SIZE = 4 * 2**20


def end_size(log_limit: int) -> int:
    """How much of its end a log keeps."""
    return min(log_limit // 8, _MAX_END_SIZE)


def cost(text: bytes) -> int:
    return len(text) + LINE_COST * text.count(b"\n")
