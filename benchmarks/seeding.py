"""A long history, made in SQL by copying the rows of two real jobs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg

Connection = psycopg.Connection[Any]

ROOM_FOR_OTHERS = 1_000_000  # ids, since the sequences of steps and attempts may be ahead of that of jobs
SECONDS_APART = 10
JOBS_PER_RUN = 100
TEAMS = ("vision", "speech", "search")
COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"
PLAIN_INDEXES = """
    SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
    WHERE indrelid = %s::regclass AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid)
"""
TABLES = ("jobs_job", "jobs_event", "jobs_attempt", "jobs_step")


@dataclass(frozen=True)
class History:
    """Jobs came at a steady rate, and retention has kept up. One in 13 failed. The newest are pending."""

    ended: int
    pending: int
    ended_original: int
    pending_original: int
    queue_ids: Sequence[int]
    owner_ids: Sequence[int]

    def id_of(self, number: int) -> int:
        """Of the job with that number, from 1, and of its step and attempt."""
        return self.pending_original + ROOM_FOR_OTHERS + number

    def copy_into(self, table: str, database: Connection) -> None:
        columns = [name for (name,) in database.execute(COLUMNS, [table])]
        link = "id" if table == "jobs_job" else "job_id"
        last = self.ended + self.pending
        for original, numbers, changes in (
            (self.ended_original, f"1, {self.ended}", self._of_all(table) | self._of_ended()),
            (self.pending_original, f"{self.ended + 1}, {last}", self._of_all(table)),
        ):
            kept = [name for name in columns if name in changes or name != "id"]
            database.execute(
                f"WITH original AS MATERIALIZED (SELECT * FROM {table} WHERE {link} = {original})"
                f" INSERT INTO {table} ({', '.join(kept)}) SELECT {', '.join(changes.get(it, it) for it in kept)}"
                f" FROM generate_series({numbers}) AS n, LATERAL (SELECT * FROM original WHERE n > 0 OFFSET 0) AS row"
            )

    def _of_all(self, table: str) -> dict[str, str]:
        pk = f"{self.id_of(0)} + n"
        created = f"now() - make_interval(secs => 60 + greatest({self.ended} - n, 0) * {SECONDS_APART})"
        name = "'resman-copy-' || lpad(n::text, 8, '0')"
        return {
            "jobs_job": {
                "id": pk,
                "internal_id": name,
                "address": "translate(md5(n::text), '0', 'z')",  # base58 has no zero
                "queue_id": _one_of(self.queue_ids, "n"),
                "owner_id": _one_of(self.owner_ids, f"n / {len(self.queue_ids)}"),
                "labels": f"jsonb_build_object('team', {_one_of(TEAMS, 'n')}, 'run', (n / {JOBS_PER_RUN})::text)",
                "created_at": created,
            },
            "jobs_step": {"id": pk, "job_id": pk},
            "jobs_attempt": {"id": pk, "job_id": pk, "step_id": pk, "container_name": name, "created_at": created},
            "jobs_event": {"job_id": pk, "created_at": created},
        }[table]

    def _of_ended(self) -> dict[str, str]:
        age = f"({self.ended} - n) * {SECONDS_APART}"
        outcome = "CASE WHEN n % 13 = 0 THEN 'failed' ELSE 'succeeded' END"
        cleaned = f"{age} > {7 * 86400 - 3600}"
        return {
            **dict.fromkeys(["status", "state"], outcome),
            **dict.fromkeys(["clean_requested", "cleaned", "remove_requested", "removed"], cleaned),
            **dict.fromkeys(
                ["started_at", "finished_at", "status_updated_at"], f"now() - make_interval(secs => {age})"
            ),
            "reason_code": "CASE WHEN n % 13 = 0 THEN 'exit_code' END",
            "exit_code": "(n % 13 = 0)::int",
            "log_expired": f"{age} > {90 * 86400 - 3600}",
        }


def _one_of(choices: Sequence[object], number: str) -> str:
    return f"(ARRAY{list(choices)})[1 + {number} % {len(choices)}]"


def seed(url: str, history: History) -> None:
    """Leaves the database as autovacuum would, with nothing still to write. It needs a superuser."""

    def fill(table: str) -> None:
        with psycopg.connect(url, autocommit=True) as database:
            database.execute("SET session_replication_role = replica")  # checks no foreign key
            database.execute("SET maintenance_work_mem = '512MB'; SET work_mem = '64MB'; SET jit = off")
            with database.transaction(), without_indexes(table, database):
                history.copy_into(table, database)
                database.execute(f"SELECT setval('{table}_id_seq', max(id)) FROM {table}")
            database.execute(f"VACUUM ANALYZE {table}")

    with psycopg.connect(url, autocommit=True) as database, ThreadPoolExecutor(2) as threads:
        list(threads.map(fill, TABLES))
        database.execute("CHECKPOINT")


@contextmanager
def without_indexes(table: str, database: Connection) -> Iterator[None]:
    indexes = database.execute(PLAIN_INDEXES, [table]).fetchall()
    for name, _ in indexes:
        database.execute(f"DROP INDEX {name}")
    yield
    for _, definition in indexes:
        database.execute(definition)
