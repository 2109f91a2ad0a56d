"""What the operator can ask of a fleet. The daemon finds it in the journal."""

from collections.abc import Collection

from gpuyard_protocol.errors import Error, InputError, NotFoundError
from gpuyard_protocol.model.text import quote, suggestion
from gpuyard_provider.context import Provider
from gpuyard_provider.runtime.kubernetes.nodes import MODEL_LABEL
from gpuyard_provider.status.records import read_status


def require_hosts(provider: Provider, names: Collection[str]) -> None:
    if not (fleet := provider.premises.kubernetes):
        raise InputError("This provider is one host, and not a fleet on Kubernetes.")
    for name in (name for name in names if name not in fleet.nodes.all):
        if fleet.nodes.problem:
            raise Error(fleet.nodes.problem)
        raise NotFoundError(
            f"No node {quote(name)} has the label {MODEL_LABEL}.{suggestion(name, fleet.nodes.all)}"
        )


def accept(provider: Provider, task: int) -> str:
    """Says yes to the task's proposal, and returns its words."""
    for record in read_status(provider.files.status(provider.config)):
        if record.kind == "proposal" and record.fields["task"] == task:
            provider.journal.accept(
                provider.journal.runs_of_task(task)[0].key, int(record.fields["epoch"] or 0)
            )
            return record.reason or ""
    raise NotFoundError(f"Task {task} has no proposal. `gpuyard provider status` lists them.")
