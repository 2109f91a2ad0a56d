"""Keeps the table of clusters as they are now in step with the events."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Column, Connection, ScalarSelect, delete, exists, func, insert, select

from gpuyard_stats.database import in_chunks
from gpuyard_stats.schema import assignments, clusters, endings, listings, modes, offers


def touched_clusters(connection: Connection, first: int) -> set[int]:
    """Those that an event from block `first` on speaks of."""
    queries = [
        select(table.c.cluster).where(table.c.block >= first)
        for table in (listings, modes, offers, assignments)
    ]
    ended = select(assignments.c.cluster).join(endings, endings.c.task == assignments.c.task)
    return {
        index
        for query in (*queries, ended.where(endings.c.block >= first))
        for index in connection.scalars(query)
    }


def renew_clusters(connection: Connection, indexes: Iterable[int]) -> None:
    earlier = assignments.alias()
    last_block = (
        select(func.max(earlier.c.block)).where(earlier.c.cluster == listings.c.cluster).correlate(listings)
    )
    task = select(assignments.c.task).where(
        assignments.c.cluster == listings.c.cluster,
        assignments.c.block == last_block.scalar_subquery(),
        ~exists().where(endings.c.task == assignments.c.task),
    )
    now = select(
        *(listings.c[name] for name in ("cluster", "provider", "gpu", "size")),
        func.coalesce(_newest(modes.c.mode), "paused"),
        func.coalesce(_newest(offers.c.price), "0"),
        func.coalesce(_newest(offers.c.longest_task), 0),
        task.limit(1).scalar_subquery(),
    )
    for chunk in in_chunks(indexes):
        connection.execute(delete(clusters).where(clusters.c.cluster.in_(chunk)))
        connection.execute(
            insert(clusters).from_select(list(clusters.c), now.where(listings.c.cluster.in_(chunk)))
        )


def _newest(column: Column[Any]) -> ScalarSelect[Any]:
    of_cluster = select(column).where(column.table.c.cluster == listings.c.cluster)
    return of_cluster.order_by(column.table.c.block.desc()).limit(1).scalar_subquery()
