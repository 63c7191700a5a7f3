"""One Kubernetes cluster."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from http import HTTPStatus
from threading import Event
from typing import Any

from plugins.attributes import check_host_paths
from plugins.base import Engine
from plugins.channels import Channel, Session, TerminalSize
from plugins.errors import CannotRunError, RefusedError, UnreachableError
from plugins.kubernetes import (
    affinity,
    aliases,
    first_line,
    isolation,
    marks,
    nodes,
    peers,
    policies,
    prefetching,
    results,
    secrets,
    services,
    states,
    suggestions,
    waits,
)
from plugins.kubernetes.attaching import Attacher
from plugins.kubernetes.attributes import KubernetesAttributes
from plugins.kubernetes.channels import ForwardedPort, PodSession, UsersPort
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.interaction import MainCommand
from plugins.kubernetes.logs.files import LogFiles
from plugins.kubernetes.logs.reader import LogReader
from plugins.kubernetes.manifests import (
    ENDED_ANNOTATION,
    GANG_LABEL,
    GATE,
    INSTALLATION_LABEL,
    NETWORK_LABEL,
    OWNER_LABEL,
    PodId,
    add_link,
    collection,
    pod_manifest,
)
from plugins.kubernetes.notes import Note, Notes
from plugins.kubernetes.output import read_output
from plugins.kubernetes.refusals import create_error
from plugins.kubernetes.usage import measure_nodes
from plugins.kubernetes.watch import PodWatch
from plugins.kubernetes.workspaces import Claims
from plugins.logs.following import Follower
from plugins.output import Output, OutputLostError
from plugins.results import UnreadableResultError
from plugins.values import (
    ContainerSpec,
    ContainerState,
    EngineInfo,
    Failure,
    HostInfo,
    IsolationCheck,
    LogChunk,
    Phase,
    PullPolicy,
    Sighting,
    Suggestion,
    Usage,
    Workload,
)

HOSTS_SECONDS = 30
REMOVAL_SECONDS = 20


class KubernetesEngine(Engine):
    name = "cluster"

    def __init__(self, attributes: KubernetesAttributes, installation: str) -> None:
        self._attributes = attributes
        self._installation = installation
        self._selector = f"{INSTALLATION_LABEL}={installation}"
        self._client = Client(attributes)
        self._notes = Notes()
        self._log_files = LogFiles(self._client)
        self._attacher = Attacher(self._client)
        self.workspaces: Claims = Claims(self._client, attributes.helper_image, installation)
        self._image_pods = prefetching.ImagePods(self._client, installation)
        self._shared_services = peers.SharedServices(self._client)
        self._hosts: tuple[HostInfo, ...] = ()
        self._hosts_due = 0.0

    def describe(self) -> EngineInfo:
        version = self._client.call("GET", "/version").get("gitVersion", "")
        if time.monotonic() >= self._hosts_due:
            self._hosts, self._hosts_due = nodes.read_hosts(self._client), time.monotonic() + HOSTS_SECONDS
        identity = self._client.connection.identity
        return EngineInfo(identity=identity, hosts=self._hosts, version=version, places_containers=True)

    def prefetch(self, workload: Workload, host: str) -> None:
        assert workload.image
        if host == nodes.WHOLE_CLUSTER.name and nodes.WHOLE_CLUSTER in self._hosts:
            raise CannotRunError("no node is known to take Pods, or resman lacks the right to list nodes")
        is_there = any(node.name == host and prefetching.holds(node, workload.image) for node in self._hosts)
        if workload.pull_policy == PullPolicy.ALWAYS or not is_there:
            self._image_pods.pull(workload, host)

    def create(self, spec: ContainerSpec) -> str:
        try:
            check_host_paths(spec.workload.mounts, self._attributes.allowed_host_paths)  # they may since have changed
        except RefusedError as error:
            raise CannotRunError(str(error)) from None
        self.workspaces.open_for(spec.workload, spec.hosts)
        pods = self._pods(spec.workload.scope)
        try:
            pod = self._client.call("POST", pods, self._manifest(spec))
        except ApiError as error:
            pod = self._adopt(f"{pods}/{spec.name}", error)
        container_id = str(PodId.of(pod))
        self._note(pod)
        if states.read_state(pod).phase == Phase.CREATED:
            try:
                self._provide_network(pod, spec)
                secrets.provide(self._client, pod, spec)
            except ApiError as error:
                self.remove(container_id)
                raise create_error(error) from None
        return container_id

    def keep_off(self, container_id: str, hosts: Sequence[str]) -> None:
        pod_id = PodId.parse(container_id)
        try:
            if (pod := self._find(pod_id)) and (narrowed := affinity.narrowed(pod, hosts)):
                self._patch(pod_id, {"affinity": {"nodeAffinity": narrowed}})
        except ApiError as error:
            raise CannotRunError(str(error)) from None

    def start(self, container_id: str) -> None:
        note, pod_id = self._notes.get(container_id), PodId.parse(container_id)
        gates: Sequence[Json] = []
        try:
            if not note or note.other_gates:  # an admission webhook may have added its own
                pod = self._find(pod_id)
                gates = [gate for gate in pod["spec"].get("schedulingGates", ()) if gate["name"] != GATE] if pod else []
            started = self._own(container_id) and self._patch(pod_id, {"schedulingGates": gates})
        except ApiError as error:
            raise CannotRunError(str(error)) from None
        if not started:
            raise CannotRunError("its Pod was deleted before it started", Failure.LOST)

    def inspect(self, container_id: str) -> ContainerState | None:
        note, pod_id = self._notes.get(container_id), PodId.parse(container_id)
        if note and note.removed:
            return None
        if note and note.ending:
            state = note.ending
        elif pod := self._find(pod_id):
            state = states.read_state(pod)
            if state.phase == Phase.STARTING:
                return waits.explain(self._client, pod, state, self._note(pod), self._attributes.pull_grace_seconds)
            if state.phase == Phase.RUNNING and aliases.of(pod):
                if not state.ip_address:
                    return replace(state, phase=Phase.STARTING)
                self._announce(pod)
            if state.phase == Phase.RUNNING and states.has_ports(pod):
                endpoints = services.read_endpoints(self._client, pod, self._attributes.publish_address)
                return replace(state, endpoints=endpoints)
        else:
            return note.ending if note else None
        if state.phase == Phase.ENDED:
            self._release(pod_id, state)
        return state

    def list(self, scope: str, *, live_only: bool = False) -> Iterator[Sighting]:
        fields = "status.phase!=Succeeded,status.phase!=Failed" if live_only else ""
        for pod in self._client.items(self._pods(scope), labelSelector=self._selector, fieldSelector=fields):
            yield _sighting(states.read_state(pod))

    def watch(self, scope: str, stop: Event) -> Iterator[Sighting]:
        reported: dict[str, tuple[Phase, str]] = {}
        for pod, vanished in PodWatch(self._client, self._pods(scope), self._selector, stop).changes():
            state, note = states.read_state(pod, vanished=vanished), self._note(pod)
            if state.phase == Phase.ENDED and (vanished or note.finished):
                note.ending = note.ending or state
            if state.phase == Phase.RUNNING:
                self._log_files.keep(PodId.of(pod), note)
            news = (state.phase, "" if state.phase == Phase.ENDED else state.message)
            known = reported.pop(state.id, None)
            if not vanished:
                reported[state.id] = news
            if news != known and news not in ((Phase.CREATED, ""), (Phase.STARTING, "")):
                yield _sighting(state)

    def logs(self, container_id: str, cursor: str) -> Iterator[LogChunk]:
        if note := self._own(container_id):
            is_last_read = note.delete_once_read
            yield from LogReader(self._client, self._log_files, PodId.parse(container_id), note).chunks(cursor)
            if is_last_read:
                self._delete_gracefully(PodId.parse(container_id))

    def follow_logs(self, container_id: str, cursor: str, stop: Event) -> Iterator[LogChunk]:
        pod_id = PodId.parse(container_id)
        if note := self._own(container_id):
            yield from Follower(
                read=lambda cursor: LogReader(self._client, self._log_files, pod_id, note).chunks(cursor),
                is_running=lambda: not note.finished and self._find(pod_id) is not None and not note.finished,
                attach=lambda: None if note.takes_one_attachment else self._attacher.attach(pod_id),
                separates_streams=False,
            ).follow(cursor, stop)

    def output(self, container_id: str) -> Iterator[Output]:
        if not self._own(container_id):
            raise OutputLostError("its Pod is gone")
        yield from read_output(self._client, PodId.parse(container_id))

    def result(self, container_id: str, workload: Workload) -> bytes:
        if not ((note := self._own(container_id)) and note.has_result):
            return b""
        if not (pod := self._find(PodId.parse(container_id))):
            raise UnreadableResultError("was deleted with its Pod")
        return results.read(pod)

    def stop(self, container_id: str, *, force: bool) -> None:
        """Deleting the Pod would take its log with it, so it is given a deadline that has passed.

        The kubelet sends SIGTERM, and SIGKILL when the grace period ends. No call makes that come sooner.
        Where the deadline is refused, the end of the log is given up so that the command still stops.
        """
        pod_id, note = PodId.parse(container_id), self._own(container_id)
        if note and not note.finished and not self._expire(pod_id):
            self._delete_gracefully(pod_id)

    def remove(self, container_id: str) -> None:
        pod_id, note = PodId.parse(container_id), self._own(container_id)
        if not note:
            return
        if not note.finished:
            self._kill(pod_id)
        self._client.delete(pod_id.path(), pod_id.uid, gracePeriodSeconds=0)
        self._withdraw(pod_id, note)
        note.removed = True
        self._log_files.release(pod_id)

    def read_mark(self, scope: str) -> str:
        return marks.read(self._client, self._namespace(scope), self._installation)

    def write_mark(self, scope: str, text: str) -> None:
        marks.write(self._client, self._namespace(scope), self._installation, text)

    def usage(self, container_ids: Sequence[str]) -> Iterator[Mapping[str, Usage]]:
        by_node: dict[str, set[str]] = {}
        for container_id in container_ids:
            note = self._notes.get(container_id)
            if not (note and note.node) and (pod := self._find(PodId.parse(container_id))):
                note = self._note(pod)
                yield {}
            if note and note.node and not (note.finished or note.removed):
                by_node.setdefault(note.node, set()).add(container_id)
        yield from measure_nodes(self._client, by_node)

    def execute(self, container_id: str, command: Sequence[str], terminal: TerminalSize | None) -> Session:
        return PodSession(self._client.connection, PodId.of(self._running(container_id)), command, terminal)

    def connect(self, container_id: str, port: int) -> Channel:
        return ForwardedPort(self._client.connection, PodId.of(self._running(container_id)), port)

    def attach(self, container_id: str, terminal: TerminalSize | None, *, is_first: bool) -> Session:
        pod, cursor = self._running(container_id), ""

        def read_log() -> bytes:
            nonlocal cursor
            chunks = [*self.logs(container_id, cursor)]
            cursor = chunks[-1].cursor if chunks else cursor
            return b"".join(chunk.data for chunk in chunks)

        before = read_log() if is_first else b""
        with ExitStack() as on_failure:
            session = on_failure.enter_context(closing(MainCommand(self._client.connection, pod, terminal)))
            if not terminal:  # it would take the close for the end of its input
                on_failure.callback(self.stop, container_id, force=True)
            if is_first:
                session.begin(before, read_log)
            on_failure.pop_all()
        return session

    def forward(self, container_id: str, port: int) -> Channel:
        pod = self._running(container_id)
        if pod["spec"].get("hostNetwork"):  # an admission webhook's doing
            raise RefusedError("the job shares its node's network, where a port may not be its own")
        return UsersPort(self._client.connection, PodId.of(pod), port)

    def check_isolation(self, queues: Sequence[Mapping[str, Any]]) -> Sequence[IsolationCheck]:
        return isolation.check_namespaces(self._client, self._attributes, self._installation, queues)

    def suggest_setup(self) -> Suggestion:
        return suggestions.suggest_setup(self._client, self.describe().hosts, self._attributes.helper_image)

    def close(self) -> None:
        self.workspaces.close()
        self._log_files.close()
        self._client.close()

    def _namespace(self, scope: str) -> str:
        return scope or self._client.connection.namespace

    def _pods(self, scope: str) -> str:
        return collection(self._namespace(scope), "pods")

    def _manifest(self, spec: ContainerSpec) -> Json:
        pod = pod_manifest(peers.introduce(spec), self._installation)
        if spec.link:
            add_link(pod, spec.link, f"{self._namespace(spec.workload.scope)}.svc.{self._attributes.cluster_domain}")
        return pod

    def _provide_network(self, pod: Json, spec: ContainerSpec) -> None:
        policies.isolate_owner(self._client, pod)
        has_ownerless_peers = False
        if spec.gang or spec.link:
            service = self._shared_services.join(pod, NETWORK_LABEL if spec.link else GANG_LABEL)
            has_ownerless_peers = OWNER_LABEL not in service["metadata"]["labels"]
        policies.open_pod(self._client, pod, spec.workload.ports, to_its_job=has_ownerless_peers)
        if aliases.of(pod):
            aliases.rehearse(self._client, pod)
        if spec.workload.ports:
            services.publish(self._client, pod, spec.workload)

    def _running(self, container_id: str) -> Json:
        """A stream names its Pod by name alone, so look first that it is still this one."""
        pod = self._find(PodId.parse(container_id))
        if not pod or states.read_state(pod).phase != Phase.RUNNING:
            raise RefusedError("its container is not running")
        return pod

    def _is_own(self, pod: Json) -> bool:
        return pod["metadata"].get("labels", {}).get(INSTALLATION_LABEL) == self._installation

    def _note(self, pod: Json) -> Note:
        note = self._notes.keep(str(PodId.of(pod)))
        note.finished |= states.has_finished(pod)
        note.exit = note.exit or states.ending_of_run(pod)
        note.has_result |= bool(states.termination_message(pod))
        note.prints_first_line = first_line.is_printed_by(pod)
        note.node = pod["spec"].get("nodeName") or note.node
        note.has_service = states.has_ports(pod)
        note.has_aliases = bool(aliases.of(pod))
        note.takes_one_attachment = any(each.get("stdinOnce") for each in pod["spec"]["containers"])
        note.has_live_sidecar = states.has_live_sidecar(pod)
        note.other_gates = any(gate["name"] != GATE for gate in pod["spec"].get("schedulingGates", ()))
        return note

    def _find(self, pod_id: PodId) -> Json | None:
        pod = self._client.find(pod_id.path())
        if pod is None or PodId.of(pod) != pod_id or not self._is_own(pod):
            return None
        self._note(pod)
        return pod

    def _own(self, container_id: str) -> Note | None:
        """None if the Pod is another installation's, or known to be gone."""
        if not self._notes.get(container_id):
            self._find(PodId.parse(container_id))
        note = self._notes.get(container_id)
        return note if note and not note.removed else None

    def _adopt(self, path: str, refusal: ApiError) -> Json:
        """Any refusal may hide that the Pod exists: a full quota is checked before the name."""
        try:
            pod = self._client.find(path)
        except ApiError:
            pod = None
        if pod is None:
            raise create_error(refusal) from None
        if not self._is_own(pod):
            raise CannotRunError(f"the name {PodId.of(pod).name} is taken by a Pod that this installation did not make")
        return pod

    def _patch(self, pod_id: PodId, spec: Json, **metadata: Json) -> bool:
        """Return whether the Pod was there. A uid cannot change, so naming it spares a newer Pod of the same name."""
        try:
            self._client.call("PATCH", pod_id.path(), {"metadata": {"uid": pod_id.uid, **metadata}, "spec": spec})
        except ApiError:
            if self._find(pod_id):
                raise
            return False
        return True

    def _expire(self, pod_id: PodId, **metadata: Json) -> bool:
        """Return False if the deadline is refused, as a webhook or a quota with the scope Terminating may do."""
        try:
            self._patch(pod_id, {"activeDeadlineSeconds": 1}, **metadata)
        except ApiError as error:
            if error.code == HTTPStatus.CONFLICT:  # another writer; the next try may pass
                raise
            return False
        return True

    def _delete_gracefully(self, pod_id: PodId) -> None:
        self._client.delete(pod_id.path(), pod_id.uid)  # naming no grace period gives the Pod's own

    def _release(self, pod_id: PodId, ending: ContainerState) -> None:
        """An ended Pod stays until its job is cleaned, but must not hold the node's resources or a port until then."""
        note = self._notes.keep(str(pod_id))
        annotations = {} if ending.interruption else {ENDED_ANNOTATION: "true"}
        if note.has_live_sidecar and not self._expire(pod_id, annotations=annotations):
            note.ending, note.delete_once_read = ending, True  # the exit code and the log would go with the Pod
        self._withdraw(pod_id, note)

    def _announce(self, pod: Json) -> None:
        note = self._note(pod)
        if not note.announced:
            aliases.announce(self._client, pod)
            note.announced = True

    def _withdraw(self, pod_id: PodId, note: Note) -> None:
        if note.has_service:
            services.withdraw(self._client, pod_id)
        if note.has_aliases:
            aliases.withdraw(self._client, pod_id)

    def _kill(self, pod_id: PodId) -> None:
        """Return once the kubelet has confirmed the end: a Pod deleted without grace vanishes while it still runs."""
        give_up_at, pause = time.monotonic() + REMOVAL_SECONDS, 0.05
        if not self._client.delete(pod_id.path(), pod_id.uid, gracePeriodSeconds=1):
            return
        while pod := self._find(pod_id):
            if not pod["spec"].get("nodeName") or states.has_finished(pod) or states.is_abandoned(pod):
                return
            is_silent = any(host.silent and host.name == pod["spec"]["nodeName"] for host in self._hosts)
            if is_silent or time.monotonic() > give_up_at:
                raise UnreachableError(f"the node {pod['spec']['nodeName']} has not yet stopped the Pod {pod_id.name}")
            time.sleep(pause := min(2 * pause, 0.5))


def _sighting(state: ContainerState) -> Sighting:
    return Sighting(id=state.id, name=PodId.parse(state.id).name, phase=state.phase)
