"""Requirements, reservations and cordons, from a request to a host. The engines are simulated."""

from datetime import timedelta

import pytest
from django.utils import timezone

from jobs import state
from jobs.execution import inventory
from jobs.fleet import reservations
from jobs.models import Host, Job, Metric, MetricValue, Queue, Reason, Reservation, Worker
from jobs.reruns import rerun
from jobs.scheduling import node_affinity
from jobs.scheduling.memory_growth import raised_memory
from jobs.scheduling.pending_reasons import pending_reasons
from jobs.state.admission import admit_waiting_jobs
from jobs.util.errors import InvalidError
from plugins.values import ContainerState, EngineInfo, Gpu, HostChoice, HostInfo, Phase
from resman.metric_values import read_value
from tests.support.cluster import KUBERNETES
from tests.support.flows import ANY_IMAGE, attempt_of, finish_op, make_flow, run_op
from tests.support.records import DOCKER, make_job, make_plugin, make_queue, make_user
from tests.support.simulated import finish, fresh, latest_attempt, report

pytestmark = pytest.mark.django_db

GIB = 1024**3
T4, A100, L40 = ("T4", 16), ("A100", 80), ("L40", 48)
ONE_GPU = {"resources_requested": {"cpu": 1, "nvidia_gpu": 1}}


def host(name, *models, cpu=4, ram=16, **more):
    gpus = tuple(Gpu(id=f"{name}-{n}", name=model, vram_gb=vram) for n, (model, vram) in enumerate(models))
    return HostInfo(name=name, cpu_millis=cpu * 1000, memory_bytes=ram * GIB, gpus=gpus, **more)


def fleet(*hosts, cluster=False, **queue):
    plugin = make_plugin(**KUBERNETES if cluster else DOCKER)
    info = EngineInfo(identity="simulated", hosts=hosts, places_containers=cluster)
    inventory.record_engine(inventory.find_engine(plugin, "simulated", info), plugin, "simulated", info)
    Worker.objects.get_or_create(name="one", defaults={"seen_at": timezone.now() + timedelta(hours=1)})
    return make_queue(plugin, maximum_reservation_seconds=86_400, **queue)


def submit(queue, owner=None, **request):
    job = make_job(owner, queue, **{"resources_requested": {"cpu": 1}, **request})
    admit_waiting_jobs()
    return fresh(job)


def reserve(queue, count=1, **requirements):
    return reservations.reserve(
        make_user(is_superuser=True), reservations.ReservationRequest(queue.pk, count, requirements)
    )


def submit_into(reservation, **request):
    return submit(reservation.queue, reservation.owner, reservation_id=reservation.pk, **request)


def expire(reservation):
    Reservation.objects.filter(pk=reservation.pk).update(expires_at=timezone.now() - timedelta(minutes=1))


def places(job):
    return sorted(job.attempts.values_list("host__name", flat=True))


def reason(job):
    return pending_reasons([fresh(job)])[job.pk]


