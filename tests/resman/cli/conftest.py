import pytest

from tests.support.api import serving
from tests.support.command_line import CommandLine
from tests.support.records import make_user


@pytest.fixture
def as_user(transactional_db):
    """Makes the command line of any user, against web in this process. No worker runs."""
    with serving() as origin:
        yield lambda user: CommandLine(origin, user)


@pytest.fixture
def by_admin(as_user):
    return as_user(make_user("admin", is_superuser=True))
