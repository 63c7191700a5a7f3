"""A rerun that is given a folder in place of the original's. The jobs run in simulation."""

import pytest

from jobs.models import Job
from tests.support.api import Api, faults, ok
from tests.support.inputs import make_input
from tests.support.outputs import leave
from tests.support.pipelines import body_of, current, make_pipeline
from tests.support.records import allow_any_image, make_user
from tests.support.simulated import simulated_queue

pytestmark = pytest.mark.django_db


@pytest.fixture
def api():
    return Api(make_user())


@pytest.fixture
def queue():
    return allow_any_image(simulated_queue())


def folder(api, code):
    return make_input(api.user, code=code).key


def starting_in(key, *others):
    return {"workdir": True, "inputs": [{"id": key}, *others]}


def going_on_with(key):
    return {"failed_only": True, "workdir": {"id": key}}


def unpacked(job):
    return list(job.workspace.inputs.order_by("pk").values_list("fileset__key", flat=True))


def submit(api, queue, **fields):
    return Job.objects.get(pk=ok(api.post("/jobs", body_of(queue, train=fields)["steps"][0])))


@pytest.mark.parametrize(("parallelism", "replicas"), [(2, [1]), (None, None)])
def test_it_replaces_only_the_folder_and_its_commit(api, queue, parallelism, replicas):
    old, new, data = (folder(api, code) for code in (b"old", b"new", b"data"))
    fields = {"replica_count": 2, "parallelism": parallelism, "git_commit": "a" * 40, "git_clean": True}
    job = submit(api, queue, **starting_in(old, {"id": data, "path": "data"}), **fields)
    leave(job, {})
    leave(job, {}, code=1, replica=1)
    again = Job.objects.get(pk=ok(api.post(f"/jobs/{job.pk}/rerun", going_on_with(new))))

    assert (unpacked(job), unpacked(again), again.only_replicas) == ([old, data], [new, data], replicas)
    assert (again.git_commit, again.git_clean) == (None, None)


def test_it_takes_ones_own_input_and_a_job_that_has_a_workdir(api, queue):
    own, foreign = folder(api, b"own"), make_input(make_user(), code=b"secret").key
    leave(job := submit(api, queue, **starting_in(own)), {}, code=1)
    leave(plain := submit(api, queue), {}, code=1)

    assert faults(api.post(f"/jobs/{job.pk}/rerun", going_on_with(foreign))) == [["body", "workdir", "id"]]
    assert faults(api.post(f"/jobs/{plain.pk}/rerun", going_on_with(own))) == [["body", "workdir"]]


def test_in_a_pipeline_it_is_for_the_steps_that_had_the_failed_ones_folder(api, queue):
    old, other, new, newer = (folder(api, code) for code in (b"old", b"other", b"new", b"newer"))
    pipeline = make_pipeline(
        api,
        queue,
        prepare=starting_in(old),
        train={"needs": ["prepare"], **starting_in(old)},
        report={"needs": ["train"], **starting_in(old)},
        publish={"needs": ["train"], **starting_in(other)},
        tell={"needs": ["train"]},
    )
    leave(current(pipeline)["prepare"], {})
    for key in (new, newer):
        leave(current(pipeline)["train"], {}, code=1)
        assert faults(api.post(f"/pipelines/{pipeline.pk}/rerun", {"workdir": {"id": key}})) == [["body", "workdir"]]
        ok(api.post(f"/pipelines/{pipeline.pk}/rerun", going_on_with(key) | {"resources_requested": {"cpu": 3}}))

        jobs = list(current(pipeline).values())
        assert [unpacked(job) for job in jobs[:4]] == [[old], [key], [key], [other]]
        assert [job.name for job in jobs if job.cpu_millis == 3000] == ["train"]
