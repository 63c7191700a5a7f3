"""Finds out whether the cluster enforces NetworkPolicies. An API server accepts them either way, so Pods must try."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from secrets import token_hex
from typing import Any

from plugins.attributes import parse_attributes
from plugins.errors import CannotRunError, PluginError, UnreachableError
from plugins.kubernetes import policies, states
from plugins.kubernetes.attributes import KubernetesAttributes, QueueAttributes
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.helpers import RESOURCES
from plugins.kubernetes.manifests import INSTALLATION_LABEL, PodId, collection, owned_by, pod_manifest
from plugins.kubernetes.refusals import lacks_policy_rights
from plugins.values import ContainerSpec, IsolationCheck, Phase, Workload

LABEL = "resman.isolation-check"
TRIAL_SECONDS = 28
LEFT_OVER = timedelta(minutes=2)
THREADS = 32
PRIVATE_PORT, PUBLISHED_PORT = 8080, 8081
KEPT_OUT, LET_IN, CUT_OFF = VERDICTS = 0, 10, 11
SERVE = f"cd /dev/shm && echo > index.html && httpd -p {PRIVATE_PORT} && httpd -p {PUBLISHED_PORT} && sleep 60"
# The published port shows that the server is up and has a route. A new policy may take a moment to apply.
VISIT = f"""
get() {{ timeout 2 wget -Y off -qO /dev/null "http://$0:$1/"; }}
is_up() {{ for pause in 0 1 2; do sleep $pause; get {PUBLISHED_PORT} && return; done; exit {CUT_OFF}; }}
is_up
for pause in 0 1 2; do sleep $pause; get {PRIVATE_PORT} || get {PRIVATE_PORT} || {{ is_up; exit {KEPT_OUT}; }}; done
exit {LET_IN}
"""
RIGHTS_REMEDY = "Let resman's account create and get networkpolicies there. Until then, jobs wait."
ENFORCE_REMEDY = "Use a network plugin that enforces them, such as Calico or Cilium, and see that no policy allows all."
START_REMEDY = "See that a Pod of the plugin's helper_image can start there, and check again."
ROUTE_REMEDY = "See that Pods there can reach each other, and that no policy forbids their outgoing traffic."


def check_namespaces(
    client: Client, attributes: KubernetesAttributes, installation: str, queues: Sequence[Mapping[str, Any]]
) -> list[IsolationCheck]:
    """Rights and other policies differ by namespace. In each, the Pods are placed like those of one of its queues."""
    workloads = {}
    for queue in (parse_attributes(QueueAttributes, each) for each in queues or [{}]):
        namespace = queue.namespace or attributes.namespace or client.connection.namespace
        options = queue.options() | {"automount_service_account_token": False}
        workloads[namespace] = Workload(
            image=attributes.helper_image, resources=RESOURCES, stop_grace_seconds=1, scope=namespace, options=options
        )
    with ThreadPoolExecutor(THREADS, "isolation") as pool:
        return list(pool.map(lambda each: Trial(client, installation, workloads[each]).judge(), sorted(workloads)))


class Trial:
    """A server with a job's policies, and a visitor of another owner."""

    def __init__(self, client: Client, installation: str, workload: Workload) -> None:
        self._client, self._installation, self._workload = client, installation, workload
        self._pods = collection(workload.scope, "pods")
        self._give_up_at = time.monotonic() + TRIAL_SECONDS

    def judge(self) -> IsolationCheck:
        subject = f"NetworkPolicies in the namespace {self._workload.scope}"
        try:
            verdict = self._run()
        except PluginError as error:
            remedy = RIGHTS_REMEDY if isinstance(error, ApiError) and lacks_policy_rights(error) else START_REMEDY
            return IsolationCheck(holds=False, detail=f"{subject} could not be tried: {error}", remedy=remedy)
        if verdict == KEPT_OUT:
            return IsolationCheck(holds=True, detail=f"The cluster enforces {subject}.")
        if verdict == LET_IN:
            detail = f"The cluster does not enforce {subject}: one owner's Pod reached another's."
            return IsolationCheck(holds=False, detail=detail, remedy=ENFORCE_REMEDY)
        detail = f"{subject} could not be tried: one Pod did not reach another's published port."
        return IsolationCheck(holds=False, detail=detail, remedy=ROUTE_REMEDY)

    def _run(self) -> int | None:
        self._remove_left_overs()
        with ExitStack() as cleanup:
            server = self._start(cleanup, SERVE)
            policies.isolate_owner(self._client, server, ownerReferences=owned_by(server)["ownerReferences"])
            policies.open_pod(self._client, server, (PUBLISHED_PORT,))
            address = self._await(server, _is_serving)["status"]["podIP"]
            visitor = self._start(cleanup, VISIT, f"[{address}]" if ":" in address else address)
            visitor = self._await(visitor, lambda pod: states.read_state(pod).exit_code in VERDICTS)
            return states.read_state(visitor).exit_code

    def _start(self, cleanup: ExitStack, script: str, *arguments: str) -> Json:
        owner = f"check{token_hex(4)}"
        workload = replace(self._workload, command=("sh", "-c", script, *arguments))
        spec = ContainerSpec(name=f"resman-{self._installation}-{owner}", job_id=0, workload=workload, owner=owner)
        manifest = pod_manifest(spec, self._installation)
        # With the installation's own label, it would be removed as a container that no attempt claims.
        manifest["metadata"]["labels"] |= {INSTALLATION_LABEL: "", LABEL: self._installation}
        del manifest["spec"]["schedulingGates"]
        pod = self._client.call("POST", self._pods, manifest)
        cleanup.callback(self._delete, pod)
        return pod

    def _await(self, pod: Json, is_ready: Callable[[Json], bool]) -> Json:
        while not is_ready(pod := self._client.call("GET", PodId.of(pod).path())):
            state = states.read_state(pod)
            if state.failure or state.phase == Phase.ENDED:
                raise CannotRunError(state.message or f"a Pod exited with code {state.exit_code}")
            if time.monotonic() > self._give_up_at:
                raise CannotRunError(state.message or f"its Pods took more than {TRIAL_SECONDS} s")
            time.sleep(0.2)
        return pod

    def _remove_left_overs(self) -> None:
        """Those of workers that died. A young one may belong to another check."""
        for pod in self._client.items(self._pods, labelSelector=f"{LABEL}={self._installation}"):
            if datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) < datetime.now(UTC) - LEFT_OVER:
                self._delete(pod)

    def _delete(self, pod: Json) -> None:
        with suppress(UnreachableError):  # then it is a left-over
            self._client.delete(PodId.of(pod).path(), PodId.of(pod).uid, gracePeriodSeconds=0)


def _is_serving(pod: Json) -> bool:
    return states.read_state(pod).phase == Phase.RUNNING and "podIP" in pod["status"]
