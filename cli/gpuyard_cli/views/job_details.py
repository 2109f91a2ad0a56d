"""What `status` shows of a job beyond where it stands. Most of it needs its client's key."""

import shlex
from contextlib import suppress

from gpuyard import Outcome
from gpuyard._session import Session
from gpuyard._track.retention import kept_until
from gpuyard_cli.views.job import local_time
from gpuyard_protocol.errors import RpcUnavailableError
from gpuyard_protocol.model.spec import Spec
from gpuyard_protocol.model.units import format_size


def job_facts(session: Session, outcome: Outcome, as_json: bool) -> dict[str, object]:
    task, spec = session.reader.task(outcome.task), Spec()
    with suppress(RpcUnavailableError):  # A node that keeps no old logs still knows the status.
        spec = session.spec(task)
    until = kept_until(session, task)
    data = spec.data and (spec.data.url or f"{spec.data.kind} of {format_size(spec.data.size)}")
    facts = {key: getattr(spec, key) for key in ("name", "setup", "entrypoint", "command", "data_command")}
    if as_json:
        return {"kept_until": until} | facts | {"env": spec.env, "data": data}
    env = tuple(f"{name}={value}" for name, value in spec.env.items())
    facts = {"kept_until": until and local_time(until)} | facts | {"env": env, "data": data}
    return {key: _as_text(fact) for key, fact in facts.items()}


def _as_text(fact: str | tuple[str, ...] | None) -> str | None:
    """Later lines are indented, so that none passes for a field."""
    text = shlex.join(fact) if isinstance(fact, tuple) else fact or ""
    return text.strip().replace("\n", "\n" + " " * 15) or None
