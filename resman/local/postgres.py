"""A private PostgreSQL server: on loopback, behind a password, with its data in the folder."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import psycopg

from resman.local import programs
from resman.local.account import Account
from resman.local.child import Child, end_with_parent
from resman.local.errors import LocalError
from resman.local.ports import LOOPBACK

NAME = "resman"  # of the role and of the database
LOCALE = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"


class Postgres(Child):
    stop_signal = signal.SIGINT  # on SIGTERM it would wait for its clients
    stop_seconds = 30.0

    def __init__(self, folder: Path, port: int, password: str, settings: Mapping[str, str] | None = None) -> None:
        super().__init__("postgres", folder)
        self.port = port
        self.password = password
        self.data = folder / "postgres"
        self.settings = {
            "listen_addresses": LOOPBACK,
            "port": str(port),
            "unix_socket_directories": "",
            # A failed statement's text and values may hold a job's secrets.
            "log_min_error_statement": "panic",
            "log_error_verbosity": "terse",
            **(settings or {}),
        }

    @property
    def url(self) -> str:
        return self._url_of(NAME)

    def launch(self) -> None:
        account = self._account()
        major = int((self.data / "PG_VERSION").read_text()) if self.data.exists() else None
        folder = programs.find_postgres(account, major)
        if major is None:
            self._create_data(folder / "initdb", account)
        self._remove_stale_lock()
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        with _way_into(self.data, account) as (path, descriptor):
            self.spawn([folder / "postgres", "-D", path, *settings], [descriptor], **account.process_options())

    def answers(self) -> bool:
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        with self._connect() as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [NAME]).rowcount:
                connection.execute(f"CREATE DATABASE {NAME}")

    def _url_of(self, database: str) -> str:
        return f"postgresql://{NAME}:{self.password}@{LOOPBACK}:{self.port}/{database}"

    def _connect(self) -> psycopg.Connection:
        return psycopg.connect(self._url_of("postgres"), autocommit=True, connect_timeout=5)

    def _account(self) -> Account:
        """Whoever owns the data, so that it opens again after the machine's accounts have changed."""
        if os.geteuid() == 0 and self.data.exists() and (status := self.data.stat()).st_uid != 0:
            return Account(status.st_uid, status.st_gid)
        account = Account.unprivileged()
        if not account.is_ours and self.data.exists():  # root has copied it here
            for path in (*self.data.rglob("*"), self.data):
                os.chown(path, account.uid, account.gid, follow_symlinks=False)
        return account

    def _create_data(self, initdb: Path, account: Account) -> None:
        draft = self.folder / "postgres.new"  # an interrupted run leaves nothing that passes for data
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        account.give(draft)
        with tempfile.TemporaryFile(buffering=0) as password, _way_into(draft, account) as (path, descriptor):
            password.write(self.password.encode())
            password.seek(0)
            account.give(password.fileno())
            options = [f"--username={NAME}", f"--pwfile=/dev/fd/{password.fileno()}", "--auth=scram-sha-256"]
            options += ["--encoding=UTF8", f"--locale={LOCALE}"]
            options += ["--no-sync"] if self.settings.get("fsync") == "off" else []
            result = subprocess.run(
                [initdb, "-D", path, *options],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                pass_fds=(descriptor, password.fileno()),
                start_new_session=True,
                preexec_fn=end_with_parent(signal.SIGKILL),
                **account.process_options(),
            )
        if result.returncode:
            raise LocalError(f"Could not make a database in {self.data}: {result.stderr.decode(errors='replace')}")
        draft.rename(self.data)

    def _remove_stale_lock(self) -> None:
        """PostgreSQL trusts the number in its lock file, which a zombie or, after a reboot, any process may have."""
        lock = self.data / "postmaster.pid"
        if lock.exists() and lock.read_bytes().split(b"\n")[0] in (b"", str(self.previous_pid).encode()):
            lock.unlink()


@contextlib.contextmanager
def _way_into(folder: Path, account: Account) -> Iterator[tuple[str, int]]:
    """A path by which the account reaches the folder, and the descriptor that its process must inherit for that.

    The folders above, such as /root, may be closed to the account, and are not ours to open. Linux's link to an
    open descriptor leads straight to the folder, and grants nothing else.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        is_direct = account.is_ours or sys.platform != "linux"
        yield (str(folder) if is_direct else f"/proc/self/fd/{descriptor}"), descriptor
    finally:
        os.close(descriptor)
