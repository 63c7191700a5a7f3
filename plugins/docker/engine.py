"""One Docker engine."""

import json
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from threading import Event, Lock
from typing import Any

from docker.errors import APIError, NotFound

from plugins.attributes import check_host_paths
from plugins.base import Engine
from plugins.channels import Channel, Session, TerminalSize
from plugins.docker import attaching, containers, endings, events, images, interaction, links, marks, peers, results
from plugins.docker.attributes import DockerAttributes, HostAttributes
from plugins.docker.client import CALL_ERRORS, CALL_TIMEOUT_SECONDS, Client, describe_error, json_array
from plugins.docker.containers import INSTALLATION_LABEL, Json
from plugins.docker.execution import Execution
from plugins.docker.forwarding import Forwards
from plugins.docker.gpu_probe import GpuProbe
from plugins.docker.isolation import Trial
from plugins.docker.log_requests import read_chunks, read_records
from plugins.docker.logs import LogReader, read_output
from plugins.docker.machine import Machine
from plugins.docker.networks import Networks
from plugins.docker.origins import Origin, Origins
from plugins.docker.owners import Owners
from plugins.docker.refusals import create_error, is_refusal, refusing_with
from plugins.docker.subnets import Subnets
from plugins.docker.transport import engine_url, machine_name
from plugins.docker.tunnels import Tunnels
from plugins.docker.usage import measure_each
from plugins.docker.workspaces import Volumes, check_volume
from plugins.errors import CannotRunError, ImageMissingError, MustWaitError, RefusedError, UnreachableError
from plugins.logs.attachments import Attachment
from plugins.logs.following import Follower
from plugins.output import Output, OutputLostError
from plugins.values import (
    ContainerSpec,
    ContainerState,
    EngineInfo,
    Failure,
    IsolationCheck,
    LogChunk,
    PullPolicy,
    Sighting,
    Usage,
    Workload,
)

CONFLICT = 409
CANNOT_EXECUTE = (126, 127)
INIT_COMPLAINT = re.compile(rb"\[FATAL tini \(\d+\)\] (exec .* failed: .*)\n")
POLL_SECONDS = 0.05
READ_BYTES = 256 * 1024
MAX_REMEMBERED_IDS = 10_000


