"""A job's limits of time and retries."""

from dataclasses import replace

from gpuyard._request.errors import about
from gpuyard._request.lifetime import longest_life
from gpuyard._request.model import JobRequest, default_of
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.types import Rules, Terms
from gpuyard_protocol.model.units import HOUR, format_duration, parse_duration
from gpuyard_protocol.wire.bucket import URL_SECONDS

LONGEST_HEARTBEAT = 2**16 - 1


def terms_of(settings: JobRequest, rules: Rules, *, expires: bool) -> Terms:
    """`expires` says that the job depends on presigned URLs."""
    with about("heartbeat"):
        heartbeat = _heartbeat(settings.get("heartbeat"), rules.min_heartbeat)
    retries = settings.get("retries")
    terms = Terms(
        max_price=0,
        time_limit=parse_duration(settings.get("time_limit") or default_of("time_limit")),
        max_wait=parse_duration(settings.get("max_wait") or default_of("max_wait")),
        retries=int(default_of("retries")) if retries is None else retries,
        heartbeat=heartbeat,
        resumable=bool(settings.get("resumable")),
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


def _outlasts_urls(terms: Terms, rules: Rules) -> bool:
    return longest_life(terms, rules) > URL_SECONDS


def _heartbeat(given: str | int | None, shortest: int) -> int:
    if given is None:
        return max(parse_duration(default_of("heartbeat")), shortest)
    if str(given).strip().lower() in ("0", "none"):
        return 0
    if not shortest <= (seconds := parse_duration(given)) <= LONGEST_HEARTBEAT:
        raise InputError(f"In this market a heartbeat is `none`, or from {format_duration(shortest)} to 18h.")
    return seconds
