"""A job's limits of time and retries."""

from dataclasses import replace
from functools import partial

from gpuyard._request.fields import Settings, about
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.types import Rules, Terms
from gpuyard_protocol.model.units import HOUR, format_duration, parse_duration
from gpuyard_protocol.wire.bucket import URL_SECONDS

MAX_RETRIES = 7
LONGEST_HEARTBEAT = 2**16 - 1


def terms_of(settings: Settings, rules: Rules, *, expires: bool) -> Terms:
    """`expires` says that the job depends on presigned URLs."""
    heartbeat = settings.parsed("heartbeat", partial(_heartbeat, shortest=rules.min_heartbeat))
    terms = Terms(
        max_price=0,
        time_limit=settings.parsed("time_limit", parse_duration) or 6 * HOUR,
        max_wait=settings.parsed("max_wait", parse_duration) or 24 * HOUR,
        retries=settings.count("retries", range(MAX_RETRIES + 1), 3),
        heartbeat=max(30 * 60, rules.min_heartbeat) if heartbeat is None else heartbeat,
        resumable=settings.flag("resumable"),
    )
    if not expires:
        return terms
    while settings.get("max_wait") is None and terms.max_wait > HOUR and _outlasts_urls(terms, rules):
        terms = replace(terms, max_wait=terms.max_wait - HOUR)
    with about("time_limit"):
        if _outlasts_urls(terms, rules):
            life = format_duration(longest_life(terms, rules))
            raise InputError(
                f"With its waits and retries this job could last {life}, and a bucket's URLs last 7 days.\n"
                "Lower time_limit, max_wait or retries, or make it resumable."
            )
    return terms


def longest_life(terms: Terms, rules: Rules) -> int:
    """If deadlines are enforced. Only time that is paid for shortens a retry."""
    unpaid = terms.heartbeat if terms.resumable and terms.heartbeat else terms.time_limit
    return terms.time_limit + terms.retries * unpaid + (terms.retries + 1) * (terms.max_wait + rules.grace)


def _outlasts_urls(terms: Terms, rules: Rules) -> bool:
    return longest_life(terms, rules) > URL_SECONDS


def _heartbeat(given: str | int, shortest: int) -> int:
    if str(given).strip().lower() in ("0", "none"):
        return 0
    if not shortest <= (seconds := parse_duration(given)) <= LONGEST_HEARTBEAT:
        raise InputError(f"In this market a heartbeat is `none`, or from {format_duration(shortest)} to 18h.")
    return seconds
