"""The tables. A change here needs a script in `migrations/versions`.

A row that comes from the chain records one event, carries its block and is never updated, so undoing a
reorg is deleting the rows above a block. Reports are not on the chain, and outlive any rewind.
"""

from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Integer, LargeBinary, MetaData, Table, Text

# Indexes reach 2^32. SQLite's INTEGER has 64 bits, and only under that name is a key the row id.
_Number = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData()


def _key(name: str, *references: ForeignKey) -> Column[int]:
    return Column(name, _Number, *references, primary_key=True, autoincrement=False)


def _block() -> Column[int]:
    return Column("block", _Number, nullable=False, index=True)


market = Table(
    "market",
    metadata,
    Column("chain", Text, primary_key=True),
    Column("scheduler", Text, primary_key=True),
)

# The last block of each recent range. The highest is the cursor.
checkpoints = Table("checkpoints", metadata, _key("block"), Column("hash", Text, nullable=False))

clusters = Table(
    "clusters",
    metadata,
    _key("cluster"),
    _block(),
    Column("provider", Text, nullable=False),
    Column("gpu", Text, nullable=False),
)

# The mode in which a block left a cluster.
cluster_modes = Table(
    "cluster_modes",
    metadata,
    _key("cluster"),
    Column("block", _Number, primary_key=True, index=True),
    Column("mode", Text, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    _key("task"),
    _block(),
    Column("time", _Number, nullable=False),
    Column("client", Text, nullable=False),
    Column("gpu", Text, nullable=False),
    Column("task_type", Text, nullable=False),
    Column("framework", Text),
    # The fingerprint covers the spec and the images, and the images are not known until the assignment.
    Column("spec", LargeBinary, nullable=False),
)

assignments = Table(
    "assignments",
    metadata,
    _key("task", ForeignKey("tasks.task")),
    _block(),
    Column("time", _Number, nullable=False),
    Column("cluster", _Number, nullable=False),
    Column("provider", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("image_name", Text, nullable=False),
)

endings = Table(
    "endings",
    metadata,
    _key("task", ForeignKey("tasks.task")),
    _block(),
    Column("time", _Number, nullable=False),
    Column("reason", Text, nullable=False),
    Column("cause", Text),
    Column("exit_code", Integer, nullable=False),
)

# A reorg can give an index to other work, or a cluster's index to another provider. Hence the three keys.
reports = Table(
    "reports",
    metadata,
    _key("task"),
    Column("fingerprint", Text, primary_key=True),
    Column("provider", Text, primary_key=True),
    Column("framework", Text),
    Column("phase_seconds", JSON, nullable=False),
)

# A table comes after those that it refers to.
EVENT_TABLES = (clusters, cluster_modes, tasks, assignments, endings)
