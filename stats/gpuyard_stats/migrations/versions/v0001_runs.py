"""Events, their sums, reports and pings."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Float, Integer, LargeBinary, Text

revision = "0001"
down_revision = None

_TYPES: dict[str, Any] = {
    "number": BigInteger().with_variant(Integer(), "sqlite"),
    "text": Text,
    "bytes": LargeBinary,
    "real": Float,
    "flag": Boolean,
    "json": JSON,
}
# A column is name:type, with * for a part of the key and ? if it may be null.
_TABLES = {
    "market": "*chain:text *scheduler:text",
    "checkpoints": "*block:number hash:text",
    "listings": "*cluster:number block:number provider:text gpu:text size:text",
    "modes": "*cluster:number *block:number mode:text",
    "offers": "*cluster:number *block:number price:text longest_task:number",
    "tasks": "*task:number block:number time:number job:number client:text gpu:text size:text "
    "task_type:text ?framework:text ?name:text spec:bytes",
    "assignments": "*task:number block:number time:number cluster:number provider:text price:text "
    "fingerprint:text image:text image_name:text",
    "endings": "*task:number block:number time:number exit_code:number reason:text cause:text paid:text",
    "clusters": "*cluster:number provider:text gpu:text size:text mode:text price:text "
    "longest_task:number ?task:number",
    "queues": "*gpu:text waiting:number running:number",
    "tallies": "*task_type:text *gpu:text *framework:text runs:number successes:number",
    "periods": "*period:number *gpu:text *reason:text *cause:text runs:number",
    "by_client": "*provider:text *client:text tasks:number kept:number failed:number",
    "by_framework": "*provider:text *framework:text jobs:number failed:number",
    "reports": "*task:number *fingerprint:text *provider:text ?framework:text "
    "phase_seconds:json ?gpu_use:real",
    "pings": "*provider:text time:real images:json",
    "pinged": "*provider:text *cluster:number claims:flag memory:number disk:number",
}
_INDEXES = [
    ("tasks", "client", "task"),
    ("tasks", "gpu", "task"),
    ("assignments", "provider", "task"),
    ("assignments", "cluster", "block"),
    ("clusters", "gpu", "cluster"),
    ("clusters", "provider", "cluster"),
    ("tallies", "runs"),
]


def upgrade() -> None:
    for table, columns in _TABLES.items():
        op.create_table(table, *map(_column, columns.split()))
    for table in ("listings", "modes", "offers", "tasks", "assignments", "endings"):
        op.create_index(f"ix_{table}_block", table, ["block"])
    for table, *names in _INDEXES:
        op.create_index(f"{table}_by_{names[0]}", table, names)


def _column(text: str) -> Column[Any]:
    name, kind = text.lstrip("*?").split(":")
    return Column(
        name, _TYPES[kind], primary_key=text[0] == "*", nullable=text[0] == "?", autoincrement=False
    )
