"""Forwarded ports, into a job that is a process on this machine."""

import random
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import click
import pytest
from django.utils import timezone

from jobs import control
from jobs.catalogue import grants
from jobs.models import AuditEntry, Job
from resman.accounts.models import Token
from resman.cli.inside_options import port_pairs
from resman.client import ForbiddenError
from resman.local.ports import free_port
from tests.support.commands import RESMAN
from tests.support.engine import await_job
from tests.support.inside import Laptop, await_line, exchange
from tests.support.records import make_user
from tests.support.sessions import PATIENCE

pytestmark = pytest.mark.slow

# It answers only once the request has ended.
REVERSER = """
import socket, sys, threading
def serve(connection):
    with connection, connection.makefile("rb") as request:
        connection.sendall(request.read()[::-1])
server = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=99)
print("listening on", server.getsockname()[1], file=sys.stderr, flush=True)
while True:
    threading.Thread(target=serve, args=[server.accept()[0]]).start()
"""


@pytest.fixture
def port(job, laptop):
    with laptop.started(*RESMAN, "exec", job.pk, "--", sys.executable, "-c", REVERSER, 0) as server:
        yield int(await_line(server, r"listening on (\d+)")[1])


def test_the_client_carries_many_connections_and_audits_them_once(job, laptop, port):
    requests = [random.Random(seed).randbytes(3 * 1024**2 if seed == 0 else 999) for seed in range(24)]
    with laptop.client.port_forward(job.name, port) as forward, ThreadPoolExecutor(len(requests)) as pool:
        assert exchange(forward.local_port, b"abc") == b"cba"
        answers = pool.map(lambda request: exchange(forward.local_port, request)[::-1] == request, requests)
        assert all(answers)
    with pytest.raises(ConnectionRefusedError):
        exchange(forward.local_port, b"")
    entry = AuditEntry.objects.get(action="forward_port")
    assert (entry.actor, entry.target_id, entry.changes["port"]["new"]) == (job.owner.username, job.pk, port)


def test_it_reaches_only_the_job_and_ends_with_the_token(job, server, port, tmp_path):
    laptop = Laptop(server, job.owner, tmp_path)  # with another token than that which keeps the port open
    with socket.create_server(("127.0.0.1", 0)) as neighbour:
        foreign = neighbour.getsockname()[1]
        busy = laptop.resman("port-forward", job.pk, foreign)
        assert (busy.returncode, f"The local port {foreign} is in use" in busy.stderr.decode()) == (125, True)

        with laptop.started(*RESMAN, "port-forward", job.pk, f"0:{port}", f":{foreign}") as client:
            own, other = (int(await_line(client, r"forwarding 127\.0\.0\.1:(\d+)")[1]) for _ in range(2))
            with socket.create_connection(("127.0.0.1", own), PATIENCE) as lasting:
                with pytest.raises(ConnectionResetError):
                    exchange(other, b"")
                await_line(client, f"nothing in the job listens on port {foreign}")
                Token.objects.filter(pk=laptop.token.pk).update(revoked_at=timezone.now())
                with pytest.raises(ConnectionResetError):
                    lasting.recv(1)
            assert client.wait(PATIENCE) == 125
        neighbour.setblocking(False)
        with pytest.raises(BlockingIOError):
            neighbour.accept()


def test_it_takes_the_right_to_enter_and_ends_with_the_job(job, laptop, server):
    operator = Laptop(server, make_user(), laptop.folder)
    grants.give(job.queue, "submitter", user=job.owner)
    grants.give(job.queue, "operator", user=operator.token.user)
    Job.objects.update(private=False)
    with pytest.raises(ForbiddenError, match="Only its owner"):
        operator.client.port_forward(job.pk, 8888)
    with laptop.started(*RESMAN, "port-forward", job.pk, "0:8888") as client:
        await_line(client, "forwarding")
        control.cancel([job.pk], "the test")
        assert client.wait(PATIENCE) == 0


def test_run_forwards_while_it_follows(job, laptop):
    port = free_port()
    run = ["run", "--queue", job.queue_id, "--image", "any", "--name", "mine", "-p", f"0:{port}"]
    with laptop.started(*RESMAN, *run, "--", sys.executable, "-c", REVERSER, port) as client:
        local = int(await_line(client, r"forwarding 127\.0\.0\.1:(\d+)")[1])
        await_line(client, "listening on")
        await_job(Job.objects.get(name="mine"), status="running")
        assert exchange(local, b"abc") == b"cba"
        client.terminate()
        assert client.wait(PATIENCE) == 143


@pytest.mark.parametrize("text", ["0", "65536", "70000:80", "web", "0.0.0.0:80:80", "80:", "-1", "٨٠"])
def test_what_is_no_port_is_refused(text):
    with pytest.raises(click.BadParameter, match="is not PORT or LOCAL:PORT"):
        port_pairs(None, None, [text])
