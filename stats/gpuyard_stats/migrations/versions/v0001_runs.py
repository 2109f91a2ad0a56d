"""Clusters, tasks and reports."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Integer, LargeBinary, Text

revision = "0001"
down_revision = None

_Number = BigInteger().with_variant(Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "market", Column("chain", Text, primary_key=True), Column("scheduler", Text, primary_key=True)
    )
    op.create_table("checkpoints", _key("block"), Column("hash", Text, nullable=False))
    op.create_table(
        "clusters",
        _key("cluster"),
        _block(),
        Column("provider", Text, nullable=False),
        Column("gpu", Text, nullable=False),
    )
    op.create_table(
        "cluster_modes",
        _key("cluster"),
        Column("block", _Number, primary_key=True, index=True),
        Column("mode", Text, nullable=False),
    )
    op.create_table(
        "tasks",
        _key("task"),
        _block(),
        Column("time", _Number, nullable=False),
        Column("client", Text, nullable=False),
        Column("gpu", Text, nullable=False),
        Column("task_type", Text, nullable=False),
        Column("framework", Text),
        Column("spec", LargeBinary, nullable=False),
    )
    op.create_table(
        "assignments",
        _key("task", ForeignKey("tasks.task")),
        _block(),
        Column("time", _Number, nullable=False),
        Column("cluster", _Number, nullable=False),
        Column("provider", Text, nullable=False),
        Column("fingerprint", Text, nullable=False),
        Column("image_name", Text, nullable=False),
    )
    op.create_table(
        "endings",
        _key("task", ForeignKey("tasks.task")),
        _block(),
        Column("time", _Number, nullable=False),
        Column("reason", Text, nullable=False),
        Column("cause", Text),
        Column("exit_code", Integer, nullable=False),
    )
    op.create_table(
        "reports",
        _key("task"),
        Column("fingerprint", Text, primary_key=True),
        Column("provider", Text, primary_key=True),
        Column("framework", Text),
        Column("phase_seconds", JSON, nullable=False),
    )


def _key(name: str, *references: ForeignKey) -> Column[int]:
    return Column(name, _Number, *references, primary_key=True, autoincrement=False)


def _block() -> Column[int]:
    return Column("block", _Number, nullable=False, index=True)
