"""Counts each provider's record again, without what may have been a client's doing. See `sums.py`."""

from alembic import op

revision = "0002"
down_revision = "0001"

_KEPT = "('finished', 'job_failed', 'time_limit')"
_UNPROVEN = """(
    'pull_failed', 'pull_stalled', 'pull_rate_limited', 'transfer_failed', 'registry_not_allowed',
    'url_not_allowed', 'sealed_for_others', 'spec_too_new', 'too_little_memory', 'too_little_disk',
    'wrong_architecture'
)"""
_ENDED = "endings e JOIN tasks t ON t.task = e.task JOIN assignments a ON a.task = e.task"
_WAS_KEPT = f"e.reason IN {_KEPT} AND NOT (e.reason = 'job_failed' AND e.cause = 'input_missing')"
_FAILED = f"SUM(CASE WHEN {_WAS_KEPT} AND e.reason != 'finished' THEN 1 ELSE 0 END)"


def upgrade() -> None:
    op.execute("DELETE FROM by_client")
    op.execute(f"""
        INSERT INTO by_client (provider, client, tasks, kept, failed)
        SELECT a.provider, t.client, COUNT(*), SUM(CASE WHEN {_WAS_KEPT} THEN 1 ELSE 0 END), {_FAILED}
        FROM {_ENDED}
        LEFT JOIN (SELECT t.job FROM {_ENDED} WHERE {_WAS_KEPT} AND t.task != t.job) ran ON ran.job = t.job
        WHERE {_WAS_KEPT} OR (
            e.reason NOT IN {_KEPT} AND e.reason != 'cancelled'
            AND (e.cause NOT IN {_UNPROVEN} OR ran.job IS NOT NULL)
        )
        GROUP BY a.provider, t.client
    """)
    op.execute("DELETE FROM by_framework")
    op.execute(f"""
        INSERT INTO by_framework (provider, framework, jobs, failed)
        SELECT a.provider, COALESCE(t.framework, a.image_name), COUNT(*), {_FAILED}
        FROM {_ENDED} WHERE {_WAS_KEPT}
        GROUP BY a.provider, COALESCE(t.framework, a.image_name)
    """)
