"""The stock `ssh`, into a job that is a process on this machine."""

import asyncio
import random
from threading import Thread

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from jobs.models import AuditEntry, SshKey
from jobs.sessions import public_keys, ssh_keys
from resman.local import ports
from resman.ssh import gateway, visitor
from tests.support.commands import is_running
from tests.support.records import make_job, make_user
from tests.support.sessions import PATIENCE, Screen, Ssh
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def ssh(job, tmp_path, caplog):
    """Its key is granted for the job."""
    loop = asyncio.new_event_loop()
    [listener] = ports.listen(["127.0.0.1"], 0)
    acceptor = loop.run_until_complete(gateway.Gateway().listen(listener, visitor.derived_host_key()))
    (thread := Thread(target=loop.run_forever, daemon=True)).start()
    client = Ssh(tmp_path, acceptor.get_port())
    ssh_keys.grant(job.owner, job, public_keys.parse(client.public_key), None)
    yield client
    loop.call_soon_threadsafe(acceptor.close)
    asyncio.run_coroutine_threadsafe(acceptor.wait_closed(), loop).result(PATIENCE)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    assert [each.getMessage() for each in caplog.get_records("call") if each.exc_info] == []


def test_a_command_gets_its_input_and_gives_its_streams_and_status(job, ssh):
    data = random.Random(1).randbytes(5 * 1024**2)
    done = ssh.run(job.address, "cat; echo $PLACE >&2; exit 6", stdin=data)
    assert (done.returncode, done.stderr, done.stdout == data) == (6, b"inside\n", True)
    entry = AuditEntry.objects.get(action="enter")
    assert (entry.actor, entry.token) == (job.owner.username, f"ssh {SshKey.objects.get().fingerprint}")
    assert (entry.address, entry.changes["way"]["new"]) == ("127.0.0.1", "ssh")


def test_a_shell_follows_the_window(job, ssh):
    with Screen(ssh.command(f"{job.pk}+0")) as screen:
        screen.type("stty size\n")
        screen.expect("31 101")
        screen.resize(12, 77)
        screen.type('until [ "$(stty size)" = "12 77" ]; do sleep 0.05; done; exit 8\n')
        assert screen.process.wait(PATIENCE) == 8


def test_a_key_opens_only_its_own_job_and_only_its_ports(job, ssh):
    other = make_job(job.owner, job.queue, job.application, hold=True)
    assert all(ssh.is_refused(user) for user in (other.pk, other.address, "nosana"))
    assert b"No container of replica 3" in ssh.run(f"{job.pk}+3", "true").stderr
    assert b"only subsystem is sftp" in ssh.run(job.pk, "netconf", flags=["-s"]).stderr
    forwarded = ssh.run(job.pk, flags=["-W", f"127.0.0.1:{ssh.port}"])
    assert (forwarded.returncode, forwarded.stdout) == (255, b"")
    assert b"forwarding failed" in forwarded.stderr  # the port is the gateway's, and not the job's
    assert b"forwarding failed" in ssh.run(job.pk, flags=["-oExitOnForwardFailure=yes", "-R0:127.0.0.1:1"]).stderr


@pytest.mark.parametrize(
    "shut_out",
    [
        pytest.param(lambda: SshKey.objects.all().delete(), id="revoked"),
        pytest.param(lambda: SshKey.objects.update(expires_at=timezone.now()), id="expired"),
        pytest.param(
            lambda: User.objects.filter(username="granter").update(is_active=False), id="its granter has left"
        ),
    ],
)
def test_an_open_session_ends_with_its_key(job, ssh, shut_out):
    SshKey.objects.update(granted_by=make_user("granter", is_superuser=True))  # the owner's leaving would end the job
    with Screen(ssh.command(job.pk, "echo $$; exec sleep 300")) as screen:
        screen.expect("\n")
        pid = int(screen.output)
        shut_out()
        assert screen.process.wait(PATIENCE) == 255
    wait_for(lambda: not is_running(pid), "the command to end")
    assert ssh.is_refused(job.pk)


def test_the_host_key_follows_the_secret_key(settings):
    first, again = (visitor.derived_host_key().get_fingerprint() for _ in range(2))
    settings.SECRET_KEY = "another"
    assert first == again != visitor.derived_host_key().get_fingerprint()
