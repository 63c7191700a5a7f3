"""What a job's owner sees, on a real cluster. test_parity.py has what is the same on Docker."""

from datetime import timedelta

import httpx
import pytest
from django.utils import timezone

from jobs import control
from jobs.db.transactions import borrowed_connection
from jobs.execution import delays
from jobs.fleet import reservations
from jobs.models import Host, Reservation
from jobs.scheduling.pending_reasons import pending_reasons
from plugins.kubernetes.engine import KubernetesEngine
from tests.support.engine import await_job, await_output, nothing_is_allocated, output_of, run_script
from tests.support.records import make_queue, make_user
from tests.support.simulated import fresh, latest_attempt
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("namespace", "worker_service")

UNTIL_STOPPED = "trap 'exit 0' TERM; echo ready; sleep 600 & wait"
ONE_GPU = {"nvidia_gpu": 1}


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(delays, "LOOK_AGAIN_SECONDS", 0.5)


@pytest.fixture
def allow_pods(kubernetes_lab, namespace):
    def allow(count):
        core, hard = kubernetes_lab.core, {"pods": str(count)}
        if core.list_namespaced_resource_quota(namespace).items:
            core.patch_namespaced_resource_quota("team", namespace, {"spec": {"hard": hard}})
        else:
            core.create_namespaced_resource_quota(namespace, {"metadata": {"name": "team"}, "spec": {"hard": hard}})
        wait_for(lambda: core.read_namespaced_resource_quota("team", namespace).status.hard == hard, "the quota")

    return allow


def await_reason(job, words):
    def reason():
        return pending_reasons([fresh(job)]).get(job.pk, "")

    try:
        wait_for(lambda: words in reason(), f"job {job.pk} to wait with the words {words!r}")
    except AssertionError as error:
        error.add_note(f"It says {reason()!r}, and {fresh(job).failed_reason!r}.")
        raise


def await_no_pods(lab, namespace):
    wait_for(lambda: not lab.pods(namespace), "the Pods to go")


def test_a_pull_that_never_succeeds_fails_in_the_registrys_words(make_kubernetes_plugin, kubernetes_lab):
    image = f"{kubernetes_lab.registry}/nothing:1"
    job = await_job(run_script(make_kubernetes_plugin(pull_grace_seconds=2), "true", runtime={"image": image}))
    assert job.reason_code == "image_pull"
    assert f"{image}: not found" in job.failed_reason
    assert nothing_is_allocated()


def test_a_pods_node_is_known_before_it_runs(kubernetes_plugin, kubernetes_lab):
    job = run_script(kubernetes_plugin, "true", runtime={"image": f"{kubernetes_lab.registry}/nothing:1"})
    wait_for(job.attempts.filter(state="starting", host_confirmed=True).exists, "its node")


def test_a_held_node_runs_only_the_jobs_of_its_reservation(kubernetes_plugin):
    queue, owner = make_queue(kubernetes_plugin, maximum_reservation_seconds=900), make_user(is_superuser=True)
    reservation = wait_for(
        lambda: reservations.reserve(owner, reservations.ReservationRequest(queue.pk)), "the node to be held"
    )
    outside = run_script(queue, "true")
    inside = run_script(queue, "true", owner=owner, reservation_id=reservation.pk, requirements={"cpu_cores": 1})
    assert await_job(inside).status == "succeeded"
    await_reason(outside, "1 is reserved")
    reservations.release(owner, reservation)
    assert await_job(outside).status == "succeeded"


def test_a_pod_keeps_off_a_node_that_is_held_between_its_making_and_its_start(
    kubernetes_plugin, kubernetes_lab, namespace, monkeypatch
):
    """With one node, the job's own allocation would forestall a reservation, so the hold is written directly."""
    queue, create = make_queue(kubernetes_plugin), KubernetesEngine.create

    def create_then_hold(engine, spec):
        pod = create(engine, spec)
        with borrowed_connection():
            host, end = Host.objects.get(), timezone.now() + timedelta(hours=1)
            reservation = Reservation.objects.create(owner=make_user(), queue=queue, expires_at=end)
            reservation.holds.create(host=host, machine=host.machine)
        return pod

    monkeypatch.setattr(KubernetesEngine, "create", create_then_hold)
    await_reason(run_script(queue, "true"), "nodes are available")
    assert [pod.spec.node_name for pod in kubernetes_lab.pods(namespace)] == [None]


def test_an_unschedulable_pod_waits_and_then_fails_in_the_schedulers_words(
    kubernetes_plugin, kubernetes_lab, namespace
):
    words = "didn't match Pod's node affinity/selector"
    queue = make_queue(kubernetes_plugin, attributes={"node_selector": {"disk": "none"}})
    patient = run_script(queue, "true")
    await_reason(patient, words)

    hasty = await_job(run_script(queue, "true", runtime={"start_deadline_seconds": 4}))
    assert hasty.reason_code == "start_failed"
    assert words in hasty.failed_reason
    assert fresh(patient).status == "scheduled"

    control.cancel([patient.pk], by="admin")
    assert await_job(patient).reason_code == "cancelled"
    assert nothing_is_allocated()
    await_no_pods(kubernetes_lab, namespace)


def test_a_job_waits_for_a_resource_quota_past_its_start_deadline(kubernetes_queue, allow_pods, settings):
    allow_pods(0)
    usual, settings.RESMAN_START_DEADLINE_SECONDS = settings.RESMAN_START_DEADLINE_SECONDS, 0
    job = run_script(kubernetes_queue, "echo ran")
    await_reason(job, "exceeded quota: team")
    settings.RESMAN_START_DEADLINE_SECONDS = usual
    allow_pods(1)
    assert (await_job(job).status, job.attempts.count(), output_of(job)) == ("succeeded", 1, b"ran\n")


