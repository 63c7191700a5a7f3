"""What a job gets of the outputs of the jobs in its `after`. The jobs run in simulation."""

import pytest

from jobs import control, state
from jobs.expiry import needed_jobs
from jobs.models import Grant, Job, Output
from jobs.reruns import rerun
from plugins.archives import Entry, Kind
from plugins.errors import CannotRunError
from tests.support.api import Api, ok, refused
from tests.support.outputs import leave
from tests.support.pipelines import given_to
from tests.support.records import make_job, make_user
from tests.support.sharing import share
from tests.support.simulated import fresh, simulated_queue

pytestmark = pytest.mark.django_db


@pytest.fixture
def api():
    return Api(make_user())


@pytest.fixture
def queue():
    return simulated_queue()


@pytest.fixture
def ended(api, queue):
    def run(files, outputs=("out",)):
        leave(job := make_job(api.user, queue, outputs=list(outputs)), files)
        return fresh(job)

    return run


def after(*jobs, owner=None, **fields):
    return make_job(owner or jobs[0].owner, jobs[0].queue, after=[job.pk for job in jobs], **fields)


def body_after(job):
    return {"name": "next", "queue_id": job.queue_id, "application_id": job.application_id, "after": [job.pk]}


def link(path, target):
    return Entry(path, Kind.LINK, target=target)


def test_it_gets_them_at_the_same_paths_even_once_their_job_is_cleaned(ended):
    files = {"out/a": b"1", "out/to": link("out/to", "a"), "model.pt": b"2"}
    first = ended(
        files | {"out/socket": Entry("out/socket", Kind.OTHER, error="it is not a file, a folder or a link")},
        ["out", "model.pt"],
    )
    second = after(first)
    control.clean([first.pk], by="test")

    assert given_to(second) == files | {"out/to": "a"}
    assert not fresh(second.workspace).awaits_outputs


def test_it_gets_them_again_in_the_workspace_that_replaces_a_lost_one(ended):
    job = after(ended({"out/a": b"1"}))
    assert given_to(job)
    state.replace_workspace(job.pk, Job.objects.all())

    assert fresh(job).workspace_id != job.workspace_id
    assert given_to(job) == {"out/a": b"1"}


def test_it_only_waits_where_there_are_none_or_it_wants_no_workspace(api, queue):
    plain, with_outputs = make_job(api.user, queue), make_job(api.user, queue, outputs=["out"])

    for job in (after(plain), after(with_outputs, workspace=False)):
        assert (job.workspace, job.unmet_dependencies) == (None, 1)


def test_a_rerun_of_failed_replicas_gives_those_of_all_replicas(api, queue):
    array = make_job(api.user, queue, replica_count=3, parallelism=3, outputs=["out/{replica}"])
    for replica, code in enumerate([0, 1, 1]):
        leave(array, {f"out/{replica}/a": b"first", f"out/{replica}/partial": b""}, code, replica)
    second = rerun(api.user, fresh(array), failed_only=True)
    for replica, code in [(1, 0), (2, 1)]:
        leave(second, {f"out/{replica}/a": b"second"}, code, replica)
    third = rerun(api.user, fresh(second), failed_only=True)
    leave(third, {"out/2/a": b"third"}, replica=2)
    job, late = after(third), after(third)

    assert given_to(job) == {"out/0/a": b"first", "out/0/partial": b"", "out/1/a": b"second", "out/2/a": b"third"}
    assert {array.pk, second.pk, third.pk} < set(needed_jobs())
    Job.objects.filter(pk=second.pk).update(rerun_of=10**9)
    with pytest.raises(CannotRunError, match="which had a part of the outputs"):
        given_to(late)


@pytest.mark.parametrize(("fate", "words"), [("deleted", "was deleted"), ("failed", "is not wholly stored")])
def test_those_that_are_not_whole_fail_the_job_and_are_refused_at_submission(api, ended, fate, words):
    job = after(first := ended({"out/a": b"1", "b": b"2"}, ["out", "b"]))
    Output.objects.filter(path="b").update(state=fate)

    with pytest.raises(CannotRunError, match=f"The output 'b' of job {first} {words}"):
        given_to(job)
    assert fresh(job.workspace).awaits_outputs
    assert refused(api.post("/jobs", body_after(first))) == 409


def test_the_right_to_read_them_is_checked_at_submission_and_again_when_they_are_used(ended):
    first, colleague = ended({"out/a": b"1"}), Api(make_user())
    assert colleague.post("/jobs", body_after(first)).status_code == 422
    share(first, "viewer", colleague.user)
    job, late = (make_job(colleague.user, simulated_queue(), after=[first.pk]) for _ in range(2))
    assert given_to(job) == {"out/a": b"1"}

    Grant.objects.all().delete()
    with pytest.raises(CannotRunError, match=f"outputs of job {first.pk} are not open to you"):
        given_to(late)


def test_seeing_a_job_is_not_enough_if_a_hidden_one_shares_its_workspace(api, ended):
    first, colleague = ended({"out/a": b"1"}), Api(make_user())
    make_job(api.user, first.queue, parent_job_id=first.pk)
    share(first, "submitter", colleague.user)

    assert ok(colleague.get(f"/jobs/{first.pk}"))
    assert refused(colleague.post("/jobs", body_after(first))) == 403


def test_folders_are_joined_and_equal_files_count_as_one(ended):
    same = {"out/same": b"data", "out/link": link("out/link", "same")}
    jobs = [ended(same | {"out/a": b"1"}), ended(same | {"out/b": b"2"}), ended({"out/c/d": b"3"}, ["out/c"])]

    assert given_to(after(*jobs)).keys() == {"out/same", "out/link", "out/a", "out/b", "out/c/d"}


@pytest.mark.parametrize(
    ("files", "output"),
    [
        ({"out/x": b"diff"}, "out"),
        ({"out/x": b"longer"}, "out/x"),
        ({"out/x": link("out/x", "y")}, "out"),
        ({"out/x/0/below": b"1"}, "out/x/0"),
    ],
)
def test_a_path_at_which_two_jobs_differ_fails_the_job(ended, files, output):
    first, second = ended({"out/x": b"data", "out/x-y": b""}), ended(files, [output])

    with pytest.raises(CannotRunError, match=f"job {first} and job {second} differ at 'out/x'"):
        given_to(after(first, second))
