import os
import pwd
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

from resman.local.ports import LOOPBACK, claim, free_port
from tests.support.commands import RESMAN, Up, is_running, run_resman
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

SECRETS = ("RESMAN_TOKEN", "RESMAN_SECRET_KEY", "RESMAN_ADMIN_PASSWORD", "RESMAN_DATABASE_URL", "RESMAN_REDIS_URL")


def application_names(up):
    return [application["name"] for application in up.request("GET", "/applications?limit=10").json()]


def test_data_outlasts_sigterm_and_sigkill_and_no_process_does(tmp_path):
    folder = tmp_path / "my data"
    with Up(folder, RESMAN_ALLOW_PROCESS_PLUGIN="1") as first:
        assert stat.S_IMODE((folder / "env").stat().st_mode) == 0o600
        assert first.env["RESMAN_PROCESS_DIR"] == str(folder / "process")
        assert first.env["RESMAN_STORAGE_URL"] == (folder / "storage").as_uri()
        assert first.env["RESMAN_ALLOW_PROCESS_PLUGIN"] == "1"
        with psycopg.connect(first.env["RESMAN_DATABASE_URL"]) as connection:
            assert connection.execute("SELECT count(*) FROM jobs_worker").fetchone() == (1,)
        assert first.request("POST", "/applications", json={"name": "kept", "version": "1"}).status_code == 200

        rival = run_resman("up", "--data-dir", folder, "--port", 0)
        assert rival.returncode == 1
        assert f"Another `resman up` (process {first.process.pid})" in rival.stderr
        assert (folder / "env").exists()

        assert set(first.pids()) == {"up", "postgres", "redis", "web", "worker"}
        assert first.stop() == 0
        assert not (folder / "env").exists()
        assert not any(map(is_running, first.pids().values()))
    written = first.output + "".join(log.read_text() for log in folder.glob("*.log"))
    assert [name for name in SECRETS if first.env[name] in written] == []

    with Up(folder, "--no-worker") as second:
        assert application_names(second) == ["kept"]
        second.stop(signal.SIGKILL)
    if sys.platform == "linux":  # elsewhere the next run ends them
        wait_for(lambda: not any(map(is_running, second.pids().values())), "the children to end")

    folder = folder.rename(tmp_path / "moved")
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data" / "state.json").touch()  # as if it had been copied
    with Up(folder, "--no-worker", **first.env) as third:  # from a shell that has read the env file
        assert third.env["RESMAN_STORAGE_URL"] == (folder / "storage").as_uri()
        assert application_names(third) == ["kept"]
        assert third.env["RESMAN_TOKEN"] == first.env["RESMAN_TOKEN"]
        assert third.env["RESMAN_SECRET_KEY"] == first.env["RESMAN_SECRET_KEY"]
        assert third.stop(signal.SIGINT) == 0


def test_it_uses_the_servers_it_is_given_and_restarts_a_child(tmp_path, transactional_db, service_env):
    with Up(tmp_path, "--no-worker", **service_env) as up:
        assert set(up.pids()) == {"up", "web"}
        for name in ("RESMAN_DATABASE_URL", "RESMAN_REDIS_URL", "RESMAN_SECRET_KEY"):
            assert up.env[name] == service_env[name]
        assert "RESMAN_STORAGE_URL" not in up.env  # that database's other workers would not see a folder of ours
        killed = up.pids()["web"]
        os.kill(killed, signal.SIGKILL)
        wait_for(lambda: not is_running(killed), "the web process to end")
        with pytest.raises(OSError, match="in use"):  # or the commands that find it would send a stranger the token
            claim(int(up.env["RESMAN_URL"].rpartition(":")[2]))
        wait_for(lambda: up.pids().get("web", killed) != killed, "a new web process")
        up.wait_until_serving()
    assert "web was killed by signal 9; starting it again" in up.output


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run without root")
def test_it_runs_without_root():
    user = pwd.getpwnam("nobody").pw_uid
    try:
        subprocess.run([*RESMAN, "--help"], user=user, capture_output=True, check=True)
    except (PermissionError, subprocess.CalledProcessError):
        pytest.skip("the user nobody cannot read this Python or this checkout")
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, user, -1)
        with Up(Path(home) / "data", user=user, HOME=home) as up:
            assert application_names(up) == []
            assert up.stop() == 0


def test_a_busy_port_is_refused(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as server:
        port = server.getsockname()[1]
        result = run_resman("up", "--data-dir", tmp_path, "--port", port)
    assert result.returncode == 1
    assert result.stderr == f"Error: Cannot listen on port {port}: Address already in use. Choose another --port.\n"


@pytest.mark.parametrize(("name", "scheme"), [("RESMAN_DATABASE_URL", "postgresql"), ("RESMAN_REDIS_URL", "redis")])
def test_a_server_that_does_not_answer_is_named(tmp_path, transactional_db, service_env, name, scheme):
    url = f"{scheme}://user:hidden@{LOOPBACK}:{free_port()}/0"
    result = run_resman("up", "--data-dir", tmp_path, "--port", 0, **{**service_env, name: url})
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot use")
    assert name in result.stderr
    assert "hidden" not in result.stderr
    assert not (tmp_path / "env").exists()
