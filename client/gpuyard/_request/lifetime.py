"""The longest that a job can last, with all of its waits and retries."""

from gpuyard_protocol.model.types import Rules, Terms


def longest_life(terms: Terms, rules: Rules) -> int:
    """If deadlines are enforced. Only time that is paid for shortens a retry."""
    unpaid = terms.heartbeat if terms.resumable and terms.heartbeat else terms.time_limit
    return terms.time_limit + terms.retries * unpaid + (terms.retries + 1) * (terms.max_wait + rules.grace)
