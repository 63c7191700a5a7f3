"""Starts and stops everything that an installation needs, in order."""

import logging
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn, Self

import django

from resman import environment
from resman.client import ConfigurationError, credentials
from resman.client.running import Running, announced
from resman.diagnosis.disk import full_folder
from resman.local import ports, signals
from resman.local.child import Child
from resman.local.folder import DataFolder, State, is_own_storage
from resman.local.listeners import Addresses, Listeners
from resman.local.ports import LOOPBACK
from resman.local.postgres import Postgres
from resman.local.redis import Redis, check_reachable
from resman.local.services import Web, Worker
from resman.local.supervisor import Supervisor

logger = logging.getLogger(__name__)

ADMIN_USER = "admin"
SUPERVISION_SECONDS = 0.25


class Installation:
    """Ready inside a `with` block. It sets this process's environment and sets up Django, so a process runs one."""

    listeners: Listeners

    def __init__(self, data_dir: Path, addresses: Addresses, with_worker: bool = True) -> None:
        self.folder = DataFolder(data_dir)
        self.variables: dict[str, str] = {}
        self.has_queues = False
        self._addresses = addresses
        self._with_worker = with_worker
        self._sockets, self._announcement = ExitStack(), ExitStack()
        self._supervisor = Supervisor()
        self._database_dir: Path | None = None  # if the server is ours
        self._full_folder: Path | None = None

    def __enter__(self) -> Self:
        self.folder.acquire()
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with signals.uninterrupted():
            self._announcement.close()
            self.folder.withdraw_env()
            self._supervisor.stop()
            self._sockets.close()
            self.folder.release()

    @property
    def url(self) -> str:
        return self.listeners.local_url

    def is_found_by_commands(self) -> bool:
        """It is not if the environment or a saved login names another resman, or if several run here."""
        try:
            return credentials.find().url in (self.url, self.listeners.public_url)
        except (ConfigurationError, OSError, RuntimeError):
            return False

    def supervise(self) -> NoReturn:
        while True:
            signals.interrupt_if_asked()
            self._look_at_disk()
            self._supervisor.restart_ended()
            time.sleep(SUPERVISION_SECONDS)

    def _look_at_disk(self) -> bool:
        """Says when it has become full or has room again. Returns whether it is full."""
        full = full_folder(self._database_dir) if self._database_dir else None
        if full and not self._full_folder:
            logger.warning("The disk of %s is full. Work goes on once there is room.", full.resolve())
        elif self._full_folder and not full:
            logger.warning("The disk of %s has room again.", self._full_folder.resolve())
        self._full_folder = full
        return full is not None

    def _start(self) -> None:
        for name in ("web", "worker"):  # one of a killed run may still hold the port
            Child(name, self.folder.path).end_leftover()
        self.listeners = Listeners(self._addresses, self.folder.path, self._sockets)
        state = self.folder.load_state(_given("RESMAN_SECRET_KEY"))
        settings = {
            "RESMAN_SECRET_KEY": _given("RESMAN_SECRET_KEY") or state.secret_key,
            "RESMAN_PROCESS_DIR": str(Path(_given("RESMAN_PROCESS_DIR") or self.folder.path / "process").absolute()),
            **self._start_servers(state),
        }
        if storage_url := self._storage_url():
            settings["RESMAN_STORAGE_URL"] = storage_url
        if allowed := _given("RESMAN_ALLOW_PROCESS_PLUGIN"):
            settings["RESMAN_ALLOW_PROCESS_PLUGIN"] = allowed
        if hosts := environment.words("RESMAN_ALLOWED_HOSTS"):
            settings["RESMAN_ALLOWED_HOSTS"] = ",".join(dict.fromkeys([*hosts, LOOPBACK]))
        os.environ.update(settings | self.listeners.settings())
        if self._database_dir:
            os.environ["RESMAN_DATABASE_DIR"] = str(self._database_dir)
        self._start_services(state)
        self.variables = {
            "RESMAN_URL": self.url,
            **({"RESMAN_TOKEN": state.token} if state.token else {}),
            "RESMAN_ADMIN_USER": ADMIN_USER,
            "RESMAN_ADMIN_PASSWORD": state.admin_password,
            **settings,
        }
        if state.token:
            self._announce(state.token)
        self.folder.write_env(self.variables)

    def _announce(self, token: str) -> None:
        try:
            self._announcement.enter_context(announced(Running(self.url, token, str(self.folder.path))))
        except (OSError, RuntimeError) as error:  # the second is for a user who has no home folder
            logger.warning("Your other commands will not find this resman by themselves: %s", error)

    def _storage_url(self) -> str:
        """Another's database may have workers on other machines, which would not see a folder of ours."""
        given = _given("RESMAN_STORAGE_URL")
        # A shell that has read an env file names that data folder's storage, and this may be a copy of the folder.
        if self._database_dir and (not given or is_own_storage(given)):
            return self.folder.storage_path.as_uri()
        return given

    def _start_servers(self, state: State) -> dict[str, str]:
        # A shell that has read our own env file names our own servers, and those are still ours to start.
        database_url = _given("RESMAN_DATABASE_URL")
        if not database_url or state.postgres_password in database_url:
            state.postgres_port = self._server_port("postgres", state.postgres_port)
            postgres = Postgres(self.folder.path, state.postgres_port, state.postgres_password)
            self._database_dir = postgres.data
            while self._look_at_disk():
                signals.interrupt_if_asked()
                time.sleep(SUPERVISION_SECONDS)
            self._supervisor.start(postgres)
            database_url = postgres.url
        redis_url = _given("RESMAN_REDIS_URL")
        if not redis_url or state.redis_password in redis_url:
            state.redis_port = self._server_port("redis", state.redis_port)
            redis = Redis(self.folder.path, state.redis_port, state.redis_password)
            self._supervisor.start(redis)
            redis_url = redis.url
        else:
            check_reachable(redis_url)
        return {"RESMAN_DATABASE_URL": database_url, "RESMAN_REDIS_URL": redis_url}

    def _server_port(self, name: str, last_port: int) -> int:
        Child(name, self.folder.path).end_leftover()
        return ports.free_port(last_port)

    def _start_services(self, state: State) -> None:
        django.setup()
        from resman.local import database

        try:
            with database.exclusive_setup():
                database.migrate()
                state.token = database.ensure_administrator(ADMIN_USER, state.admin_password, state.token)
            self.folder.save_state(state)
            workers = [Worker(self.folder.path, database.worker_is_live)] if self._with_worker else []
            self._supervisor.start(*workers, Web(self.folder.path, self.listeners))
            self.has_queues = database.has_queues()
        finally:
            database.disconnect()


def _given(name: str) -> str:
    return os.environ.get(name, "").strip()
