"""Where the client finds its address and token."""

import json
import stat
import subprocess
import sys

import pytest

from resman.client import Client, ConfigurationError, UnreachableError, credentials
from resman.client.credentials import Credentials, save_login
from resman.client.running import Running, announced, running

UP = Running("http://127.0.0.1:1", "of-up", "/data")
LOGIN = Credentials("https://team.test", "of-login")
KILLED = """
import os
from resman.client.running import Running, announced
with announced(Running("http://127.0.0.1:1", "secret", "/data")):
    os._exit(0)
"""


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in ("RESMAN_URL", "RESMAN_TOKEN", "RESMAN_CA_CERTIFICATE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "resman"


def found(**given):
    return (result := credentials.find(**given)).url, result.token


def test_the_environment_wins_over_a_login_and_a_login_over_a_running_up(monkeypatch):
    with announced(UP):
        assert found() == (UP.url, UP.token)
        assert found(token="mine") == (UP.url, "mine")
        save_login(LOGIN)
        assert found() == (LOGIN.url, LOGIN.token)
        monkeypatch.setenv("RESMAN_URL", f"{UP.url}/")
        assert found() == (UP.url, UP.token)
        monkeypatch.setenv("RESMAN_URL", "https://other.test")
        with pytest.raises(ConfigurationError, match="Set RESMAN_TOKEN too"):
            found()
        monkeypatch.setenv("RESMAN_TOKEN", "given")
        assert found() == ("https://other.test", "given")


def test_of_several_that_run_one_must_be_chosen():
    other = Running("http://127.0.0.1:2", "of-other", "/other")
    with announced(UP), announced(other):
        with pytest.raises(ConfigurationError, match=r"Set RESMAN_URL to one of: .*127.0.0.1:2 \(in /other\)"):
            found()
        assert found(url=other.url) == (other.url, other.token)


def test_the_token_is_private_and_goes_with_its_up(config):
    with announced(UP):
        assert {stat.S_IMODE(path.stat().st_mode) for path in [config, *config.rglob("*")]} == {0o700, 0o600}
    assert list(config.rglob("*.json")) == []


def test_one_that_was_killed_is_not_found_and_its_file_is_removed(config):
    subprocess.run([sys.executable, "-c", KILLED], check=True)
    [left] = config.rglob("*.json")
    assert running() == []
    with announced(UP):
        assert not left.exists()


def test_one_on_another_machine_with_the_same_home_is_not_found(monkeypatch):
    with announced(UP):
        monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
        assert running() == []


def test_nothing_goes_to_the_port_of_an_up_that_has_stopped(endpoint):
    up = Running(endpoint.url, "secret", "/data")
    with announced(up):
        client = Client(retry_seconds=0)
    with client:
        for use in (lambda: client.request("GET", "/me"), lambda: client.authorization):
            with pytest.raises(UnreachableError, match="its `resman up` has stopped"):
                use()
        assert endpoint.requests == []
        with announced(up):  # as after a restart
            assert client.authorization == "Bearer secret"


def test_a_login_without_a_certificate_still_reads(config):
    config.mkdir()
    (config / "login.json").write_text(json.dumps({"url": LOGIN.url, "token": LOGIN.token}))
    assert credentials.find() == LOGIN
