"""Copies of the test database, made with PostgreSQL's own programs."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psycopg
import pytest
from django.db import connection

from jobs import installation
from resman.local.account import Account
from resman.local.ports import free_port
from resman.local.postgres import LOCALE, NAME, Postgres
from resman.local.programs import find_postgres
from tests.support.services import FAST_AND_UNSAFE

SETTINGS = FAST_AND_UNSAFE | {"synchronous_commit": "on"}  # so that a crash loses no commit


@dataclass(frozen=True)
class Database:
    server: Postgres
    name: str

    @property
    def url(self):
        return f"{self.server.url.rpartition('/')[0]}/{self.name}"

    def execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as own:
            cursor = own.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    @contextmanager
    def in_use(self):
        """Have this process use it in the place of the test database."""
        before = {name: connection.settings_dict[name] for name in ("PORT", "NAME")}
        _reconnect(PORT=self.server.port, NAME=self.name)
        try:
            yield
        finally:
            _reconnect(**before)


def _reconnect(**address):
    connection.close()
    connection.settings_dict.update(address)
    connection.close_pool()
    installation.key.cache_clear()


class Copies:
    def __init__(self, server, folder, cleanup):
        self.original = Database(server, connection.settings_dict["NAME"])
        self.programs = find_postgres(Account(os.getuid(), os.getgid()))
        self._folder, self._cleanup, self._numbers = folder, cleanup, count()

    def run(self, program, *arguments, **options):
        subprocess.run([self.programs / program, *arguments], check=True, **options)

    def dump(self):
        path = self._folder / f"{next(self._numbers)}.dump"
        self.run("pg_dump", "--format", "custom", "--file", path, self.original.url)
        return path

    def restore(self, dump, database, *options):
        self.run("pg_restore", "--no-owner", *options, "--dbname", database.url, dump)
        return database

    def try_restore_over_the_original(self, dump):
        """It may deadlock with a worker."""
        with suppress(subprocess.CalledProcessError):
            return self.restore(dump, self.original, "--clean", "--single-transaction")

    def empty_database(self):
        return self._database("template0")

    def by_template(self):
        """PostgreSQL wants no one else in the original."""
        _reconnect()
        return self._database(self.original.name)

    def _database(self, template):
        name, outside = f"{self.original.name}_copy", Database(self.original.server, NAME)
        outside.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        self._cleanup.callback(outside.execute, f"DROP DATABASE {name} WITH (FORCE)")
        return Database(self.original.server, name)

    def empty_server(self):
        return Database(self.start(self.new_server()), "resman")

    def of_the_files(self, *options):
        """A server that is not started yet."""
        server = self.new_server()
        quickly = ["--checkpoint=fast", "--no-sync", "--no-manifest"]
        self.run("pg_basebackup", "--pgdata", server.data, *quickly, *options, "--dbname", self.original.url)
        return server

    def upgraded(self, old):
        """A new server, not started, that pg_upgrade has filled from a stopped one."""
        account, new = Account.unprivileged(), self.new_server()
        account.give(new.folder)
        as_owner = account.process_options() | {"cwd": new.folder}
        self.run(
            "initdb", "-D", new.data, "-U", NAME, "-A", "trust", "-E", "UTF8", f"--locale={LOCALE}", "-N", **as_owner
        )
        ports = ["--old-port", str(old.port), "--new-port", str(new.port)]
        folders = ["--old-datadir", old.data, "--new-datadir", new.data, "--old-bindir", self.programs]
        (old.data / "pg_hba.conf").write_text("local all all trust\n")
        self.run("pg_upgrade", *folders, *ports, "--username", NAME, "--link", "--new-options=-F", **as_owner)
        return new

    def crash(self, server):
        """As in a power cut, it stops with no checkpoint, and recovers from its log at the next start."""
        server.stop_signal = signal.SIGQUIT
        server.stop()

    def opened(self, server):
        return Database(self.start(server), self.original.name)

    def new_server(self):
        (folder := self._folder / str(next(self._numbers))).mkdir()
        return Postgres(folder, free_port(), self.original.server.password, SETTINGS)

    def start(self, server):
        self._cleanup.callback(server.stop)
        server.start()
        server.wait_until_ready()
        return server


@pytest.fixture
def copies(transactional_db, postgres_server):
    with tempfile.TemporaryDirectory(prefix="resman-copies-") as folder, ExitStack() as cleanup:
        Path(folder).chmod(0o711)
        yield Copies(postgres_server, Path(folder), cleanup)