class TestRequirements:
    def test_a_job_waits_for_a_host_that_meets_them_and_holds_up_no_other(self):
        queue = fleet(host("small"), host("large", ram=64, cpu=1), backfill_seconds=0)
        first, second = (submit(queue, requirements={"ram_gb": 32}) for _ in range(2))
        assert (places(first), places(second), places(submit(queue))) == (["large"], [], ["small"])
        assert reason(second) == "needs 1 CPU; 0 of 1 are free on host large"
        finish(first)
        admit_waiting_jobs()
        assert places(second) == ["large"]

    def test_a_job_gets_only_gpus_that_meet_them(self):
        queue = fleet(host("mixed", T4, A100, T4))
        first, second = (submit(queue, requirements={"vram_gb": 40}, **ONE_GPU) for _ in range(2))
        assert latest_attempt(first).gpu_ids == ["mixed-1"]
        assert reason(second) == "needs 1 GPU; 0 of 1 are free on host mixed (of GPUs that meet its requirements)"

    def test_a_flows_ops_follow_them(self):
        queue = fleet(host("small", T4), host("mixed", T4, A100), attributes=ANY_IMAGE)
        flow = make_flow(queue, run_op("train", gpu=True), requirements={"vram_gb": 80}, **ONE_GPU)
        admit_waiting_jobs()
        assert (places(flow), latest_attempt(flow).gpu_ids) == (["mixed"], ["mixed-1"])

    def test_a_job_with_none_leaves_the_large_gpu(self):
        assert latest_attempt(submit(fleet(host("mixed", A100, T4)), **ONE_GPU)).gpu_ids == ["mixed-1"]

    @pytest.mark.parametrize(
        ("requirements", "nearest"),
        [
            ({"vram_gb": 96}, "mixed, where vram_gb is 80 (needs at least 96)"),
            ({"name": "L40", "vram_gb": 60}, "middle, where vram_gb is 48 (needs at least 60)"),
            ({"name": "T4", "vram_gb": 80, "ram_gb": 32}, "mixed, where vram_gb is 16 (needs at least 80)"),
            ({"name": "H100", "cpu_cores": 8}, 'middle, where name is "L40" (needs "H100")'),
            ({"name": "A100", "cpu_cores": 8, "ram_gb": 32}, "mixed, where cpu_cores is 4 (needs at least 8)"),
        ],
    )
    def test_one_that_no_host_meets_is_told_the_nearest_miss(self, requirements, nearest):
        queue = fleet(host("plain"), host("middle", L40, cpu=8), host("mixed", T4, A100, ram=32))
        job = submit(queue, requirements=requirements)
        assert reason(job) == f"no host meets its requirements; the nearest is {nearest}"

    def test_a_value_that_is_set_later_lets_the_job_in(self):
        queue, metric = fleet(host("a"), host("b")), Metric.objects.create(key="fast", type="boolean")
        job = submit(queue, requirements={"fast": True})
        assert reason(job).endswith("where fast has no value (needs true)")
        MetricValue.objects.create(metric=metric, host=Host.objects.get(name="b"), value=True)
        admit_waiting_jobs()
        assert places(job) == ["b"]

    @pytest.mark.parametrize(
        ("requirements", "words"),
        [
            ({"vram": 1}, "There is no metric 'vram'"),
            ({"vram_gb": "80"}, "Expected a number"),
            ({"vram_gb": [80]}, "Expected a number, text, true or false"),
        ],
    )
    def test_a_bad_one_is_refused_by_name(self, requirements, words):
        with pytest.raises(InvalidError) as refusal:
            make_job(requirements=requirements)
        [problem] = refusal.value.problems
        assert problem.path == ("requirements", *requirements)
        assert words in problem.message

    def test_memory_is_raised_only_as_far_as_the_hosts_that_meet_them_allow(self):
        queue = fleet(host("gpu", T4, ram=2), host("large", ram=64))
        assert raised_memory(submit(queue, requirements={"name": "T4"}), GIB, 8 * GIB) == 2 * GIB

    @pytest.mark.parametrize(
        ("typed", "value"),
        [("80", 80), ("1.5", 1.5), ("true", True), ("A100", "A100"), ('"12.4"', "12.4"), ("NaN", "NaN")],
    )
    def test_a_typed_value_gets_its_type(self, typed, value):
        assert (read_value(typed), type(read_value(typed))) == (value, type(value))


