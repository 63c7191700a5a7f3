"""A private PostgreSQL and Redis for each run of pytest, started when the first test needs the database."""

import os
import secrets
import sys
import tempfile
from pathlib import Path

import pytest
from django.conf import settings
from django.db import connection

from resman.local.ports import LOOPBACK, free_port
from resman.local.postgres import Postgres
from resman.local.redis import Redis
from resman.postgresql.timeouts import Breaker
from tests.support import schema

FAST_AND_UNSAFE = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off", "max_connections": "300"}


@pytest.fixture(scope="session")
def services_folder():
    with tempfile.TemporaryDirectory(prefix="resman-test-") as folder:
        yield Path(folder)


def _serve(server):
    try:
        server.start()
        server.wait_until_ready()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def postgres_server(services_folder):
    yield from _serve(Postgres(services_folder, free_port(), secrets.token_hex(16), FAST_AND_UNSAFE))


@pytest.fixture(scope="session")
def redis_server(services_folder):
    yield from _serve(Redis(services_folder, free_port(), secrets.token_hex(16)))


@pytest.fixture(scope="session")
def django_db_keepdb():
    """Django is to use the database that `django_db_modify_db_settings` has made."""
    return True


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres_server, redis_server, services_folder, pytestconfig):
    """pytest-django asks for this before it sets the test database up."""
    database = settings.DATABASES["default"]
    database.update(HOST=LOOPBACK, PORT=postgres_server.port, USER="resman", PASSWORD=postgres_server.password)
    database["OPTIONS"].pop("host", None)
    settings.RESMAN_REDIS_URL = os.environ["RESMAN_REDIS_URL"] = redis_server.url
    os.environ["RESMAN_PROCESS_DIR"] = str(services_folder / "process")
    schema.create_database(postgres_server, f"test_{database['NAME']}", pytestconfig.cache.mkdir("schema"))


@pytest.fixture(scope="session")
def service_env(django_db_setup, postgres_server):
    """The variables with which a subprocess uses the test database and Redis. Use it with `transactional_db`."""
    server_url = postgres_server.url.rpartition("/")[0]
    shared = ("RESMAN_SECRET_KEY", "RESMAN_REDIS_URL", "RESMAN_PROCESS_DIR", "RESMAN_ALLOW_PROCESS_PLUGIN")
    return {
        "DJANGO_SETTINGS_MODULE": "resman.settings",
        "RESMAN_DATABASE_URL": f"{server_url}/{connection.settings_dict['NAME']}",
        **{name: os.environ[name] for name in shared},
    }


@pytest.fixture(autouse=True, scope="session")
def _own_state_folder(tmp_path_factory):
    """Where the client notes the outputs that it has fetched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _new_breaker(monkeypatch):
    """Web turns it on for its whole process, which here also runs later tests and their workers."""
    monkeypatch.setattr("resman.postgresql.timeouts.breaker", Breaker())


@pytest.fixture(autouse=True)
def _forget_installation_key():
    """The key is cached for the life of a process, but its row lasts for one test."""

    def forget():
        if installation := sys.modules.get("jobs.installation"):
            installation.key.cache_clear()

    forget()
    yield
    forget()
