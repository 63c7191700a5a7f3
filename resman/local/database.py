"""What `resman up` does in the database. Import it only after `django.setup()`."""

import contextlib
import logging
from collections.abc import Iterator

import psycopg
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection

from jobs.access import is_administrator
from jobs.hosts.liveness import live_workers
from jobs.models import Queue
from resman.accounts import tokens
from resman.local.errors import LocalError

logger = logging.getLogger(__name__)

MIGRATION_LOCK = 0x7265736D616E  # "resman"


@contextlib.contextmanager
def exclusive_setup() -> Iterator[None]:
    """Has installations that share a database set it up in turn."""
    try:
        # Outside the pool, which would report a timeout in place of the server's own words.
        guard = psycopg.connect(**{**connection.get_connection_params(), "autocommit": True})
    except psycopg.Error as error:
        raise LocalError(f"Cannot use the database of RESMAN_DATABASE_URL: {error}") from error
    with guard:
        guard.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK])
        yield


def migrate() -> None:
    call_command("migrate", verbosity=0, interactive=False)


def ensure_administrator(username: str, password: str, token: str) -> str:
    """Returns a token that works: the given one if it still does. Leaves an existing user as it is."""
    user = User.objects.filter(username=username).first() or User.objects.create_superuser(username, None, password)
    if not is_administrator(user):
        logger.warning("The user %s is not an active administrator, so there is no RESMAN_TOKEN.", username)
        return ""
    return token if tokens.authenticate(token) else tokens.issue(user, "resman up")[1]


def has_queues() -> bool:
    return Queue.objects.current().exists()


def worker_is_live(name: str) -> bool:
    return live_workers().filter(name__contains=name).exists()


def disconnect() -> None:
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
