"""What `status` shows of a job beyond where it stands. What is sealed shows only with its client's key."""

import shlex
from contextlib import suppress

from gpuyard import Outcome
from gpuyard._session import Session
from gpuyard_protocol.errors import RpcUnavailableError
from gpuyard_protocol.model.spec import Spec
from gpuyard_protocol.model.units import format_size


def job_facts(session: Session, outcome: Outcome, as_json: bool) -> dict[str, object]:
    spec = Spec()
    with suppress(RpcUnavailableError):  # A node that keeps no old logs still knows the status.
        spec = session.spec(session.reader.task(outcome.task))
    data = spec.data and (spec.data.url or f"{spec.data.kind} of {format_size(spec.data.size)}")
    facts = {key: getattr(spec, key) for key in ("name", "setup", "entrypoint", "command", "data_command")}
    if as_json:
        return facts | {"env": spec.env, "data": data}
    env = tuple(f"{name}={value}" for name, value in spec.env.items())
    return {
        key: shlex.join(fact) or None if isinstance(fact, tuple) else fact and fact.strip()
        for key, fact in (facts | {"env": env, "data": data}).items()
    }
