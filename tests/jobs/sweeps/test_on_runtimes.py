"""Params reach real containers, and results come back from them."""

from contextlib import closing
from dataclasses import replace

import pytest

from jobs.sweeps.results import Results
from plugins.conformance import Harness
from plugins.docker.plugin import DockerPlugin
from plugins.values import Mount, Workload
from tests.support.engine import await_job, await_output, containers_of, output_of, run_script, running_worker
from tests.support.images import image_with_user
from tests.support.records import make_secret

AWKWARD = "0.10 $(n) $$HOME 'a' \"b\" é日 {n}"
SCRIPT = r"""
printf '%s|%s|%s' "$v" "$empty" "$1"
case $n in
0) printf '{"loss": NaN, "pin": %s, "%s": ["is %s"]}' $PIN $PIN $PIN > "$RESMAN_RESULT_FILE" ;;
1) printf '{"loss": ' > "$RESMAN_RESULT_FILE"; exit 3 ;;
esac
"""


def test_a_sweep_from_its_params_to_its_results(runtime_queue, worker_service):
    make_secret(runtime_queue, "pin", "1234567890")
    runtime_queue.secret_env = {"PIN": "pin"}
    runtime_queue.save()
    params = {"n": ["0", "1"], "v": [AWKWARD], "empty": [""]}
    runtime = {"command": ["sh", "-c", SCRIPT, "sh"]}
    job = run_script(runtime_queue, "{v}", runtime=runtime, params=params, auto_clean=True)
    results = Results(job.owner, await_job(job, cleaned=True))
    masked, broken = results.rows(results.replicas)
    assert output_of(job).decode() == f"{AWKWARD}||{AWKWARD}"
    assert (masked.status, masked.result) == ("succeeded", {"loss": "NaN", "pin": "***", "***": ["is ***"]})
    assert (broken.status, broken.result) == ("failed", None)
    assert broken.problem.startswith("The result file is not valid JSON")


def test_a_plain_jobs_result_waits_for_the_next_worker(docker_plugin, docker_lab, quick_timers):
    job = run_script(
        docker_plugin, """trap 'echo {} > "$RESMAN_RESULT_FILE"; exit' USR1; echo ready; sleep 99 & wait"""
    )
    with running_worker():
        await_output(job, b"ready")
    [container] = containers_of(docker_lab, job)
    docker_lab.client.api.kill(container["Id"], "SIGUSR1")
    docker_lab.client.api.wait(container["Id"])
    with running_worker("next"):
        results = Results(job.owner, await_job(job))
    assert [row.result for row in results.rows(results.replicas)] == [{}]


@pytest.mark.parametrize("mounts_tmp", [False, True])
def test_any_user_writes_a_result_on_docker(docker_lab, mounts_tmp):
    plugin = DockerPlugin({"hosts": [{"name": "lab", "url": docker_lab.url}]})
    with image_with_user(docker_lab, "app") as image, closing(Harness(plugin, Workload(image=image))) as harness:
        volume = docker_lab.client.volumes.create()
        mounts = (Mount(source=volume.name, path="/tmp", read_only=True),) if mounts_tmp else ()
        spec = replace(harness.spec('id -u > "$RESMAN_RESULT_FILE"', mounts=mounts), has_result_file=True)
        container_id = harness.create(spec)
        try:
            harness.engine.start(container_id)
            assert harness.wait(container_id).exit_code == 0
            assert harness.engine.result(container_id, spec.workload) == b"1234\n"
        finally:
            harness.engine.remove(container_id)
            volume.remove()