class TestHolds:
    def test_a_reserved_host_takes_only_its_reservations_jobs_and_they_take_no_other(self):
        queue = fleet(host("open", cpu=1), host("reserved", T4, cpu=2))
        reservation = reserve(queue, name="T4")
        inside = submit_into(reservation)
        assert places(inside) == ["reserved"]
        too_large = submit_into(reservation, replica_count=2)
        assert reason(too_large) == "needs 2 CPU; 1 of 2 are free on host reserved"
        assert places(submit(queue)) == ["open"]
        outside = submit(queue, reservation.owner)
        assert reason(outside).startswith(
            "needs 1 CPU; 0 of 1 are free on host open; of its other hosts, 1 is reserved"
        )

    def test_a_reservation_binds_another_plugin_that_leads_to_the_machine_until_it_expires(self):
        reservation, other = reserve(fleet(host("one"))), fleet(host("one"))
        job = submit(other)
        assert reason(job) == "of the hosts that would do, 1 is reserved"
        expire(reservation)
        admit_waiting_jobs()
        assert places(job) == ["one"]

    def test_when_it_ends_what_runs_may_finish_and_what_waits_fails(self):
        reservation = reserve(fleet(host("one", cpu=2), host("two", cpu=2)))
        running, array = submit_into(reservation), submit_into(reservation, replica_count=2, parallelism=1)
        waiting = submit_into(reservation)
        state.fail_unreserved_jobs()
        assert fresh(waiting).is_live

        expire(reservation)
        assert admit_waiting_jobs() == 0
        assert reason(waiting) == f"reservation {reservation.pk} has ended, or no worker reaches its hosts"
        state.fail_unreserved_jobs()
        assert [fresh(job).reason_code for job in (running, array, waiting)] == [None, None, Reason.RESERVATION_ENDED]
        finish(running)
        finish(array)
        state.fail_unreserved_jobs()
        assert (fresh(running).status, fresh(array).reason_code) == ("succeeded", Reason.RESERVATION_ENDED)

    def test_a_rerun_keeps_the_requirements_and_a_reservation_that_still_lasts(self):
        reservation = reserve(fleet(host("one")))
        finish(job := submit_into(reservation, requirements={"cpu_cores": 2}))
        assert rerun(job.owner, fresh(job)).reservation_id == reservation.pk
        expire(reservation)
        again = rerun(job.owner, fresh(job))
        assert (again.reservation_id, again.resolved_requirements) == (None, job.resolved_requirements)

    def test_a_spare_job_cannot_have_one(self):
        with pytest.raises(InvalidError, match="cannot have a reservation"):
            make_job(spare=True, reservation_id=1)


def test_a_job_says_which_hosts_are_closed_and_starts_when_one_opens():
    queue = fleet(host("a"), host("b"), host("c", problem="its disk is full"))
    Host.objects.filter(problem="").update(state="cordoned")
    job = submit(queue)
    assert reason(job) == "of the hosts that would do, 2 are cordoned, 1 is unhealthy"
    Host.objects.filter(name="b").update(state="open")
    admit_waiting_jobs()
    assert places(job) == ["b"]


def test_a_job_for_one_host_runs_on_that_host():
    job = make_job(queue=fleet(host("a"), host("b", T4)))
    Job.objects.update(only_host=Host.objects.get(name="b"))
    admit_waiting_jobs()
    assert places(job) == ["b"]