class DockerEngine(Engine):
    def __init__(self, attributes: DockerAttributes, host: HostAttributes, installation: str) -> None:
        self.name = host.engine_name
        self.workspaces: Volumes = Volumes(self._calling, attributes, installation)
        self._attributes = attributes
        self._host = host
        self._installation = installation
        self._client: Client | None = None
        self._lock = Lock()
        self._networks = Networks(installation, Subnets(attributes, host))
        self._owners = Owners(installation, self._networks)
        self._tunnels = Tunnels(attributes)
        self._forwards = Forwards(attributes)
        self._machine = Machine(host, GpuProbe(self._calling, attributes, installation))
        self._early_attachments = attaching.EarlyAttachments()
        self._origins = Origins(self._connect)
        self._result_files = results.ResultFiles()
        self._own_ids: dict[str, str] = {}  # each with its link's network; spares a look at the labels before each call
        self._unstarted_links: dict[str, bool] = {}  # by container: whether its link's network is internal
        self._terminals: set[str] = set()  # the containers that have one, whose output comes in no frames
        self._digest = lru_cache(256)(lambda image_id, image: images.find_digest(self._connect(), image_id, image))

    def describe(self) -> EngineInfo:
        with self._calling() as client:
            info = client.info()
            host = self._machine.describe(client, info)
        # Before Docker 23 the engines of one machine share an ID, but never a data directory.
        identity = f"{info['ID'].replace(':', '')}-{zlib.crc32(info['DockerRootDir'].encode()):08x}"
        return EngineInfo(identity=identity, hosts=(host,), version=info["ServerVersion"])

    def pull(self, workload: Workload) -> None:
        assert workload.image
        with suppress(ImageMissingError):
            prefers_build = workload.prefers_local_build or workload.prefers_known_build
            if prefers_build and self._origin(workload).spares_pull(workload):
                return
        logins = images.logins(workload, self._attributes.registries)
        with self._calling() as client:
            if "@" in workload.image and workload.pull_policy == PullPolicy.ALWAYS:
                images.check_consent(client, workload.image, logins)
            images.pull_image(client, workload.image, logins)
        self._digest.cache_clear()
        self._result_files.forget_images()
        self._machine.note_pull()

    def registry_digest(self, workload: Workload) -> str:
        return self._origin(workload).digest

    def prefetch(self, workload: Workload, host: str) -> None:
        assert workload.image
        with self._calling() as client:
            is_wanted = workload.pull_policy == PullPolicy.ALWAYS or not images.is_present(client, workload.image)
        if is_wanted:
            self.pull(workload)

    def create(self, spec: ContainerSpec) -> str:
        self._check_runnable(spec)
        spec = spec.with_result_file(results.path_of(spec.workload))
        with self._calling() as client:
            spec = peers.introduce(self._owners.place(client, spec), self._attributes, self._host)
        with self._calling() as client, self._owners.network_for(client, spec):
            for volume in filter(None, [spec.workload.workspace, *(each.name for each in spec.workload.volumes)]):
                check_volume(client, volume)
            request = containers.create_request(
                spec,
                self._attributes,
                installation=self._installation,
                publish_address=str(self._host.publish_address or self._attributes.publish_address),
                init=self._attributes.init and client.has_init,
            )
            request |= peers.networking_config(spec)
            links.add_link(request, spec)
            interaction.add_input(client, request, spec.workload)
            container_id = self._create_or_adopt(client, request, spec.name)
            self._remember(container_id, spec.link.network if spec.link else "", request)
            if spec.has_result_file:
                self._result_files.provide(client, container_id, spec.workload)
            if spec.link:
                self._unstarted_links[container_id] = links.is_internal(spec.workload)
                with refusing_with(CannotRunError):
                    links.join_queue_network(client, container_id, spec.workload)
        self.workspaces.claim_for(spec.workload, container_id)
        return container_id

    def start(self, container_id: str) -> None:
        with self._calling() as client:
            if not self._owns(client, container_id):
                raise CannotRunError("the container was removed before it started", Failure.LOST)
            is_over_ssh = engine_url(self._host).startswith("ssh:")  # there each connection is a login
            if not is_over_ssh and container_id not in self._terminals:
                self._early_attachments.before_start(client, container_id)
            try:
                self._owners.start(client, container_id, self._unstarted_links.pop(container_id, None))
            except MustWaitError as error:  # resman starts a container once, so only a new attempt can wait
                raise CannotRunError(str(error), Failure.LOST) from None
            except APIError as error:
                if not is_refusal(error):
                    raise
                gone = self._find(client, container_id) is None
                raise CannotRunError(describe_error(error), Failure.LOST if gone else Failure.START_FAILED) from None

    def inspect(self, container_id: str) -> ContainerState | None:
        with self._calling() as client:
            container = self._find(client, container_id)
            if container is None:
                return None
            state = containers.read_state(
                container,
                image_digest=self._digest(container["Image"], container["Config"]["Image"]),
                endpoints=containers.read_endpoints(container, machine_name(self._host)),
            )
            return _with_failed_exec(client, container, endings.explain(client, container, state))

    def list(self, scope: str, *, live_only: bool = False) -> Iterator[Sighting]:
        filters = {"label": [f"{INSTALLATION_LABEL}={self._installation}"]}
        if live_only:
            filters["status"] = [*containers.PHASES]
        with (
            self._calling() as client,
            client.open_stream("GET", "/containers/json", {"all": 1, "filters": json.dumps(filters)}) as stream,
        ):
            for row in json_array(stream.stream(READ_BYTES)):
                name = (row["Names"] or [""])[0].lstrip("/")
                yield Sighting(id=row["Id"], name=name, phase=containers.phase_of(row["State"]))

    def watch(self, scope: str, stop: Event) -> Iterator[Sighting]:
        with self._calling() as client:
            yield from events.watch_containers(client, self._installation, stop)

    def logs(self, container_id: str, cursor: str) -> Iterator[LogChunk]:
        return self._read_log(container_id, cursor, may_be_last=True)

    def follow_logs(self, container_id: str, cursor: str, stop: Event) -> Iterator[LogChunk]:
        def is_running() -> bool:
            with self._calling() as client:
                container = self._find(client, container_id)
                return bool(container and container["State"]["Running"])

        def attach() -> Attachment | None:
            with self._calling() as client:
                is_framed = self._owns(client, container_id) and container_id not in self._terminals
                return attaching.attach(client, container_id) if is_framed else None

        early = self._early_attachments.claim(container_id)
        yield from Follower(
            read=partial(self._read_log, container_id, may_be_last=False),
            is_running=is_running,
            attach=attach,
            separates_streams=True,
            attachment=early,
            places=LogReader(cursor, restore_newlines=False).sizes if early else {},
        ).follow(cursor, stop)

    def output(self, container_id: str) -> Iterator[Output]:
        with self._calling() as client:
            if not (container := self._find(client, container_id)):
                raise OutputLostError("its container is gone")
            records, config = read_records(client, container_id), container["HostConfig"]["LogConfig"]
            yield from read_output(records, config, restore_newlines=client.drops_newline_of_long_lines)

    def result(self, container_id: str, workload: Workload) -> bytes:
        with self._calling() as client:
            return results.read(client, container_id, workload) if self._owns(client, container_id) else b""

    def stop(self, container_id: str, *, force: bool) -> None:
        with self._calling() as client:
            if not self._owns(client, container_id):
                return
            try:
                client.kill(container_id, "SIGKILL" if force else "SIGTERM")
            except APIError:
                # Engines word "it has just ended" in many ways.
                container = self._find(client, container_id)
                if container and container["State"]["Running"]:
                    raise

    def remove(self, container_id: str) -> None:
        deadline = time.monotonic() + CALL_TIMEOUT_SECONDS
        self._early_attachments.drop(container_id)
        with self._calling() as client:
            self._forwards.remove_helper(client, container_id)
            while self._owns(client, container_id):
                try:
                    client.remove_container(container_id, v=True, force=True)
                    break
                except NotFound:
                    break
                except APIError as error:
                    if error.status_code != CONFLICT or time.monotonic() > deadline:
                        raise
                    time.sleep(POLL_SECONDS)  # another caller is removing it, and it is not gone yet
            if network := self._own_ids.pop(container_id, ""):
                with suppress(APIError):  # then `tidy` removes it
                    self._networks.remove_idle(client, network)

    def tidy(self, scope: str) -> None:
        with self._calling() as client:
            self._networks.remove_idle(client)

    def read_mark(self, scope: str) -> str:
        with self._calling() as client:
            return marks.read(client, self._installation)

    def write_mark(self, scope: str, text: str) -> None:
        with self._calling() as client:
            marks.write(client, self._installation, text)

    def usage(self, container_ids: Sequence[str]) -> Iterator[Mapping[str, Usage]]:
        with self._calling() as client:
            yield from measure_each(client, (each for each in container_ids if self._owns(client, each)))

    def execute(self, container_id: str, command: Sequence[str], terminal: TerminalSize | None) -> Session:
        with self._calling() as client, refusing_with(RefusedError):
            return Execution(client, self._find_running(client, container_id)["Id"], command, terminal)

    def connect(self, container_id: str, port: int) -> Channel:
        with self._calling() as client, refusing_with(RefusedError):
            container = self._find_running(client, container_id)
            network, address = containers.linked_network(container), containers.linked_address(container)
            if not address:
                raise RefusedError("the container is not on a network of its job's own")
            with self._networks.kept(network):
                return self._tunnels.open(client, network, address, port)

    def attach(self, container_id: str, terminal: TerminalSize | None, *, is_first: bool) -> Session:
        with self._calling() as client, refusing_with(RefusedError):
            running = self._find_running(client, container_id)
            return interaction.MainCommand(client, running["Id"], terminal, is_first=is_first)

    def forward(self, container_id: str, port: int) -> Channel:
        with self._calling() as client, refusing_with(RefusedError):
            return self._forwards.open(client, self._find_running(client, container_id), port)

    def check_isolation(self, queues: Sequence[Mapping[str, Any]]) -> Sequence[IsolationCheck]:
        with self._calling() as client:
            return [Trial(client, self._installation, self._networks).judge(self.name, self._attributes)]

    def close(self) -> None:
        self._early_attachments.close()
        with self._lock:
            client, self._client = self._client, None
        if client:
            client.close()

    def _connect(self) -> Client:
        if client := self._client:
            return client
        client = Client(self._host)  # outside the lock, or callers of a dead engine would time out one by one
        with self._lock:
            if self._client is None:
                self._client = client
            else:
                client.close()
            return self._client

    @contextmanager
    def _calling(self) -> Iterator[Client]:
        client = None
        try:
            client = self._connect()
            yield client
        except CALL_ERRORS as error:
            if not is_refusal(error) or "client version" in describe_error(error):
                # It may come back as another version, so start afresh. Calls in flight keep the old client,
                # whose connections close when the last of them lets go.
                with self._lock:
                    self._client = None if self._client is client else self._client
            raise UnreachableError(f"Docker at {engine_url(self._host)}: {describe_error(error)}") from None

    def _read_log(self, container_id: str, cursor: str, *, may_be_last: bool) -> Iterator[LogChunk]:
        with self._calling() as client:
            if self._owns(client, container_id):
                find = partial(self._find, client, container_id)
                yield from read_chunks(client, container_id, cursor, find, may_be_last=may_be_last)

    def _create_or_adopt(self, client: Client, request: Json, name: str) -> str:
        try:
            return client.create_container_from_config(request, name)["Id"]
        except CALL_ERRORS as error:
            taken = isinstance(error, APIError) and error.status_code == CONFLICT
            if not taken and is_refusal(error):
                raise create_error(error) from None
            if container_id := self._adopt(client, name, wait=taken):
                return container_id
            raise

    def _remember(self, container_id: str, network: str, config: Json) -> None:
        if len(self._own_ids) >= MAX_REMEMBERED_IDS:
            self._own_ids.clear()
            self._unstarted_links.clear()
            self._terminals.clear()
        if config.get("Tty"):
            self._terminals.add(container_id)
        self._own_ids[container_id] = network

    def _owns(self, client: Client, container_id: str) -> bool:
        return container_id in self._own_ids or self._find(client, container_id) is not None

    def _find(self, client: Client, container_id: str) -> Json | None:
        container = _look_up(client, container_id)
        if container is None or not self._is_own(container):
            return None
        self._remember(container["Id"], containers.linked_network(container), container["Config"])
        return container

    def _find_running(self, client: Client, container_id: str) -> Json:
        container = self._find(client, container_id)
        if container is None or not container["State"]["Running"]:
            raise RefusedError("the container is not running")
        return container

    def _is_own(self, container: Json) -> bool:
        return (container["Config"]["Labels"] or {}).get(INSTALLATION_LABEL) == self._installation

    def _adopt(self, client: Client, name: str, *, wait: bool) -> str | None:
        """The engine reserves a name some time before the container can be looked up by it."""
        deadline = time.monotonic() + (CALL_TIMEOUT_SECONDS / 4 if wait else 0)
        while (container := _look_up(client, name)) is None:
            if time.monotonic() >= deadline:
                return None
            time.sleep(POLL_SECONDS)
        if not self._is_own(container):
            raise CannotRunError(f"the name {name} is taken by a container that this installation did not make")
        return container["Id"]

    def _origin(self, workload: Workload) -> Origin:
        assert workload.image
        with self._calling(), refusing_with(CannotRunError):
            return self._origins.of(workload.image, images.logins(workload, self._attributes.registries))

    def _check_runnable(self, spec: ContainerSpec) -> None:
        if len(spec.gpu_ids) != spec.workload.resources.gpus:
            raise CannotRunError(f"it needs {spec.workload.resources.gpus} GPUs and was given {len(spec.gpu_ids)}")
        try:
            check_host_paths(spec.workload.mounts, self._attributes.allowed_host_paths)  # they may since have changed
        except RefusedError as error:
            raise CannotRunError(str(error)) from None


def _with_failed_exec(client: Client, container: Json, state: ContainerState) -> ContainerState:
    """The init process starts, so the engine sees no fault: its complaint is the only output."""
    if state.exit_code in CANNOT_EXECUTE and container["HostConfig"].get("Init"):
        lines = []
        with suppress(OutputLostError):
            lines = [data for _, _, data in read_records(client, state.id, tail=2)]
        if len(lines) == 1 and (complaint := INIT_COMPLAINT.fullmatch(lines[0])):
            message = complaint[1].decode(errors="replace")
            return replace(state, exit_code=None, failure=Failure.START_FAILED, message=message)
    return state


def _look_up(client: Client, id_or_name: str) -> Json | None:
    try:
        return client.inspect_container(id_or_name)
    except NotFound as error:
        if "no such container" not in describe_error(error).lower():
            raise  # a proxy's 404 says nothing about the container
        return None
