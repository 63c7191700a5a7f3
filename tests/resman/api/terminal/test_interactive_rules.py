"""What holds for an interactive job, with no runtime behind it."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from jobs import pipelines, state
from jobs.models import Attempt, Job
from jobs.util.errors import InvalidError
from resman.cli import interactive
from resman.cli.console import Console
from resman.client import ConflictError, UnreachableError, channels
from tests.resman.admin.support import act, messages, url
from tests.support import api
from tests.support.node import Node
from tests.support.records import make_job, make_user
from tests.support.sessions import Socket
from tests.support.sharing import share


def ended_with_log(interaction, text):
    job = make_job(make_user(is_staff=True), interactive=interaction)
    [attempt] = api.start(job)
    api.prints(attempt, text.encode() + b"\n")
    api.exits(attempt, 0)
    return job, attempt


def test_only_its_owner_reads_what_was_typed_in_a_terminal(server, client):
    def readings(job, attempt, user):
        client.force_login(user)
        for page in (url(Job, "change", job.pk), url(Attempt, "change", attempt.pk)):
            shown = client.get(page)
            assert shown.status_code == 200
            yield shown.text
        for name in ("log", "output"):
            yield client.get(url(Job, name, job.pk), {"attempt": attempt.pk}).getvalue().decode()
        node = Node(server, job, api.bearer(user)["Authorization"])
        for route in (f"resources/v1/jobs/{job.pk}/logs", f"node/v1/job/{job.pk}/results"):
            yield httpx.get(f"{server}/api/{route}", headers={"Authorization": node.header}, trust_env=False).text
        for path in ("/log", "/flog"):
            with node.socket() as connection:
                (socket := Socket(connection)).send(path=path, header=node.header, body={"jobAddress": job.address})
                frames = []
                with suppress(ConnectionClosed):
                    frames.extend(socket.connection)
                yield "".join(frames)

    operator, administrator = make_user(is_staff=True), make_user(is_staff=True, is_superuser=True)
    typed, piped = ended_with_log("terminal", "hunter2"), ended_with_log("pipe", "hunter2")
    for job, _ in (typed, piped):
        share(job, "operator", operator)
    cases = [
        (typed, operator, False),
        (typed, typed[0].owner, True),
        (typed, administrator, True),
        (piped, operator, True),
    ]
    for run, user, may_read in cases:
        assert ["hunter2" in text for text in readings(*run, user)] == [may_read] * 8


@pytest.mark.parametrize(("was_attached", "status"), [(True, "failed"), (False, "pending")])
def test_a_preempted_job_starts_again_only_if_it_had_no_client_yet(db, was_attached, status):
    job = make_job(interactive="terminal")
    [attempt] = api.start(job)
    if was_attached:
        state.claim_first_attachment(attempt)
    state.evict([attempt])
    job.attempts.update(stop_sent=True)
    api.exits(Attempt.objects.get(pk=attempt.pk), 137)
    job.refresh_from_db()
    assert (job.status, job.reason_code) == (status, "preempted" if was_attached else None)


def test_a_step_cannot_be_interactive():
    step = {"name": "a", "queue_id": 1, "application_id": 1, "interactive": "pipe"}
    with pytest.raises(InvalidError, match="A step has no client"):
        pipelines.parse_pipeline({"name": "p", "steps": [step]})


def test_the_admin_does_not_rerun_what_it_cannot_attach_to(admin_client):
    job, _ = ended_with_log("terminal", "")
    assert f"resman rerun {job.pk}" in messages(act(admin_client, "rerun", [job], confirmed="yes"))[-1][1]
    assert Job.objects.count() == 1


def test_a_waiting_client_outlasts_one_outage_after_another(monkeypatch):
    job = SimpleNamespace(id=1, interactive="terminal", hold=False, pending_reason="the queue is full")
    answers = iter([UnreachableError("away"), channels.NotStartedError("waits")] * 2 + [ConflictError("has ended")])

    async def open_channel(*_):
        raise next(answers)

    monkeypatch.setattr(channels, "open_channel", open_channel)
    monkeypatch.setattr(interactive, "RETRY_SECONDS", 0)
    monkeypatch.setattr(interactive, "RETRY_PAUSE_SECONDS", 0)
    with pytest.raises(ConflictError, match="has ended"):
        asyncio.run(interactive._Conversation(SimpleNamespace(job=lambda _: job), job, Console()).hold())
