"""What a real container needs is still right when one worker starts it and another supervises it."""

from jobs import private_images
from jobs.execution import delays
from jobs.models import PrivateImage
from tests.jobs.secrets.test_private_images import open_queue, own_image_job, unplaced_job, with_login
from tests.support.dispatch import starters, starting_elsewhere
from tests.support.engine import await_job, output_of, run_script
from tests.support.flows import flow_queue, make_flow, op_output, run_op
from tests.support.records import make_secret, make_user
from tests.support.waiting import wait_for


def test_a_gang_is_masked_with_the_secrets_that_it_was_started_with(runtime_queue, quick_timers):
    owner = make_user()
    secret = make_secret(owner, "key", "hunter2hunter2")
    with starting_elsewhere(runtime_queue.plugin):
        job = run_script(runtime_queue, "echo $KEY", owner=owner, secret_env={"KEY": "key"}, replica_count=2)
        wait_for(lambda: job.attempts.filter(launched_at__isnull=False).count() == 2, "both containers")
        secret.delete()
        assert await_job(job).status == "succeeded"
    assert ([output_of(job, replica) for replica in (0, 1)], starters(job)) == ([b"***\n"] * 2, ["other"] * 2)


def test_the_supervisor_makes_a_flows_workspace_and_reads_the_results_of_its_ops(docker_plugin, quick_timers):
    ops = (
        run_op("a", "echo 7 >$RESMAN_WORKSPACE/n"),
        run_op("b", "cat $RESMAN_WORKSPACE/n", results={"n": "[0-9]+"}),
        run_op("c", ["echo", "%%ops.b.results.n%%"]),
    )
    with starting_elsewhere(docker_plugin):
        job = await_job(make_flow(flow_queue(docker_plugin), *ops, workspace=True))
    assert (job.status, starters(job)) == ("succeeded", ["supervisor", "other", "other"])
    assert op_output(job, "c").split() == [b"7"]


def test_the_supervisor_follows_the_pod_of_an_op_that_another_worker_started(kubernetes_plugin, quick_timers):
    with starting_elsewhere(kubernetes_plugin):
        job = await_job(make_flow(flow_queue(kubernetes_plugin), run_op("a", "echo 7")))
    assert (job.status, starters(job), op_output(job, "a").split()) == ("succeeded", ["other"], [b"7"])


def test_a_pull_with_a_login_is_confirmed_by_the_supervisor(private_image, registry, kubernetes_queue, quick_timers):
    with starting_elsewhere(kubernetes_queue.plugin):
        job = await_job(own_image_job(open_queue(kubernetes_queue), private_image.name, **with_login(registry.server)))
    assert (job.status, starters(job), PrivateImage.objects.get().pulled) == ("succeeded", ["other"], True)


def test_a_waiting_pod_is_replaced_once_when_its_image_becomes_private(kubernetes_queue, quick_timers, monkeypatch):
    monkeypatch.setattr(delays, "LOOK_AGAIN_SECONDS", 0.3)
    with starting_elsewhere(kubernetes_queue.plugin):
        job = unplaced_job(kubernetes_queue, "lab.invalid/app:1")
        private_images.confirm("lab.invalid/app", make_user().pk)
        wait_for(job.attempts.filter(number=2, message__contains="Unschedulable").exists, "another Pod to wait")
    assert list(job.attempts.order_by("number").values_list("reason_code", flat=True)) == ["start_unconfirmed", None]
    assert starters(job) == ["other", "other"]