def test_an_evicted_or_deleted_pod_is_lost_even_if_it_exits_with_0(kubernetes_queue, kubernetes_lab, namespace):
    jobs = evicted, deleted, forced = [run_script(kubernetes_queue, UNTIL_STOPPED) for _ in range(3)]
    for job in jobs:
        await_output(job, b"ready")
    core, pod = kubernetes_lab.core, {job: latest_attempt(job).container_name for job in jobs}
    core.create_namespaced_pod_eviction(pod[evicted], namespace, {"metadata": {"name": pod[evicted]}})
    core.delete_namespaced_pod(pod[deleted], namespace)
    core.delete_namespaced_pod(pod[forced], namespace, grace_period_seconds=0)

    assert [(await_job(job).reason_code, output_of(job)) for job in jobs] == [("lost", b"ready\n")] * 3
    assert "evict" in fresh(evicted).failed_reason.lower()
    assert nothing_is_allocated()
    await_no_pods(kubernetes_lab, namespace)


def test_names_and_labels_that_kubernetes_would_refuse_do_no_harm(kubernetes_queue):
    name = "_Größe / 大きさ, " + "x" * 70
    labels = {"not a/valid/key!": "nor a value: " + "é" * 70}
    job = await_job(run_script(kubernetes_queue, "echo ran", name=name, labels=labels))
    assert (job.status, job.name, job.labels, output_of(job)) == ("succeeded", name, labels, b"ran\n")


def assert_gang_is_taken_down(gang, settings, words):
    wait_for(gang.attempts.filter(state="running").exists, "one replica to run")
    wait_for(gang.attempts.filter(message__contains=words).exists, f"the other to wait with the words {words!r}")
    settings.RESMAN_START_DEADLINE_SECONDS = 1  # only now, so that a slow start of the first cannot meet it
    gang = await_job(gang)
    assert gang.reason_code == "start_failed"
    assert words in gang.failed_reason
    assert sorted(gang.attempts.values_list("reason_code", flat=True)) == ["sibling_failed", "start_failed"]
    assert nothing_is_allocated()


def test_a_gang_is_taken_down_if_part_of_it_finds_no_node_in_time(
    kubernetes_queue, kubernetes_lab, namespace, settings
):
    resources = {"limits": {"nvidia.com/gpu": "1"}}
    container = {"name": "main", "image": kubernetes_lab.image, "command": ["sleep", "600"], "resources": resources}
    core = kubernetes_lab.core
    core.create_namespaced_pod(namespace, {"metadata": {"name": "outsider"}, "spec": {"containers": [container]}})
    wait_for(lambda: core.read_namespaced_pod("outsider", namespace).spec.node_name, "another Pod to take a GPU")

    gang = run_script(kubernetes_queue, UNTIL_STOPPED, replica_count=2, resources_requested=ONE_GPU)
    assert_gang_is_taken_down(gang, settings, "Insufficient nvidia.com/gpu")


def test_a_gang_is_taken_down_if_a_quota_lets_in_only_part_of_it(kubernetes_queue, allow_pods, settings):
    allow_pods(1)
    assert_gang_is_taken_down(run_script(kubernetes_queue, UNTIL_STOPPED, replica_count=2), settings, "exceeded quota")


def test_a_job_waits_for_the_gpus_that_another_holds(kubernetes_queue, kubernetes_lab, namespace):
    holder = run_script(kubernetes_queue, UNTIL_STOPPED, resources_requested={"nvidia_gpu": 2})
    await_output(holder, b"ready")
    waiter = run_script(kubernetes_queue, "true", resources_requested=ONE_GPU)
    await_reason(waiter, "needs 1 GPU; 0 of 2 are free")
    (pod,) = kubernetes_lab.pods(namespace)
    assert pod.spec.containers[0].resources.limits["nvidia.com/gpu"] == "2"

    control.cancel([holder.pk], by="admin")
    assert await_job(waiter).status == "succeeded"
    assert nothing_is_allocated()


def test_cleaning_leaves_no_pod_and_no_service(kubernetes_plugin, kubernetes_lab, namespace):
    queue = make_queue(kubernetes_plugin, attributes={"service_type": "NodePort"})
    ended = run_script(queue, "exit 3", runtime={"ports": [80]})
    server = run_script(queue, f"echo hi >index.html; httpd -p 80; {UNTIL_STOPPED}", runtime={"ports": [80]})
    await_output(server, b"ready")
    (endpoint,) = wait_for(lambda: latest_attempt(server).endpoints, "an endpoint")

    def page():
        try:
            return httpx.get(f"http://{endpoint['host']}:{endpoint['host_port']}", timeout=1, trust_env=False).text
        except httpx.TransportError:  # kube-proxy has yet to learn of it
            return None

    assert wait_for(page, "the port to answer") == "hi\n"
    await_job(ended)
    control.clean([ended.pk, server.pk], by="admin")
    for job in (ended, server):
        await_job(job, cleaned=True)
    assert (kubernetes_lab.pods(namespace), kubernetes_lab.services(namespace)) == ([], [])
    assert output_of(server) == b"ready\n"
    assert nothing_is_allocated()


def test_a_job_is_cancelled_although_a_quota_refuses_its_deadline(kubernetes_queue, kubernetes_lab, namespace):
    kubernetes_lab.add_quota(namespace, {"pods": "0"}, scopes=["Terminating"])
    job = run_script(kubernetes_queue, UNTIL_STOPPED)
    await_output(job, b"ready")
    control.cancel([job.pk], by="admin")
    assert (await_job(job).reason_code, job.attempts.count(), output_of(job)) == ("cancelled", 1, b"ready\n")
    assert nothing_is_allocated()
    await_no_pods(kubernetes_lab, namespace)