class TestInACluster:
    def test_a_pod_is_offered_the_nodes_whose_every_gpu_would_do(self):
        queue = fleet(host("mixed", T4, A100), host("a", A100), host("b", A100, A100), host("c", T4), cluster=True)
        job = submit(queue, requirements={"vram_gb": 80}, **ONE_GPU)
        assert node_affinity.host_choice(latest_attempt(job)) == HostChoice(only=("a", "b"))

    def test_a_pod_keeps_off_reserved_and_cordoned_nodes(self):
        queue = fleet(host("reserved", T4), host("cordoned"), host("open"), cluster=True)
        Host.objects.filter(name="cordoned").update(state="cordoned")
        reservation = reserve(queue, name="T4")
        assert node_affinity.host_choice(latest_attempt(submit(queue))) == HostChoice(never=("cordoned", "reserved"))
        inside = latest_attempt(submit_into(reservation))
        assert node_affinity.host_choice(inside) == HostChoice(only=("reserved",), never=("cordoned",))
        expire(reservation)
        assert node_affinity.host_choice(inside).only == ("reserved",)

    def test_a_job_is_left_to_the_cluster_only_if_no_node_could_ever_do(self):
        queue = fleet(host("small"), host("large", cpu=16), cluster=True)
        reserve(queue, cpu_cores=16)
        waits, grows = (submit(queue, resources_requested={"cpu": cpu}) for cpu in (8, 32))
        particular = submit(queue, resources_requested={"cpu": 32}, requirements={"ram_gb": 1})
        assert (places(waits), places(grows), places(particular)) == ([], [None], [])

    def test_a_job_waits_when_all_the_nodes_that_its_queue_selects_are_reserved(self):
        queue = fleet(host("other"), host("chosen", labels={"pool": "a"}), cluster=True)
        Queue.objects.update(attributes={"node_selector": {"pool": "a"}})
        reserve(fresh(queue))
        assert reason(submit(queue)) == "of the hosts that would do, 1 is reserved"

    def test_a_reservation_made_after_admission_is_seen_before_the_start(self):
        queue = fleet(host("a"), host("b"), cluster=True)
        attempt = latest_attempt(submit(queue))
        assert node_affinity.host_choice(attempt) == HostChoice()
        assert reserve(queue, count=2).host_names == ["b"]
        assert node_affinity.barred_at_start(attempt) == ("b",)

    def test_no_node_is_reserved_while_a_started_pod_could_still_land_on_it(self):
        queue = fleet(host("a"), host("b"), cluster=True)
        attempt = report(state.Launched(latest_attempt(submit(queue)), "pod"))
        assert attempt.host.name == "a"
        assert reserve(queue) is None
        report(state.Progressed(attempt, ContainerState(id="pod", phase=Phase.STARTING, host="b")))
        assert reserve(queue, count=2).host_names == ["a"]

    def second_op_of_a_flow_that_began_on_b(self, queue, **request):
        """Its volumes may be there, and nowhere else."""
        flow = make_flow(queue, run_op("first"), run_op("second"), **request)
        admit_waiting_jobs()
        first = attempt_of(flow, "first")
        assert first.host.name == "a"
        finish_op(flow, "first")
        flow.attempts.filter(pk=first.pk).update(host=Host.objects.get(name="b"))
        return attempt_of(flow, "second")

    def test_a_flow_carries_on_where_it_began_after_a_cordon(self):
        queue = fleet(host("a"), host("b"), host("c"), cluster=True, attributes=ANY_IMAGE)
        second = self.second_op_of_a_flow_that_began_on_b(queue)
        Host.objects.update(state="draining")
        assert node_affinity.barred_at_start(second) == ("c",)
        Host.objects.filter(name="b").update(problem="its disk is full")
        assert node_affinity.barred_at_start(second) == ("b", "c")

    def test_a_flow_carries_on_where_it_began_after_its_reservation(self):
        queue = fleet(host("a"), host("b"), host("c"), cluster=True, attributes=ANY_IMAGE)
        reservation = reserve(queue, count=3)
        second = self.second_op_of_a_flow_that_began_on_b(queue, owner=reservation.owner, reservation_id=reservation.pk)
        expire(reservation)
        assert node_affinity.host_choice(second) == HostChoice(only=("a", "b"))

    def test_a_node_is_not_reserved_between_two_ops_of_a_flow(self):
        queue = fleet(host("a"), host("b"), host("c"), cluster=True, attributes=ANY_IMAGE)
        second = self.second_op_of_a_flow_that_began_on_b(queue)
        assert reserve(queue, count=3).host_names == ["c"]
        finish_op(second.job, "second")
        assert reserve(queue, count=3).host_names == ["a", "b"]

    def test_a_pod_that_starts_inside_a_reservation_holds_up_no_other(self):
        queue = fleet(host("a"), host("b"), cluster=True)
        report(state.Launched(latest_attempt(submit_into(reserve(queue))), "pod"))
        assert reserve(queue).host_names == ["b"]
