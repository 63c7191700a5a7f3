"""A long training run, made in SQL by copying the rows of one real rollout."""

from hashlib import md5

import psycopg

from benchmarks.seeding import COLUMNS, without_indexes

ORIGINAL = """
    SELECT rollout.id, convert_from(rollout.public_id, 'UTF8'), rollout.span_count, (SELECT max(id) FROM jobs_rollout)
    FROM jobs_rollout AS rollout WHERE status = 'succeeded' ORDER BY id LIMIT 1
"""
ROOM_FOR_OTHERS = 1_000_000  # ids, since the sequence of attempts may be ahead of that of rollouts


def public_id_of(number: int) -> str:
    """Of the copy with that number, from 1. A hash spreads the copies over the index, as real ids are."""
    return f"ro-{md5(str(number).encode(), usedforsecurity=False).hexdigest()[:12]}"


def seed_spans(url: str, spans: int) -> int:
    """Return how many rollouts hold them. Leaves the database as autovacuum would. It needs a superuser."""
    with psycopg.connect(url, autocommit=True) as database:
        ((original, original_id, spans_each, last),) = database.execute(ORIGINAL).fetchall()
        rollouts = spans // spans_each
        pk, public_id = f"{last + ROOM_FOR_OTHERS} + n", "'ro-' || left(md5(n::text), 12)"
        document = f"replace(document, '{original_id}', {public_id})"
        database.execute("SET session_replication_role = replica")  # checks no foreign key
        database.execute("SET maintenance_work_mem = '512MB'; SET jit = off")
        for table, link, changes in (
            ("jobs_rollout", "id", {"id": pk, "public_id": f"convert_to({public_id}, 'UTF8')"}),
            ("jobs_rolloutattempt", "rollout_id", {"id": pk, "rollout_id": pk}),
            ("jobs_span", "rollout_id", {"rollout_id": pk, "attempt_id": pk, "document": document}),
        ):
            kept = [name for (name,) in database.execute(COLUMNS, [table]) if name in changes or name != "id"]
            with database.transaction(), without_indexes(table, database):
                database.execute(
                    f"WITH original AS MATERIALIZED (SELECT * FROM {table} WHERE {link} = {original})"
                    f" INSERT INTO {table} ({', '.join(kept)}) SELECT {', '.join(changes.get(it, it) for it in kept)}"
                    f" FROM generate_series(1, {rollouts}) AS n,"
                    " LATERAL (SELECT * FROM original WHERE n > 0 OFFSET 0) AS row"
                )
                database.execute(f"SELECT setval('{table}_id_seq', max(id)) FROM {table}")
            database.execute(f"VACUUM ANALYZE {table}")
        database.execute("CHECKPOINT")
    return rollouts
