"""`resman run -it`, and `exec` of a job that waits, where jobs are processes on this machine."""

import signal
import termios
from datetime import timedelta

import pytest
from django.utils import timezone

from jobs import control, state
from jobs.catalogue import grants
from jobs.models import Attempt, AuditEntry, Job
from jobs.util.errors import InvalidError
from plugins.process import ProcessPlugin
from resman.client import ForbiddenError
from tests.support.commands import RESMAN
from tests.support.engine import await_job, running_worker
from tests.support.inside import Laptop, await_line
from tests.support.records import make_job, make_queue, make_runtime_config, make_user
from tests.support.sessions import PATIENCE

pytestmark = pytest.mark.slow


def run(job, *words):
    return ["run", "--queue", job.queue_id, "--image", "any", "--name", "mine", *words]


def mine():
    return await_job(Job.objects.filter(name="mine").latest("pk"))


def test_a_terminal_has_our_size_passes_ctrl_c_on_and_is_restored(job, laptop):
    with laptop.screen(*run(job, "-it", "--", "sh", "-c", "stty size; trap 'exit 9' INT; echo ready; cat")) as screen:
        before = termios.tcgetattr(screen.device)
        screen.expect("31 101\r\nready")
        screen.type("\x03")
        assert screen.process.wait(PATIENCE) == 9
        assert termios.tcgetattr(screen.device) == before
    assert (mine().interactive, mine().attempts.get().exit_code) == ("terminal", 9)
    assert AuditEntry.objects.get(action="attach").actor == job.owner.username
    piped = laptop.resman("rerun", mine().pk)
    assert (piped.returncode, b"needs a terminal" in piped.stderr) == (2, True)


def test_piped_input_gets_no_terminal_and_its_end_is_passed_on(job, laptop):
    done = laptop.resman(*run(job, "-it", "--", "sh", "-c", "cat; echo late >&2"), stdin=bytes(range(256)))
    assert (done.returncode, done.stdout) == (0, bytes(range(256)))
    assert done.stderr.endswith(b"late\n")
    assert mine().status == "succeeded"
    again = laptop.resman("rerun", mine().pk, stdin=b"again")
    assert (again.returncode, again.stdout) == (0, b"again")
    assert laptop.resman("rerun", mine().pk, "--detach").returncode == 2


def test_a_killed_client_does_not_pass_for_the_end_of_the_input(job, laptop):
    with laptop.started(*RESMAN, *run(job, "-i", "--", "sh", "-c", "echo ready >&2; cat")) as client:
        await_line(client, "ready")
        client.kill()
        assert mine().failed_reason == "Cancelled, because its client has left."


def test_a_dead_worker_does_not_pass_for_it_either(transactional_db, quick_timers):
    config = make_runtime_config(attributes={"command": ["cat"]})
    with running_worker():
        cut, fresh = (make_job(None, config.queue, config.application, interactive="pipe") for _ in range(2))
        for each in (cut, fresh):
            await_job(each, status="running")
    state.claim_first_attachment(cut.attempts.get())
    with running_worker():
        assert "the worker that carried its input has stopped" in await_job(cut).failed_reason
        assert not Job.objects.get(pk=fresh.pk).stop_requested
        control.cancel([fresh.pk], "the test")
        await_job(fresh)


def test_closing_the_window_cancels_the_job(job, laptop):
    with laptop.screen(*run(job, "-it", "--", "sh", "-c", "echo ready; exec sleep 300")) as screen:
        screen.expect("ready")
        screen.process.send_signal(signal.SIGHUP)
        assert screen.process.wait(PATIENCE) == 129
    assert mine().reason_code == "cancelled"


def test_a_job_lives_only_while_its_client_is_heard(job, laptop, server):
    heard, silent, never = (make_job(job.owner, job.queue, job.application, interactive="terminal") for _ in range(3))
    for each in (heard, silent, never):
        await_job(each, status="running")
    lately, long_ago = (timezone.now() - timedelta(seconds=seconds) for seconds in (30, 61))
    Attempt.objects.filter(job__in=[heard, silent]).update(attended_at=lately)
    for each in (heard, never):
        laptop.client.request("POST", f"/jobs/{each.pk}/heartbeat")
    operator = Laptop(server, make_user(), laptop.folder)
    grants.give(job.queue, "submitter", user=job.owner)
    grants.give(job.queue, "operator", user=operator.token.user)
    Job.objects.update(private=False)
    with pytest.raises(ForbiddenError):
        operator.client.request("POST", f"/jobs/{silent.pk}/heartbeat")

    Attempt.objects.filter(attended_at=lately).update(attended_at=long_ago)
    Attempt.objects.update(running_since=long_ago)
    for each in (silent, never):
        assert await_job(each).failed_reason == "Cancelled, because no client has attended to it for 60 s."
    state.stop_unattended_jobs()
    assert set(Job.objects.filter(stop_requested=False)) == {job, heard}
    control.cancel([heard.pk], "the test")
    await_job(heard)


@pytest.mark.parametrize("more", [{"replica_count": 2}, {"parallelism": 1}, {"retry": {}}])
def test_an_interactive_job_is_one_attempt_of_one_replica(db, more):
    with pytest.raises(InvalidError, match="An interactive job is"):
        make_job(interactive="pipe", **more)


def test_a_runtime_that_takes_no_input_refuses_it(db, monkeypatch):
    monkeypatch.setattr(ProcessPlugin, "takes_input", False)
    with pytest.raises(InvalidError, match="cannot give a job input"):
        make_job(queue=make_queue(), interactive="pipe")


def test_exec_says_why_it_waits_and_gives_up_on_what_will_not_start(job, laptop):
    held = make_job(job.owner, job.queue, job.application, hold=True)
    after = [{"job_id": held.pk, "condition": "ended"}]
    later = make_job(job.owner, job.queue, job.application, depends_on=after)

    def refusal(*words):
        done = laptop.resman("exec", *words, "--", "true")
        assert done.returncode == 125
        return done.stderr.decode()

    assert f"`resman release {held.pk}`" in refusal(held.pk)
    with laptop.started(*RESMAN, "exec", later.pk, "--", "sh", "-c", "exit 4") as client:
        await_line(client, f"job {later.pk} waits: .*{held.pk}")
        control.cancel([held.pk], "the test")
        assert client.wait(PATIENCE) == 4
    assert "has ended" in refusal(held.pk)
    assert "No container of replica 1" in refusal(later.pk, "--replica", 1)
    control.cancel([later.pk], "the test")
    await_job(later)
