"""Overlaps two transactions in a chosen order. Use it with `transactional_db`."""

from concurrent.futures import ThreadPoolExecutor

from django.db import connection, transaction

from tests.support.waiting import wait_for


def overlap(first, second):
    """Do `first`, and commit it only when `second`, on another connection, waits for it or is done.

    Return the future of `second`, and whether it waited.
    """

    def run_second():
        try:
            return second()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        first()
        future = pool.submit(run_second)
        wait_for(lambda: future.done() or _blocks_another(), "the second transaction to wait or end")
        waited = not future.done()
    return future, waited


def _blocks_another():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))")
        return cursor.fetchone() is not None
