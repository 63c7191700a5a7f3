"""`Executor`, through a real web process and worker. Functions are defined inside the tests, so they are sent whole."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent import futures
from contextlib import contextmanager

import pytest
from django.contrib.auth.models import User

from jobs.catalogue import grants
from jobs.models import Job, Output, Role
from resman.accounts import tokens
from resman.client import Client, Executor, JobFailedError, PythonMismatchError, RemoteError, UnreachableError
from resman.client.executor import payload, watcher
from tests.support.api import Api, ok, refused, serving
from tests.support.engine import await_job
from tests.support.images import python_image
from tests.support.records import make_plugin, make_queue, make_user
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

ANY_IMAGE = {"allowed_images": ["*"]}
SCRIPT = """
import dataclasses, sys
from resman.client import Executor
import helpers

@dataclasses.dataclass
class Point:
    x: int

def moved(point):
    return Point(point.x + helpers.STEP + int(open("step.txt").read()))

executor = Executor(queue=int(sys.argv[1]), image="python", python=sys._base_executable, workdir=".")
executor.submit(moved, Point(1)).add_done_callback(lambda future: print(future.result() == Point(111)))
"""


@contextmanager
def client_of_new_user():
    with serving() as origin, Client(origin, tokens.issue(make_user(), "test")[1]) as client:
        yield client


@pytest.fixture
def queue(transactional_db, tmp_path):
    return make_queue(make_plugin(attributes={"state_dir": str(tmp_path / "state")}), attributes=ANY_IMAGE)


@pytest.fixture
def client(queue, worker_service, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.1)
    with client_of_new_user() as client:
        yield client


@pytest.fixture
def new_executor(client, queue):
    """The interpreter outside the virtual environment, which has neither resman nor cloudpickle."""
    usual = {"client": client, "queue": queue.pk, "image": "python", "python": sys._base_executable}
    return lambda **keywords: Executor(**usual | keywords)


def test_calls_give_their_values_and_leave_nothing_stored(new_executor, client, monkeypatch):
    offset, progress, outages = 10, client.progress, [UnreachableError("The server restarts.")]

    def after_an_outage(*arguments):
        if outages:
            raise outages.pop()
        return progress(*arguments)

    monkeypatch.setattr(client, "progress", after_an_outage)
    with new_executor(parallelism=2) as executor:
        single = executor.submit(lambda a, fn: a + fn + offset, 1, fn=2)
        products = executor.map(lambda a, b: a * b, range(5), range(10, 99), chunksize=2)
        assert [each.name for each in threading.enumerate()].count("resman-executor") == 1
        assert (list(products), list(executor.map(abs, []))) == ([0, 11, 24, 39, 56], [])
        with pytest.raises(TypeError, match="pickle"):
            executor.submit(print, threading.Lock())
    assert single.result(0) == 13
    shapes = Job.objects.order_by("pk").values_list("name", "replica_count", "parallelism", "clean_requested")
    assert list(shapes) == [("lambda", 1, None, True), ("lambda", 3, 2, True)]
    assert set(Output.objects.values_list("state", flat=True)) == {"deleted"}
    assert list(client.inputs()) == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_each_failure_reaches_only_its_own_future(new_executor):
    class NeedsTwoError(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def act(how):
        if how == "raises":
            raise KeyError("missing")
        if how == "holds a lock":
            raise ValueError("locked", threading.Lock())
        if how == "needs two":
            raise NeedsTwoError(1, 2)
        if how == "exits":
            os.write(2, b"last words\n")
            os._exit(1)
        if how == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return threading.Lock() if how == "returns a lock" else how

    with new_executor() as executor:
        in_python = ["raises", "works", "holds a lock", "needs two", "returns a lock"]
        raised, works, locked, needs_two, returned = executor.submit_map(act, in_python, chunksize=5)
        exited, killed, spared = executor.submit_map(act, ["exits", "is killed", "spared"])
        assert len(list(futures.as_completed([raised, works, exited, killed, spared], timeout=90))) == 5

    assert (works.result(), spared.result(), repr(raised.exception())) == ("works", "spared", "KeyError('missing')")
    assert 'in act\n    raise KeyError("missing")' in str(raised.exception().__cause__)
    for future, kind, words in [
        (locked, RemoteError, "ValueError: ('locked'"),
        (needs_two, RemoteError, "NeedsTwoError: 1 and 2"),
        (returned, TypeError, "cannot pickle"),
        (exited, JobFailedError, "exited with code 1. Its standard error ends:\nlast words"),
        (killed, JobFailedError, "Replica 1"),
    ]:
        assert type(future.exception()) is kind
        assert words in str(future.exception())


def test_a_retry_is_waited_for_and_a_timeout_is_told(new_executor):
    def second_time():
        assert os.environ["RESMAN_ATTEMPT"] == "2"
        return "done"

    with new_executor(retry={"backoff_seconds": 0.5}) as patient, new_executor(timeout_seconds=1) as strict:
        retried, late = patient.submit(second_time), strict.submit(time.sleep, 500)
    assert (retried.result(), late.exception().reason_code) == ("done", "timeout")


def test_what_is_cancelled_stops_its_job(new_executor, client):
    executor = new_executor(hold=True)
    first, second, running = (executor.submit(time.sleep, 500) for _ in range(3))
    assert first.cancel()
    assert futures.wait([first, second], 90, futures.FIRST_COMPLETED).done == {first}
    assert client.job(first.job_id).reason_code == "cancelled"
    with pytest.raises(TimeoutError):
        next(executor.map(abs, [1, 2], timeout=0.01))
    assert client.job("abs").reason_code == "cancelled"

    client.release(running.job_id)
    wait_for(running.running, "the call to run")
    executor.shutdown(wait=False, cancel_futures=True)
    assert (second.cancelled(), running.cancel(), client.job(running.job_id).ended) == (True, False, False)
    with pytest.raises(KeyboardInterrupt), executor:
        raise KeyboardInterrupt
    assert running.exception(0).reason_code == "cancelled"


def test_an_arrays_futures_are_cancelled_only_with_the_array(new_executor, client):
    with new_executor(hold=True) as executor:
        unwanted, wanted = executor.submit_map(abs, [-1, -2])
        assert (unwanted.cancel(), unwanted.cancelled()) == (False, False)
        client.release(wanted.job_id)
        first, second = executor.submit_map(abs, [-3, -4])
        assert (first.cancel(), client.job(first.job_id).ended) == (False, False)
        assert (second.cancel(), first.cancelled(), client.job(first.job_id).reason_code) == (True, True, "cancelled")
    assert (unwanted.result(0), wanted.result(0), wanted.cancel()) == (1, 2, False)


def test_a_cancel_during_an_outage_is_sent_after_it(new_executor, client, monkeypatch):
    tries = []

    def unreachable(*arguments):
        tries.append(arguments)
        raise UnreachableError("The server restarts.")

    with new_executor(hold=True) as executor:
        future = executor.submit(abs, 1)
        with monkeypatch.context() as outage:
            outage.setattr(client, "progress", unreachable)
            outage.setattr(client, "cancel", unreachable)
            assert future.cancel()
            wait_for(lambda: len(tries) > 3, "the executor to ask again")
        assert client.wait(future.job_id, 60).reason_code == "cancelled"


def test_threads_submit_at_once_and_shutdown_waits_for_them(new_executor, client, monkeypatch):
    store_input, all_inside = client.store_input, threading.Barrier(3, timeout=60)

    def store_together(folder):
        all_inside.wait()
        return store_input(folder)

    monkeypatch.setattr(client, "store_input", store_together)
    with futures.ThreadPoolExecutor() as threads, new_executor(hold=True) as executor:
        submitted = [threads.submit(executor.submit, abs, number) for number in (1, 2)]
        all_inside.wait()
        executor.shutdown(cancel_futures=True)
        assert list(Job.objects.values_list("reason_code", flat=True)) == ["cancelled"] * 2
    assert [each.result().cancelled() for each in submitted] == [True, True]


def test_an_operator_can_stop_a_call_but_not_touch_its_files(new_executor, queue):
    grants.give(queue, Role.SUBMITTER, user=User.objects.get())
    grants.give(queue, Role.OPERATOR, user=(operator := make_user()))
    with new_executor(hold=True, env={"A": "b"}) as executor:
        future, api = executor.submit(abs, 1), Api(operator)
        job = f"/jobs/{future.job_id}"
        try:
            child = {"name": "c", "queue_id": queue.pk, "attributes": {"image": "a", "command": ["true"]}}
            replies = [
                api.put(f"{job}/files/{payload.RESULTS_FOLDER}/0", b"other"),
                api.put(f"{job}/archive", b""),
                api.post("/jobs", child | {"parent_job_id": future.job_id}),
                api.post("/jobs", child | {"after": [future.job_id]}),
                api.get(f"{job}/files"),
                api.get(f"{job}/outputs"),
            ]
            assert [each.status_code for each in replies] == [403] * len(replies)
            assert ok(api.get(job))["env"] == {"A": "(hidden)"}
        finally:
            ok(api.post(f"{job}/cancel"))
    assert future.exception(0).reason_code == "cancelled"
    assert refused(api.post(f"{job}/rerun", {"failed_only": True})) == 403


def test_another_python_or_none_is_named(new_executor, monkeypatch):
    ours = payload.LOCAL_PYTHON
    monkeypatch.setattr(payload, "LOCAL_PYTHON", "CPython 3.99")
    with new_executor(parallelism=1) as other, new_executor(python="no-such-python") as absent:
        mismatched, missing = other.submit_map(abs, range(50)), absent.submit(abs, 1)
    assert {type(future.exception()) for future in (*mismatched, missing)} == {PythonMismatchError}
    assert f"has {ours}. Pickled functions need the caller's version, which is CPython 3.99" in str(
        mismatched[-1].exception()
    )
    assert "found no Python" in str(missing.exception())
    assert await_job(Job.objects.get(pk=mismatched[0].job_id)).reason_code == "cancelled"


def test_what_another_job_stored_is_not_unpickled():
    with pytest.raises(RemoteError, match="was not unpickled"):
        payload.read_outcomes(payload.new_stamp().encode() + b"N.", payload.new_stamp(), "job 1")


def test_a_script_sends_its_own_classes_and_its_folder_and_ends_after_its_calls(client, queue, tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name, text in {"main.py": SCRIPT, "helpers.py": "STEP = 10", "step.txt": "100"}.items():
        (folder / name).write_text(text)
    env = os.environ | {"RESMAN_URL": client.url, "RESMAN_TOKEN": client.authorization.split()[1]}
    ran = subprocess.run(
        [sys.executable, "main.py", str(queue.pk)], cwd=folder, env=env, capture_output=True, timeout=90
    )
    assert (ran.returncode, ran.stdout) == (0, b"True\n"), ran.stderr


@pytest.fixture(scope="module")
def image(docker_lab):
    with python_image(docker_lab) as name:
        yield name


@pytest.mark.parametrize("workspace_queue", ["docker", "kubernetes"], indirect=True)
def test_an_image_needs_only_python(workspace_queue, image, docker_lab, worker_service):
    workspace_queue.attributes |= ANY_IMAGE
    workspace_queue.save()
    with client_of_new_user() as client:
        usual = {"client": client, "queue": workspace_queue.pk, "memory_gb": 0.1, "auto_clean": False}
        with Executor(image=image, **usual) as executor, Executor(image=docker_lab.image, **usual) as without:
            small, large, wrong = executor.submit_map(lambda size: len(b"x" * size), [3, 2**30, None])
            missing = without.submit(abs, 1)
    assert (small.result(), large.exception().reason_code) == (3, "out_of_memory")
    assert f'File "{__file__}"' in (trace := str(wrong.exception().__cause__))
    assert 'len(b"x" * size)' in trace
    assert isinstance(missing.exception(), PythonMismatchError), missing.exception()
