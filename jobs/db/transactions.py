"""Database habits for long-lived threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import ParamSpec

from django.db import OperationalError, connection, models, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from psycopg.errors import DeadlockDetected

from jobs.db import sql

Arguments = ParamSpec("Arguments")
DEADLOCK_RETRIES = 3

# A process that freezes inside a transaction loses its locks, and no one waits for a lock much longer than that.
BOUNDS = "set_config('idle_in_transaction_session_timeout', '15s', true), set_config('lock_timeout', '20s', true)"


@contextmanager
def bounded_transaction(*, savepoint: bool = False) -> Iterator[None]:
    """Begin a transaction, or join the one that is open. Only with a savepoint does that one outlive an error."""
    joining = connection.in_atomic_block
    with transaction.atomic(savepoint=savepoint):
        if not joining:
            sql.run(f"SELECT {BOUNDS}")
        yield


@contextmanager
def one_moment() -> Iterator[None]:
    """Make every read see the database as the first one did. Inside an open transaction, that one's rules apply."""
    joining = connection.in_atomic_block
    with transaction.atomic(savepoint=False):
        if not joining:
            sql.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Hand this thread's connection back to the pool afterwards, so that threads may outnumber connections."""
    try:
        yield
    finally:
        if not connection.in_atomic_block:
            connection.close()


def retrying_deadlocks(change: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For a change that a person waits on. Following dependencies locks jobs out of order, so one may be aborted."""

    @wraps(change)
    def retrying(*arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        for _ in range(DEADLOCK_RETRIES):
            try:
                return change(*arguments, **options)
            except OperationalError as error:
                if connection.in_atomic_block or not isinstance(error.__cause__, DeadlockDetected):
                    raise
        return change(*arguments, **options)

    return retrying


def is_migrated() -> bool:
    return _last_migrations() <= MigrationRecorder(connection).applied_migrations().keys()


@cache
def _last_migrations() -> frozenset[tuple[str, str]]:
    return frozenset(MigrationLoader(None).graph.leaf_nodes())


def reserve_ids(model: type[models.Model], count: int) -> list[int]:
    statement = f"SELECT nextval('{model._meta.db_table}_id_seq') FROM generate_series(1, %(count)s::int)"
    return [pk for (pk,) in sql.run(statement, count=count)]


def storable(text: str, limit: int = 2000) -> str:
    """A runtime's words, without what PostgreSQL refuses in text."""
    return text[:limit].replace("\0", "").encode(errors="replace").decode()
