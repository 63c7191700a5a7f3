"""Database habits for long-lived threads and for writes to many rows."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from django.db import connection, models, transaction

# A process that freezes inside a transaction loses its locks after this long.
IDLE_TRANSACTION_LIMIT = "15s"


@contextmanager
def bounded_transaction() -> Iterator[None]:
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT set_config('idle_in_transaction_session_timeout', %s, true)", [IDLE_TRANSACTION_LIMIT]
            )
        yield


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Hand this thread's connection back to the pool afterwards, so that threads may outnumber connections."""
    try:
        yield
    finally:
        if not connection.in_atomic_block:
            connection.close()


def reserve_ids(model: type[models.Model], count: int) -> list[int]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)",
            [model._meta.db_table, count],
        )
        return [row[0] for row in cursor.fetchall()]


def update_rows(rows: Collection[models.Model], columns: Sequence[str]) -> None:
    """Like `bulk_update`, whose CASE for each row and column costs more than all else in a job's life."""
    if not rows:
        return
    table = next(iter(rows))._meta.db_table
    values = [{name: getattr(row, name) for name in ("id", *columns)} for row in rows]
    assignments = ", ".join(f"{name} = new.{name}" for name in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {table} SET {assignments} FROM jsonb_populate_recordset(NULL::{table}, %s) AS new"
            f" WHERE {table}.id = new.id AND {table}.id = ANY(%s)",
            [json.dumps(values, default=datetime.isoformat), [row.pk for row in rows]],
        )


def storable(text: str, limit: int = 2000) -> str:
    """A runtime's words, without what PostgreSQL refuses in text."""
    return text[:limit].replace("\0", "").encode(errors="replace").decode()
