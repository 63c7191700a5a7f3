"""Going on after a failed step, and rerunning a whole pipeline. The jobs run in simulation."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs import control, pipelines
from jobs.hosts.liveness import seconds_ago
from jobs.models import Engine, Job, Pipeline, Workspace
from jobs.util.errors import ConflictError
from tests.support.api import Api, faults, ok, refused
from tests.support.outputs import leave
from tests.support.pipelines import current, given_to, make_pipeline
from tests.support.racing import overlap
from tests.support.records import make_user
from tests.support.simulated import fresh, simulated_queue

pytestmark = pytest.mark.django_db

FAILED = {"failed_only": True}
GIB = 1024**3


@pytest.fixture
def api():
    return Api(make_user())


@pytest.fixture
def queue():
    return simulated_queue(maximum_priority=5)


@pytest.fixture
def broken(api, queue):
    """`left` has failed, and stopped `join`. `right` is still live."""
    pipeline = make_pipeline(
        api,
        queue,
        top={"outputs": ["data"]},
        left={"needs": ["top"], "outputs": ["left"]},
        right={"needs": ["top"], "outputs": ["right"]},
        join={"needs": ["left", "right"]},
    )
    run(pipeline, "top", {"data": b"1"})
    run(pipeline, "left", {}, code=1)
    return pipeline


def run(pipeline, name, files, code=0, replica=0):
    job = current(pipeline)[name]
    Workspace.objects.filter(pk=job.workspace_id).update(ready=True)
    leave(job, files, code, replica)


def test_it_goes_on_from_a_failed_step_as_often_as_it_takes(api, broken):
    before = current(broken)
    assert ok(api.post(f"/pipelines/{broken.pk}/rerun", FAILED)) == broken.pk
    assert refused(api.post(f"/pipelines/{broken.pk}/rerun", FAILED)) == 409
    second = current(broken)
    run(broken, "left", {}, code=1)
    third_id = ok(api.post(f"/jobs/{before['left'].pk}/rerun", FAILED))  # the same command again
    run(broken, "left", {"left": b"2"})
    run(broken, "right", {"right": b"3"})

    jobs = current(broken)
    assert [name for name in jobs if jobs[name] == before[name]] == ["top", "right"]
    assert (jobs["left"].pk, jobs["left"].workspace_id) == (third_id, before["left"].workspace_id)
    assert given_to(jobs["join"]) == {"left": b"2", "right": b"3"}
    run(broken, "join", {})
    read = ok(api.get(f"/pipelines/{broken.pk}"))
    assert (read["status"], read["steps"][3]["needs"]) == ("succeeded", ["left", "right"])
    assert read["steps"][1]["earlier_job_ids"] == [before["left"].pk, second["left"].pk]


@pytest.mark.parametrize(("named", "changed"), [(None, "left"), ("top", "left"), ("left", "left"), ("join", "join")])
def test_changes_are_for_the_named_step_or_else_those_that_failed_by_themselves(api, broken, named, changed):
    route = f"/jobs/{current(broken)[named].pk}" if named else f"/pipelines/{broken.pk}"
    ok(api.post(f"{route}/rerun", FAILED | {"resources_requested": {"memory_gb": 2}}))

    assert [name for name, job in current(broken).items() if job.memory_bytes == 2 * GIB] == [changed]
    assert broken.jobs.count() == 6


def test_a_refusal_names_the_step_and_reruns_none(api, broken):
    response = api.post(f"/jobs/{current(broken)['join'].pk}/rerun", FAILED | {"priority": 6})

    assert (faults(response), "Step join" in response.text) == ([["body", "priority"]], True)
    assert broken.jobs.count() == 4


def test_another_user_goes_on_in_a_pipeline_of_their_own(broken):
    administrator, before = Api(make_user(is_superuser=True)), current(broken)
    again = Pipeline.objects.get(pk=ok(administrator.post(f"/pipelines/{broken.pk}/rerun", FAILED)))

    jobs = current(again)
    assert (again.owner, list(jobs), current(broken)) == (administrator.user, ["left", "join"], before)
    assert given_to(jobs["left"]) == {"data": b"1"}
    assert jobs["join"].after == [jobs["left"].pk, before["right"].pk]


def test_another_user_reruns_all_of_it_as_their_own(broken):
    administrator = Api(make_user(is_superuser=True))
    assert refused(administrator.post(f"/pipelines/{broken.pk}/rerun")) == 409
    run(broken, "right", {"right": b"3"})

    again = Pipeline.objects.get(pk=ok(administrator.post(f"/pipelines/{broken.pk}/rerun")))
    jobs = current(again)
    assert (again.owner, again.name, broken.jobs.count()) == (administrator.user, broken.name, 4)
    assert jobs["join"].after == [jobs["left"].pk, jobs["right"].pk]
    assert [each["job_id"] for each in jobs["left"].depends_on] == [jobs["top"].pk]


def test_a_step_that_is_rerun_alone_leaves_the_pipeline_as_it_is(api, broken):
    alone = Job.objects.get(pk=ok(api.post(f"/jobs/{current(broken)['left'].pk}/rerun")))

    assert (alone.pipeline, given_to(alone)) == (None, {"data": b"1"})


@pytest.mark.parametrize("loss", ["cleaned", "host", "never filled"])
def test_a_step_whose_workspace_is_of_no_use_starts_afresh(api, broken, loss):
    failed = current(broken)["left"]
    if loss == "cleaned":
        control.clean([failed.pk], by="test")
    elif loss == "host":
        Engine.objects.update(seen_at=seconds_ago(3600))
    else:
        Workspace.objects.update(ready=False)
    again = Job.objects.get(pk=ok(api.post(f"/jobs/{failed.pk}/rerun", FAILED)))

    assert again.workspace_id != failed.workspace_id
    assert given_to(again) == {"data": b"1"}


def test_it_is_refused_if_what_a_step_would_need_was_deleted(api, broken):
    control.clean([current(broken)["left"].pk], by="test")
    api.delete(f"/jobs/{current(broken)['top'].pk}/outputs")
    response = api.post(f"/pipelines/{broken.pk}/rerun", FAILED)

    assert (refused(response), "Step left: The output 'data'" in response.json()["detail"]) == (409, True)


@pytest.mark.parametrize(
    ("fields", "is_cleaned", "replicas"),
    [
        ({"parallelism": 2, "outputs": ["out/{replica}"]}, False, [1]),
        ({"parallelism": 2, "outputs": ["out/{replica}"]}, True, [1]),
        ({"parallelism": 2, "outputs": ["out"]}, False, [1]),
        ({"parallelism": 2, "outputs": ["out"]}, True, None),
        ({"outputs": ["out/{replica}"]}, False, None),
    ],
)
def test_only_failed_replicas_run_again_where_later_steps_still_get_all(api, queue, fields, is_cleaned, replicas):
    pipeline = make_pipeline(api, queue, sweep={"replica_count": 2, **fields}, best={"needs": ["sweep"]})
    run(pipeline, "sweep", {"out/0/a": b"0"})
    run(pipeline, "sweep", {"out/0/a": b"0", "out/1/a": b"bad"}, code=1, replica=1)
    if is_cleaned:
        ok(api.post(f"/pipelines/{pipeline.pk}/clean"))
    ok(api.post(f"/pipelines/{pipeline.pk}/rerun", FAILED))

    assert current(pipeline)["sweep"].only_replicas == replicas
    files = {"out/0/a": b"0", "out/1/a": b"1"}
    for replica in replicas or range(2):
        run(pipeline, "sweep", files, replica=replica)
    assert given_to(current(pipeline)["best"]) == files


def test_a_step_that_was_never_released_is_on_hold_again(api, queue):
    pipeline = make_pipeline(api, queue, train={}, deploy={"needs": ["train"], "hold": True})
    run(pipeline, "train", {}, code=1)
    ok(api.post(f"/pipelines/{pipeline.pk}/rerun", FAILED))

    assert [job.held for job in current(pipeline).values()] == [False, True]


@pytest.mark.django_db(transaction=True)
def test_of_two_reruns_at_once_only_one_goes_on(api, broken):
    def go_on():
        return pipelines.rerun(api.user, fresh(broken), failed_only=True)

    second, waited = overlap(go_on, go_on)
    assert (waited, type(second.exception())) == (True, ConflictError)
    assert broken.jobs.count() == 6


def test_the_statements_of_a_rerun_and_a_cleaning_grow_no_faster_than_the_steps(api, queue):
    def statements(length):
        chain = {f"s{n}": {"needs": [f"s{n - 1}"] if n else [], "outputs": [f"o{n}"]} for n in range(length)}
        run(pipeline := make_pipeline(api, queue, **chain), "s0", {}, code=1)
        with CaptureQueriesContext(connection) as captured:
            ok(api.post(f"/pipelines/{pipeline.pk}/rerun", FAILED))
            ok(api.post(f"/pipelines/{pipeline.pk}/clean"))
        return len(captured)

    assert statements(16) <= 4 * statements(4)
