"""Jobs with a `workdir`, through a worker."""

import pytest

from jobs import control
from jobs.execution import working_copies
from jobs.models import WorkingCopy
from jobs.reruns import rerun
from jobs.util.errors import InvalidError
from plugins.process import ProcessPlugin
from tests.support.engine import await_job, output_of, run_script
from tests.support.images import image_with_user
from tests.support.inputs import make_input
from tests.support.outputs import stored
from tests.support.records import allow_any_image, make_plugin, make_queue, make_user
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def queue(transactional_db, quick_timers, tmp_path):
    return allow_any_image(make_queue(make_plugin(attributes={"state_dir": str(tmp_path / "state")})))


def run(queue, script, **request):
    user = make_user()
    folder, data = make_input(user, code=b"code\n", state=b"sent\n"), make_input(user, rows=b"rows\n")
    inputs = [{"id": folder.key}, {"id": data.key, "path": "data"}]
    return run_script(allow_any_image(queue), script, owner=user, workdir=True, inputs=inputs, **request)


def files(job):
    return {path: it for path, it in stored(job).items() if isinstance(it, bytes)}


def test_each_replica_works_in_a_copy_that_a_rerun_gets_back(workspace_queue, worker_service, monkeypatch):
    """Replica 1 waits until the copy of replica 0, which has failed, is trimmed to what that one wrote."""
    monkeypatch.setattr(working_copies, "IDLE_BYTES", 0)
    script = """
        mkdir -p out; cat code data/rows state > out/seen; ln -f out/seen out/same; echo $RESMAN_REPLICA_INDEX > index
        if [ $RESMAN_REPLICA_INDEX = 0 ]; then grep -q checkpoint state || { echo checkpoint > state; exit 1; }
        else until [ ! -e ../0/code ]; do sleep 0.1; done; echo ../0/* > out/same.left; fi
    """
    job = await_job(run(workspace_queue, script, replica_count=2, parallelism=1, outputs=["out", "index"]))
    assert job.failed_reason == "Replica 0 exited with code 1."
    found = files(job)
    assert set(found.pop("out/1/same.left").split()) - {b"../0/data"} == {b"../0/index", b"../0/out", b"../0/state"}
    seen = {f"out/{replica}/{name}": b"code\nrows\nsent\n" for replica in (0, 1) for name in ("seen", "same")}
    assert found == seen | {"index/0/index": b"0\n", "index/1/index": b"1\n"}

    again = await_job(rerun(job.owner, job, failed_only=True))
    assert (again.status, files(again)["out/0/seen"]) == ("succeeded", b"code\nrows\ncheckpoint\n")


def test_what_a_replica_put_in_place_of_what_was_sent_stays(workspace_queue, worker_service, monkeypatch):
    monkeypatch.setattr(working_copies, "IDLE_BYTES", 0)
    script = """
        if [ $RESMAN_REPLICA_INDEX = 1 ]; then until [ ! -e ../0/code ]; do sleep 0.1; done; echo > out; exit; fi
        if [ -e mine ]; then cat code data state > out; exit; fi
        echo mine > mine; rm -r data state; echo own > data; ln -s mine state; exit 1
    """
    job = await_job(run(workspace_queue, script, replica_count=2, parallelism=1, outputs=["out"]))
    again = await_job(rerun(job.owner, job, failed_only=True))
    assert (again.failed_reason, files(again)) == (None, {"out/0/out": b"code\nown\nmine\n"})


@pytest.mark.parametrize("workspace_queue", ["docker", "kubernetes"], indirect=True)
def test_an_images_own_user_may_write_in_its_copy(workspace_queue, worker_service, docker_lab):
    script = "echo more >> state && touch data/new && id -u > out"
    with image_with_user(docker_lab, "1234") as image:
        assert any("aux" in line for line in [*docker_lab.client.api.push(image, stream=True, decode=True)])
        request = {"runtime": {"image": image}, "outputs": ["out"], "auto_clean": True}
        single = run(workspace_queue, script, **request)
        array = run(workspace_queue, script, replica_count=2, parallelism=2, **request)
        assert files(await_job(single, cleaned=True)) == {"out": b"1234\n"}
        assert files(await_job(array, cleaned=True)) == {"out/0/out": b"1234\n", "out/1/out": b"1234\n"}


def test_a_retry_finds_its_checkpoint_and_small_copies_stay(queue, worker_service):
    script = "mkdir -p out/$RESMAN_REPLICA_INDEX; echo try >> out/$RESMAN_REPLICA_INDEX/log; [ $RESMAN_ATTEMPT = 2 ]"
    request = {"replica_count": 3, "parallelism": 2, "retry": {"max_attempts": 2}, "outputs": ["out/{replica}"]}
    job = await_job(run(queue, script, **request))
    assert (job.status, files(job)) == ("succeeded", {f"out/{replica}/log": b"try\ntry\n" for replica in range(3)})
    assert WorkingCopy.objects.filter(is_whole=True).count() == 3


def test_no_copy_is_trimmed_while_its_replica_runs_or_awaits_a_retry(queue, worker_service, monkeypatch):
    monkeypatch.setattr(working_copies, "IDLE_BYTES", 0)
    script = "case $RESMAN_REPLICA_INDEX in 0) exit 1;; 2) ;; *) sleep 600;; esac"
    job = run(queue, script, replica_count=4, parallelism=2, retry={"max_attempts": 2, "backoff_seconds": 600})
    wait_for(WorkingCopy.objects.filter(is_whole=False).exists, "the idle copy to be trimmed")
    assert dict(WorkingCopy.objects.values_list("replica", "is_whole")) == {0: True, 1: True, 2: False, 3: True}
    control.clean([job.pk], by="test")
    await_job(job, cleaned=True)


def test_a_gang_shares_its_copy_and_an_array_needs_no_inputs(queue, worker_service):
    script = '[ "$PWD" = "$RESMAN_WORKSPACE" ] && mkdir -p out && cp data/rows out/$RESMAN_REPLICA_INDEX'
    gang = run(queue, script, replica_count=2, outputs=["out"])
    bare = run_script(queue, 'echo "${PWD#$RESMAN_WORKSPACE}" $(ls -A)', workdir=True, parallelism=1)
    assert files(await_job(gang)) == {"out/0": b"rows\n", "out/1": b"rows\n"}
    assert output_of(await_job(bare)) == b"/replicas/0\n"


def test_what_cannot_be_honoured_is_refused(queue, monkeypatch):
    for request in ({"workspace": False}, {"git_clean": True}, {"git_commit": "main"}):
        with pytest.raises(InvalidError, match=next(iter(request))):
            run_script(queue, "true", workdir=True, **request)
    monkeypatch.setattr(ProcessPlugin, "starts_in_workspaces", False)
    with pytest.raises(InvalidError, match="cannot start a command in a workspace"):
        run_script(queue, "true", workdir=True)
