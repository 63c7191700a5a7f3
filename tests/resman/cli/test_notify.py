import json

import pytest
from click.testing import CliRunner

from resman.accounts import tokens
from resman.cli import main
from tests.support.api import serving
from tests.support.engine import running_worker
from tests.support.records import make_user

pytestmark = pytest.mark.slow


def test_channels_are_added_tried_and_removed(transactional_db, quick_timers, endpoint, mail_server):
    def resman(*arguments, exit_code=0, **options):
        result = CliRunner().invoke(main, ["notify", *arguments], env=env, **options)
        assert result.exit_code == exit_code, result.output
        assert "hidden-token" not in result.output
        return result

    with serving() as origin, running_worker():
        env = {"RESMAN_URL": origin, "RESMAN_TOKEN": tokens.issue(make_user(), "test")[1]}
        assert "You have no channel" in resman("test", exit_code=1).stderr
        broken = resman("add", input=f"{endpoint.url}/404/hidden-token\n").stdout.strip()
        mail = resman("add", "ada@example.org").stdout.strip()
        assert resman("test", exit_code=1).stdout.splitlines() == [
            f"Channel {broken}: failed: the endpoint answered 404",
            f"Channel {mail}: delivered",
        ]
        assert "the endpoint answered 404" in resman("list").stdout
        resman("remove", broken)
        assert [each["target"] for each in json.loads(resman("list", "--json").stdout)] == ["ada@example.org"]
        resman("test")
    assert len(mail_server.mails) == 2
