"""A run's JSON in the journal and its backup. It is flat, and three of its keys are older than our names."""

from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    WrapSerializer,
)

from gpuyard_protocol.local.database import DamagedError
from gpuyard_provider.model.run import Run

_STORED_NAMES = {"boot_id": "epoch", "requirements": "needs", "generation": "forming"}
_OUR_NAMES = {stored: ours for ours, stored in _STORED_NAMES.items()}


def _flatten(run: Run, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
    fields = serialize(run)
    fields |= fields.pop("fleet") or {}
    return {_STORED_NAMES.get(name, name): value for name, value in fields.items()}


def _nest(stored: object) -> object:
    """Each of the two classes ignores the other's fields."""
    if not isinstance(stored, dict):
        return stored
    fields = {_OUR_NAMES.get(name, name): value for name, value in stored.items()}
    return fields | {"fleet": fields if fields.get("requirements") else None}


StoredRun = Annotated[Run, BeforeValidator(_nest), WrapSerializer(_flatten)]
_RUN: TypeAdapter[Run] = TypeAdapter(StoredRun)


def dump_run(run: Run) -> bytes:
    return _RUN.dump_json(run)


def load_run(stored: bytes) -> Run:
    try:
        return _RUN.validate_json(stored)
    except ValidationError:
        raise DamagedError("The journal holds a run that cannot be read.") from None
