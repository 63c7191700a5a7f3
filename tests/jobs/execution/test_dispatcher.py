"""One worker starts an attempt, and another supervises it. The engine is a stand-in."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Event

import pytest
from django.utils import timezone

from benchmarks.instant.shared import SharedEngine, starts_in
from jobs import control, state, wakeups
from jobs.database_copies import status
from jobs.execution import delays, dispatcher, engine_manager, lost_dispatches, supervisor, watcher
from jobs.execution.claims import Claims
from jobs.execution.lost_dispatches import LostDispatches
from jobs.models import Attempt, Installation, Lease, Plugin, Reason, Worker
from jobs.state.admission import admit_waiting_jobs
from jobs.worker import tasks
from plugins.errors import ImageMissingError, UnreachableError
from plugins.values import Failure, HostInfo, Phase
from tests.support.dispatch import dispatcher_of, shared_plugin, starters, starting_elsewhere, supervising
from tests.support.engine import await_job, nothing_is_allocated, running_worker
from tests.support.records import make_job, make_queue, make_runtime_config
from tests.support.simulated import latest_attempt, simulated_queue
from tests.support.waiting import wait_for


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


@pytest.fixture
def plugin(transactional_db, quick_timers, stand_in_runtimes, journal):
    return shared_plugin(journal)


@pytest.fixture
def submit(plugin):
    queue = make_queue(plugin)

    def submit(command="true", image="none", **request):
        config = make_runtime_config(queue, attributes={"image": image, "command": [command]})
        return make_job(queue=queue, application=config.application, **request)

    return submit


@pytest.fixture
def stall(monkeypatch):
    """Makes a call to the engine wait. Returns one event that tells of the call, and one that lets it go on."""
    gates = []

    def stall(name):
        reached, gate, real = Event(), Event(), getattr(SharedEngine, name)
        gates.append(gate)

        def stalled(*arguments):
            reached.set()
            gate.wait()
            return real(*arguments)

        monkeypatch.setattr(SharedEngine, name, stalled)
        return reached, gate

    yield stall
    for gate in gates:
        gate.set()


def reasons(job):
    return list(await_job(job).attempts.order_by("number").values_list("reason_code", flat=True))


def await_renewals(job, count):
    expiries = set()
    wait_for(lambda: expiries.add(latest_attempt(job).claimed_until) or len(expiries) > count, "renewals of the claim")


def test_repeated_messages_start_each_attempt_once(plugin, submit, journal):
    with supervising(plugin), ThreadPoolExecutor(6) as threads:
        engine_id, supervisors = plugin.engines.get().pk, dispatcher_of(plugin)
        job = submit(replica_count=20, parallelism=20)
        ids = wait_for(lambda: list(job.attempts.values_list("pk", flat=True)), "admission")
        with running_worker("other"):
            wait_for(lambda: dispatcher_of(plugin) is not supervisors, "the other worker")
            claimed = threads.map(lambda each: each.dispatch(ids), [supervisors, dispatcher_of(plugin)] * 3)
            assert (sum(claimed), await_job(job).status) == (20, "succeeded")
            assert (tasks.dispatch(engine_id, ids), tasks.dispatch(engine_id + 1, ids)) == (0, 0)
    assert list(Counter(starts_in(journal)).values()) == [1] * 20


def test_a_start_under_way_is_not_doubted_however_long_it_takes(plugin, submit, stall, settings, monkeypatch):
    settings.RESMAN_LEASE_SECONDS = 2
    monkeypatch.setattr(delays, "LATE_START_SECONDS", 0)
    reached, gate = stall("start")
    with starting_elsewhere(plugin):
        job = submit()
        reached.wait()
        await_renewals(job, 5)  # longer than a claim lasts
        gate.set()
        assert (reasons(job), starters(job)) == ([None], ["other"])


def test_a_start_that_got_no_answer_is_not_repeated(plugin, submit, journal, monkeypatch):
    asked = []

    def unanswered_once(engine, container_id, start=SharedEngine.start):
        asked.append(container_id)
        if len(asked) == 1:
            raise UnreachableError("timed out")
        start(engine, container_id)

    monkeypatch.setattr(SharedEngine, "start", unanswered_once)
    monkeypatch.setattr(delays, "LATE_START_SECONDS", 0.05)
    with starting_elsewhere(plugin):
        job = submit()
        assert reasons(job) == ["start_unconfirmed", None]
    assert asked == list(job.attempts.order_by("number").values_list("container_id", flat=True))


def test_a_confirmed_start_that_the_runtime_forgot_is_lost_and_not_run_again(plugin, submit, monkeypatch):
    monkeypatch.setattr(SharedEngine, "start", lambda engine, container_id: None)
    with starting_elsewhere(plugin):
        assert reasons(submit()) == ["lost"]


def test_the_supervisor_starts_what_another_worker_could_not_create(plugin, submit, monkeypatch):
    with starting_elsewhere(plugin):

        def unreachable(spec):
            raise UnreachableError("no route")

        monkeypatch.setattr(dispatcher_of(plugin)._engine, "create", unreachable)
        job = submit()
        assert (reasons(job), starters(job)) == ([None], ["supervisor"])


def test_the_supervisor_starts_what_a_lost_message_named(plugin, submit, monkeypatch):
    with supervising(plugin), monkeypatch.context() as patch:
        patch.setattr(lost_dispatches, "GRACE_SECONDS", 0.05)
        count = 2 * lost_dispatches.AT_ONCE + 1
        assert await_job(submit(replica_count=count, parallelism=count)).status == "succeeded"


def test_slow_pulls_hold_up_neither_a_task_nor_another_start(plugin, submit, stall, monkeypatch):
    pulled = Event()

    def create(engine, spec, create=SharedEngine.create):
        if spec.workload.image.startswith("large") and not pulled.is_set():
            raise ImageMissingError(spec.workload.image)
        return create(engine, spec)

    monkeypatch.setattr(SharedEngine, "create", create)
    _, gate = stall("pull")
    with starting_elsewhere(plugin):
        slow = submit(image="large:1", replica_count=20, parallelism=20)
        wait_for(lambda: slow.attempts.filter(message="pulling large:1").count() == 20, "all to wait for the pull")
        assert dispatcher_of(plugin)._work_queue.has_idle_launch_threads
        assert reasons(submit(image="small:1")) == [None]
        pulled.set()
        gate.set()
        assert (await_job(slow).status, set(starters(slow))) == ("succeeded", {"other"})


def test_the_container_of_an_attempt_cancelled_during_its_creation_is_removed(
    plugin, submit, stall, journal, monkeypatch
):
    monkeypatch.setattr(watcher, "ORPHAN_SWEEP_SECONDS", 600)
    with starting_elsewhere(plugin):
        await_job(submit())  # and so the scope's first sweep is over
        reached, gate = stall("create")
        job = submit()
        reached.wait()
        control.cancel([job.pk], by="admin")
        gate.set()
        name = latest_attempt(job).container_name
        wait_for(lambda: f"{name} gone" in journal.read_text(), "the removal")
    assert name not in dict(starts_in(journal))
    assert nothing_is_allocated()


def test_a_stopping_worker_finishes_its_starts_and_releases_the_rest(plugin, submit, stall, settings, journal):
    settings.RESMAN_LEASE_SECONDS = 600
    _, gate = stall("start")
    with starting_elsewhere(plugin) as other, ThreadPoolExecutor(1) as thread:
        job = submit(replica_count=12, parallelism=12)
        wait_for(lambda: job.attempts.filter(state="starting").count() == 8, "every thread to be in a start")
        wait_for(lambda: set(starters(job)) == {"other"}, "the claims")
        stopped = thread.submit(other.stop)
        wait_for(lambda: "supervisor" in starters(job), "the supervisor to take over")
        gate.set()
        stopped.result()
        assert (await_job(job).status, Counter(starters(job))) == ("succeeded", {"other": 8, "supervisor": 4})
    assert len(starts_in(journal)) == 12


def test_a_stopping_supervisor_hands_its_engine_over_without_any_timer(plugin, submit, settings, monkeypatch):
    settings.RESMAN_LEASE_SECONDS = 600
    monkeypatch.setattr(engine_manager, "STAND_SECONDS", 600)
    with running_worker("first") as first:
        job = await_job(submit("sleep"), status="running")
        with running_worker("second"):
            wait_for(lambda: not isinstance(dispatcher_of(plugin), supervisor.Supervisor), "the second worker")
            wait_for(lambda: listeners() == 2, "both to listen")
            first.stop()
            wait_for(Lease.objects.filter(duty__startswith="engine", holder__startswith="second").exists, "its lease")
            control.cancel([job.pk], by="admin")
            assert reasons(job) == ["cancelled"]


def listeners():
    return wakeups.redis_client().pubsub_numsub(wakeups.worker_channel())[0][1]


def test_a_start_that_outlasts_its_supervisor_is_not_doubted(plugin, submit, stall, settings, monkeypatch):
    settings.RESMAN_LEASE_SECONDS = 2
    monkeypatch.setattr(delays, "LATE_START_SECONDS", 0)
    monkeypatch.setattr(dispatcher, "SHUTDOWN_PATIENCE_SECONDS", 0)
    reached, gate = stall("start")
    with running_worker("first"):
        job = submit()
        reached.wait()
    with running_worker("second"):
        await_renewals(job, 4)
        gate.set()
        assert (reasons(job), starters(job)) == ([None], ["first"])


def test_a_worker_that_no_longer_reaches_an_engine_leaves_its_queue(plugin, settings, monkeypatch):
    settings.RESMAN_LEASE_SECONDS = 2
    monkeypatch.setattr(engine_manager, "STAND_SECONDS", 0.05)
    with starting_elsewhere(plugin):

        def unreachable():
            raise UnreachableError("no route")

        monkeypatch.setattr(dispatcher_of(plugin)._engine, "describe", unreachable)
        wait_for(lambda: isinstance(dispatcher_of(plugin), supervisor.Supervisor), "only the supervisor to be left")


def test_a_worker_on_a_clone_of_the_engines_machine_starts_nothing(plugin, submit, monkeypatch):
    def describe_clone(engine, describe=SharedEngine.describe):
        is_clone = engine is not original
        return replace(describe(engine), hosts=(HostInfo(name="clone"),)) if is_clone else describe(engine)

    with supervising(plugin):
        original = dispatcher_of(plugin)._engine
        monkeypatch.setattr(SharedEngine, "describe", describe_clone)
        with running_worker("other"):
            others = Worker.objects.filter(name__startswith="other").exclude(problems={})
            wait_for(lambda: others.exists() or dispatcher_of(plugin)._engine is not original, "the other worker")
            assert dispatcher_of(plugin)._engine is original
            assert "the machine clone has the same identity as shared" in others.get().problems[plugin.name]


def test_a_worker_stops_starting_once_a_clone_is_recorded_in_its_machines_place(plugin, submit):
    with starting_elsewhere(plugin):
        plugin.engines.get().hosts.update(name="clone")
        wait_for(lambda: isinstance(dispatcher_of(plugin), supervisor.Supervisor), "the other worker to stand back")


@pytest.mark.parametrize("machine", ["cloned earlier", "cloned while the job ran", "renamed"])
def test_only_a_machine_that_has_the_running_containers_takes_over(plugin, submit, monkeypatch, machine):
    def describe_other(engine, describe=SharedEngine.describe):
        return replace(describe(engine), hosts=(HostInfo(name="other"),))

    def inspect(engine, container_id, inspect=SharedEngine.inspect):
        looked_for.append(container_id)
        container = inspect(engine, container_id)
        cut_off = replace(container, phase=Phase.ENDED, failure=Failure.LOST)
        return {"renamed": container, "cloned while the job ran": cut_off}.get(machine)

    with running_worker("first"):
        job = submit("sleep")
        wait_for(job.attempts.filter(state="running").exists, "the job to run")
    hosts, looked_for = plugin.engines.get().hosts, []
    monkeypatch.setattr(SharedEngine, "describe", describe_other)
    monkeypatch.setattr(SharedEngine, "inspect", inspect)
    with running_worker("second"):
        if machine == "renamed":
            wait_for(hosts.filter(name="other").exists, "the takeover")
        else:
            wait_for(lambda: len(looked_for) > 2, "the second worker to look again and again")
        assert hosts.get().name == ("other" if machine == "renamed" else "shared")
        assert latest_attempt(job).state == "running"


@pytest.fixture
def assigned(transactional_db):
    """An attempt, and a way to get the claims of a new dispatcher for its engine."""
    job = make_job(queue=simulated_queue())
    admit_waiting_jobs()
    attempt, plugin, boot = latest_attempt(job), job.queue.plugin, status.review().boot
    return attempt, partial(Claims, attempt.engine_id, plugin, "worker", boot)


def test_a_worker_whose_claim_has_passed_to_another_can_do_nothing_with_it(assigned):
    attempt, new_claims = assigned
    frozen, successor = new_claims(), new_claims()
    assert (frozen.take([attempt.pk]), successor.take([attempt.pk])) == ([attempt.pk], [])
    as_the_frozen_saw_it = Attempt.objects.get()
    Attempt.objects.update(claimed_until=timezone.now())
    assert (successor.take([attempt.pk]), frozen.renew([attempt.pk])) == ([attempt.pk], set())
    frozen.release(attempt.pk)
    assert new_claims().take([attempt.pk]) == []
    assert state.apply_reports([state.Launched(as_the_frozen_saw_it, "container")]) == [None]
    assert state.apply_reports([state.Progressed(as_the_frozen_saw_it, waits_for="pulling")]) == [None]
    assert state.apply_reports([state.Ended(as_the_frozen_saw_it, Reason.START_UNCONFIRMED)]) == [None]


def test_nothing_is_claimed_for_another_machine_than_the_recorded_one(assigned):
    attempt, new_claims = assigned
    assert new_claims(["clone"]).take([attempt.pk]) == []
    assert new_claims([attempt.host.name]).take([attempt.pk]) == [attempt.pk]


def test_a_worker_that_froze_as_it_claimed_an_attempt_leaves_it_to_the_next(plugin, submit, journal, monkeypatch):
    def take_and_lose(claims, attempt_ids, take=Claims.take):
        taken = take(claims, attempt_ids)
        Attempt.objects.filter(pk__in=taken).update(claimed_by="next")
        return taken

    with supervising(plugin):
        attempt_id = wait_for(submit().attempts.first, "admission").pk
        monkeypatch.setattr(Claims, "take", take_and_lose)
        assert (dispatcher_of(plugin).dispatch([attempt_id]), starts_in(journal)) == (0, [])


@pytest.mark.parametrize("change", [{"doubt": "It is a copy."}, {"cleared": False}, {"generation": 7}])
def test_nothing_is_claimed_or_reported_on_a_database_that_may_be_a_copy(assigned, change):
    attempt, new_claims = assigned
    Installation.objects.update(**change)
    assert new_claims().take([attempt.pk]) == []
    with pytest.raises(status.HaltedError), new_claims().fenced():
        pass


def test_nothing_is_claimed_with_a_plugins_earlier_attributes(assigned):
    attempt, new_claims = assigned
    Plugin.objects.update(updated_at=timezone.now())
    assert new_claims().take([attempt.pk]) == []


def test_a_backlog_is_left_to_the_queue_but_not_an_attempt_that_later_ones_have_passed():
    messages, waiting, later = LostDispatches(), [3, *range(10, 100)], lost_dispatches.GRACE_SECONDS
    assert messages.among(waiting, last_claimed=9, now=0, is_idle=True) == []
    assert messages.among(waiting, last_claimed=9, now=later, is_idle=False) == [3]
    assert messages.among(waiting, last_claimed=9, now=later, is_idle=True) == waiting[: lost_dispatches.AT_ONCE]
