"""The same job has the same outcome on Docker and on Kubernetes. A test's jobs all run at once."""

import pytest

from jobs import control
from tests.support.api import Api, ok
from tests.support.engine import await_job, await_output, nothing_is_allocated, output_of, run_script
from tests.support.records import make_job, make_queue, make_runtime_config
from tests.support.simulated import latest_attempt

AWKWARD = ["$$", "$(HOME)", "$(RESMAN_JOB_ID)", "$$(X)", "$(X)", "$(", "$", "", " a  b ", "'\"\\", "é\n大"]


@pytest.fixture
def queues(docker_plugin, kubernetes_plugin, worker_service):
    return [make_queue(plugin, env={"X": "from the queue"}) for plugin in (docker_plugin, kubernetes_plugin)]


def run_command(queue, command, **request):
    config = make_runtime_config(queue, attributes={"image": "busybox:lab", "command": command})
    return make_job(queue=queue, application=config.application, **request)


def outcome(job):
    job = await_job(job)
    (step,) = ok(Api(job.owner).get(f"/jobs/{job.pk}/job-stats"))["containers"].values()
    return job.status, job.reason_code, job.failed_reason, step["exit_codes"], output_of(job)


def environment(job, replica):
    assert await_job(job).status == "succeeded"
    variables = dict(each.split("=", 1) for each in output_of(job, replica).decode().split("\0") if each)
    assert variables.pop("RESMAN_JOB_ID") == str(job.pk)
    assert variables.pop("RESMAN_RESULT_FILE").startswith("/")  # each runtime has its own place
    del variables["HOSTNAME"], variables["RESMAN_PEERS"]
    # The kubelet gives every container the API server's address.
    return {name: value for name, value in variables.items() if not name.startswith("KUBERNETES_")}


def test_environment_and_arguments_arrive_unchanged(queues):
    env = {f"VALUE_{number}": value for number, value in enumerate(AWKWARD)}
    listers = [run_command(queue, ["cat", "/proc/self/environ"], env=env, replica_count=2) for queue in queues]
    printers = [run_command(queue, ["printf", "[%s]", "$$ $(X)"], arguments=AWKWARD) for queue in queues]

    for replica in (0, 1):
        on_docker, on_kubernetes = (environment(job, replica) for job in listers)
        assert on_kubernetes == on_docker
        assert on_docker.items() >= {**env, "X": "from the queue", "RESMAN_REPLICA_INDEX": str(replica)}.items()
    printed = "".join(f"[{each}]" for each in ["$$ $(X)", *AWKWARD]).encode()
    assert [output_of(await_job(job)) for job in printers] == [printed, printed]


def test_python_is_unbuffered_unless_the_job_says_otherwise(queues):
    script = 'echo "[$PYTHONUNBUFFERED]"'
    jobs = [run_script(queue, script, env=env) for env in ({}, {"PYTHONUNBUFFERED": ""}) for queue in queues]
    assert [output_of(await_job(job)) for job in jobs] == [b"[1]\n"] * 2 + [b"[]\n"] * 2


def test_output_is_kept_byte_for_byte(queues):
    every_byte = "".join(f"\\{byte:03o}" for byte in range(256))
    script = f"printf '{every_byte}\\n\\n'; head -c 40000 /dev/zero; seq 3000; printf 'no newline \\303'"
    printed = bytes(range(256)) + b"\n\n" + bytes(40000) + b"".join(b"%d\n" % n for n in range(1, 3001))
    jobs = [run_script(queue, each) for each in (script, "echo to stderr >&2") for queue in queues]
    assert [output_of(await_job(job)) for job in jobs] == [printed + b"no newline \xc3"] * 2 + [b"to stderr\n"] * 2


def test_endings_have_the_same_reasons_and_statistics(queues):
    def on_both(script, **request):
        return [run_script(queue, script, **request) for queue in queues]

    fine = on_both("echo ran")
    mixed = on_both("exit $((RESMAN_REPLICA_INDEX * 3))", replica_count=2)
    pretender = on_both("exit 137")
    hog = on_both("exec tail /dev/zero", resources_requested={"memory_gb": 0.05})
    missing = on_both("", runtime={"command": ["no-such-program"]})

    for jobs, expected in [
        (fine, ("succeeded", None, None, {"0": 1}, b"ran\n")),
        (mixed, ("failed", "exit_code", "Replica 1 exited with code 3.", {"0": 1, "3": 1}, b"")),
        (pretender, ("failed", "exit_code", "Replica 0 exited with code 137.", {"137": 1}, b"")),
        (hog, ("failed", "out_of_memory", "Replica 0 ran out of memory (its limit is 0.05 GiB).", {"137": 1}, b"")),
    ]:
        assert [outcome(job) for job in jobs] == [expected, expected]
    for job in map(await_job, missing):
        assert job.status == "failed"
        assert "no-such-program" in job.failed_reason + output_of(job).decode()
    assert nothing_is_allocated()


def test_cancel_sends_sigterm_and_kills_what_outlasts_the_grace_period(runtime_queue, worker_service):
    polite = run_script(runtime_queue, "trap 'echo bye; exit 0' TERM; echo ready; sleep 600 & wait")
    stubborn = run_script(runtime_queue, "trap '' TERM; echo ready; sleep 600", stop_grace_seconds=1)
    jobs = [polite, stubborn]
    for job in jobs:
        await_output(job, b"ready")
    control.cancel([job.pk for job in jobs], by="admin")
    endings = [(await_job(job).reason_code, latest_attempt(job).exit_code, output_of(job)) for job in jobs]
    assert endings == [("cancelled", 0, b"ready\nbye\n"), ("cancelled", 137, b"ready\n")]
    assert nothing_is_allocated()
