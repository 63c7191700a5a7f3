"""Short jobs through resman, against the Docker SDK doing the same work on the same engine."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import docker

from benchmarks.measuring import Comparison, in_turns, seconds_for
from benchmarks.service import lab_variable, running_service

JOBS = 200
AT_ONCE = 8


def run_bare(client: docker.APIClient) -> None:
    container = client.create_container("busybox:lab", ["true"])["Id"]
    client.start(container)
    client.wait(container)
    client.logs(container)
    client.remove_container(container)


def run(rounds: int) -> Iterator[Comparison]:
    url = lab_variable("DOCKER_HOST")
    client = docker.APIClient(url, version="auto")
    with running_service() as service, ThreadPoolExecutor(AT_ONCE) as threads:
        attributes = {"hosts": [{"name": "lab", "url": url}]}
        request = service.job_request(
            "plugins.docker", "DockerPlugin", attributes, maximum_allowed_worker_instances=AT_ONCE
        )
        service.run_jobs(request, AT_ONCE)  # warms up both the service and the engine
        ours, bare = in_turns(
            rounds,
            lambda: JOBS / seconds_for(lambda: service.run_jobs(request, JOBS)),
            lambda: JOBS / seconds_for(lambda: list(threads.map(run_bare, [client] * JOBS))),
        )
        title = f"Docker: {JOBS} short jobs, {AT_ONCE} at once"
        yield Comparison(title, "jobs/s", "the bare SDK", ours, bare, at_least=0.75)
