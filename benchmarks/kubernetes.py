"""Short jobs through resman, against the Kubernetes client running the same Pods on the same cluster.

Both keep as many Pods running, free a place when its container has exited, read its log and delete it.
The clock stops when no Pod is left.
"""

import json
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kubernetes import client, config, watch

from benchmarks.measuring import Comparison, in_turns, scaled, seconds_for, wait_until
from benchmarks.service import WARM_UP_JOBS, Service, lab_variable, running_service

JOBS = 120
AT_ONCE = 8
PATIENCE_SECONDS = 600

Api = Any  # CoreV1Api, whose annotations do not cover plain dicts and raw replies


class BareClient:
    def __init__(self, core: Api, namespace: str) -> None:
        self._core, self._namespace = core, namespace

    def pods(self) -> Any:
        return json.loads(self._core.list_namespaced_pod(self._namespace, _preload_content=False).data)["items"]

    def await_no_pods(self) -> None:
        wait_until(lambda: not self.pods(), pause=0.2)

    def run_pods(self, spec: dict[str, Any], count: int) -> None:
        waiting, work = [f"bare-{secrets.token_hex(6)}" for _ in range(count)], []
        running: set[str] = set()
        with ThreadPoolExecutor(2 * AT_ONCE) as threads:

            def fill_places() -> None:
                while waiting and len(running) < AT_ONCE:
                    running.add(name := waiting.pop())
                    work.append(threads.submit(self._create, name, spec))

            fill_places()
            for name in self._exits():
                if name in running:
                    running.remove(name)
                    fill_places()
                    work.append(threads.submit(self._collect, name))
                if not running:
                    break
        for each in work:
            each.result()
        if running:
            raise TimeoutError(f"Pods still ran after {PATIENCE_SECONDS} s")

    def _exits(self) -> Iterator[str]:
        events = watch.Watch(return_type="object").stream(
            self._core.list_namespaced_pod, self._namespace, timeout_seconds=PATIENCE_SECONDS
        )
        for event in events:
            pod = event["raw_object"]
            for status in pod["status"].get("containerStatuses", ()):
                if ending := status["state"].get("terminated"):
                    if ending["exitCode"]:
                        raise RuntimeError("a Pod of the benchmark failed")
                    yield pod["metadata"]["name"]

    def _create(self, name: str, spec: dict[str, Any]) -> None:
        pod = {"metadata": {"name": name}, "spec": spec}
        self._core.create_namespaced_pod(self._namespace, pod, _preload_content=False).read()

    def _collect(self, name: str) -> None:
        self._core.read_namespaced_pod_log(name, self._namespace, _preload_content=False).read()
        self._core.delete_namespaced_pod(name, self._namespace, grace_period_seconds=0, _preload_content=False).read()


@contextmanager
def fresh_namespace(core: Api) -> Iterator[str]:
    name = f"bench-{secrets.token_hex(4)}"
    core.create_namespace({"metadata": {"name": name}})
    try:
        wait_until(lambda: core.list_namespaced_service_account(name).items, pause=0.1)
        yield name
    finally:
        core.delete_namespace(name)


def spec_of_a_job(service: Service, request: dict[str, Any], bare: BareClient) -> dict[str, Any]:
    """Run one job and copy its Pod, so that both sides ask the same of the cluster."""
    job_id = service.post("/jobs", request | {"auto_clean": False})
    service.await_success(job_id)
    (pod,) = bare.pods()
    service.post(f"/jobs/{job_id}/clean")
    return {key: value for key, value in pod["spec"].items() if key != "nodeName"}


def run(rounds: int) -> Iterator[Comparison]:
    kubeconfig, jobs = lab_variable("KUBECONFIG"), scaled(JOBS)
    configuration = client.Configuration()
    config.load_kube_config(kubeconfig, client_configuration=configuration)
    configuration.connection_pool_maxsize = 3 * AT_ONCE
    core = client.CoreV1Api(client.ApiClient(configuration))
    with fresh_namespace(core) as namespace, running_service() as service:
        attributes = {"kubeconfig": Path(kubeconfig).read_text(), "namespace": namespace}
        request = service.job_request(
            "plugins.kubernetes", "KubernetesPlugin", attributes, maximum_allowed_worker_instances=AT_ONCE
        )
        bare_client = BareClient(core, namespace)
        spec = spec_of_a_job(service, request, bare_client)

        def through_resman(count: int = jobs) -> None:
            service.run_jobs(request, count)
            bare_client.await_no_pods()

        def directly() -> None:
            bare_client.run_pods(spec, jobs)
            bare_client.await_no_pods()

        through_resman(scaled(WARM_UP_JOBS))
        ours, bare = in_turns(rounds, lambda: jobs / seconds_for(through_resman), lambda: jobs / seconds_for(directly))
        title = f"Kubernetes: {jobs} short jobs, {AT_ONCE} at once"
        yield Comparison(title, "jobs/s", "the bare client", ours, bare, at_least=0.85)
