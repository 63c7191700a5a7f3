"""The values that pass between resman and a plugin."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, Self

LOOPBACK = "127.0.0.1"
RESULT_VARIABLE = "RESMAN_RESULT_FILE"
DOCKER_HUB = "docker.io"


class PullPolicy(StrEnum):
    ALWAYS = "always"
    IF_MISSING = "if_missing"
    NEVER = "never"


class Interaction(StrEnum):
    """How a client is joined to a container's own command."""

    PIPE = "pipe"
    TERMINAL = "terminal"


class Phase(StrEnum):
    CREATED = "created"  # never started
    STARTING = "starting"  # started, and the runtime is still placing it or pulling its image
    RUNNING = "running"
    ENDED = "ended"


class Failure(StrEnum):
    """Why a container ended, where its exit code does not tell."""

    OUT_OF_MEMORY = "out_of_memory"
    IMAGE_PULL = "image_pull"
    START_FAILED = "start_failed"
    LOST = "lost"


@dataclass(frozen=True, slots=True, kw_only=True)
class Resources:
    """One container's limits, and the share of them that it is guaranteed. None is no limit."""

    cpu_millis: int | None = None
    memory_bytes: int | None = None
    gpus: int = 0
    guaranteed_cpu_millis: int | None = None
    guaranteed_memory_bytes: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Mount:
    source: str  # a volume or claim; a host path if absolute
    path: str
    read_only: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Volume:
    """One of the engine's workspaces, which exists, put at a path of the job's choosing."""

    name: str
    path: str
    read_only: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class RegistryLogin:
    server: str  # host[:port]. The login is for this registry alone.
    username: str = field(repr=False)
    password: str = field(repr=False)


def registry_key(server: str) -> str:
    """The same for all spellings of one registry. Empty is Docker Hub, as in an image's name."""
    return DOCKER_HUB if server.lower() in {"", "index.docker.io"} else server.lower()


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """What to run. It is frozen when a job is submitted, and stored."""

    image: str | None = None
    pull_policy: PullPolicy = PullPolicy.IF_MISSING
    prefers_local_build: bool = False  # `Engine.pull` then leaves an image that was built on the engine as it is
    prefers_known_build: bool = False  # likewise, but only if the engine is sure that no registry gave the image
    command: tuple[str, ...] = ()  # replaces the image's entrypoint, unless empty
    arguments: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # secrets join it for `Engine.create`
    registry_login: RegistryLogin | None = None  # set only for `Engine.pull` and `Engine.create`
    working_dir: str = ""  # empty keeps the image's own
    resources: Resources = Resources()
    shm_bytes: int | None = None
    mounts: tuple[Mount, ...] = ()
    network: str | None = None
    ports: tuple[int, ...] = ()
    stop_grace_seconds: int = 10
    start_deadline_seconds: int | None = None  # None is the installation's own
    workspace: str = ""  # the name of the one to put at $RESMAN_WORKSPACE; set after `Plugin.prepare`
    volumes: tuple[Volume, ...] = ()  # only where the plugin `runs_flows`
    needs_whole_output: bool = False  # `Engine.output` will be asked for it
    interactive: Interaction | None = None  # `Engine.attach` will be called; only where the plugin `takes_input`
    # The next two are the plugin's own, set by `Plugin.prepare`.
    scope: str = ""  # the part of the engine that holds the container, such as a namespace
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Gang:
    """Replicas that run together and must reach each other, as one of them sees it."""

    name: str  # a DNS label that no other gang has, the same in every attempt
    size: int
    replica: int
    engines: Mapping[int, str] = field(default_factory=dict)  # `Engine.name` by replica; only on the network "host"


@dataclass(frozen=True, slots=True, kw_only=True)
class Link:
    """A container's place on a network of its job's own, where all ports are open to the job's other containers."""

    network: str  # a DNS label that no other job has
    host_name: str  # a DNS label that no other op of any job has, the same in every attempt
    aliases: tuple[str, ...] = ()  # more names, which mean this container only within the job


@dataclass(frozen=True, slots=True, kw_only=True)
class HostChoice:
    """Where a container may go, by `HostInfo.name`."""

    only: tuple[str, ...] | None = None  # None is anywhere
    never: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerSpec:
    """One attempt at one replica of a workload."""

    name: str  # a DNS label that no other container of any installation has
    job_id: int
    workload: Workload
    secret_variables: frozenset[str] = frozenset()  # those of `workload.env` to hide from the runtime's other users
    gpu_ids: tuple[str, ...] = ()
    gang: Gang | None = None
    hosts: HostChoice = HostChoice()  # for a runtime that chooses the host itself
    link: Link | None = None
    # Stands for the job's owner, in up to 20 lowercase letters and digits. Other owners' jobs must not reach it.
    owner: str = ""
    # The folder of its workspace in which the command starts, in place of `workload.working_dir`. Empty is the top.
    starts_in: str | None = None
    has_result_file: bool = False  # `Engine.result` will be asked for it

    def with_peers(self, names: Iterable[str]) -> Self:
        """Tell the container the names, in replica order, by which it reaches the members of its gang."""
        env = {**self.workload.env, "RESMAN_PEERS": ",".join(names)}
        return replace(self, workload=replace(self.workload, env=env))

    def with_result_file(self, path: str) -> Self:
        """Tell the container where to write its result, if it has one."""
        if not self.has_result_file:
            return self
        return replace(self, workload=replace(self.workload, env={**self.workload.env, RESULT_VARIABLE: path}))


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    port: int  # inside the container
    host: str
    host_port: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Sighting:
    """A container as a list or a watch reports it. resman inspects it before drawing a conclusion."""

    id: str
    name: str
    phase: Phase


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerState:
    id: str
    phase: Phase
    exit_code: int | None = None  # None if the command never ran, or if its end was not seen
    failure: Failure | None = None  # while STARTING, the failure that it will be if it goes on like this
    message: str = ""  # the runtime's own words on why it waits or ended
    # Why the exit code may not be the command's own choice: it was told to stop, perhaps by `Engine.stop`.
    interruption: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    image_digest: str = ""
    registry_digest: str = ""  # as `Engine.registry_digest`, from a runtime that pulls as part of starting
    endpoints: tuple[Endpoint, ...] = ()
    host: str = ""  # the `HostInfo.name` of the machine, from a runtime that chooses it itself
    ip_address: str = ""  # on the network of its `Link`
    enforcement: str = ""  # how the limits are held, such as "cgroup" or "rlimit"


class LogSpan(NamedTuple):
    """The bytes of a chunk from `offset` up to the next span."""

    offset: int
    stream: str  # "stdout" or "stderr"; empty from a runtime that gives both as one
    time: int  # when they were printed, in Unix milliseconds


class UnfinishedLine(NamedTuple):
    """Text that a container has printed and its runtime has not logged yet. A later chunk's `data` brings it again."""

    stream: str  # as in `LogSpan`
    data: bytes
    is_exact: bool  # it begins at the stream's very next byte. Otherwise it is fit only for display.


@dataclass(frozen=True, slots=True, kw_only=True)
class LogChunk:
    data: bytes  # may be empty, and may end anywhere in a line
    cursor: str  # pass it to `Engine.logs` to go on just after this chunk
    after_gap: bool = False  # the runtime dropped output between the previous cursor and this chunk
    # The first is at offset 0, and another begins only where the stream or the millisecond changes.
    # With none, the streams are merged and the time is that of collection.
    spans: Sequence[LogSpan] = ()
    unfinished: Sequence[UnfinishedLine] = ()  # what follows `data`, one a stream at most; replaces the last chunk's


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """One measurement of a running container. None is not measured."""

    measured_at: datetime  # by the clock of `ContainerState.started_at`
    memory_bytes: int  # the working set
    disk_used_bytes: int | None = None
    # The rest count from the container's start.
    cpu_seconds: float
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None
    network_received_bytes: int | None = None
    network_sent_bytes: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    id: str
    name: str = ""
    vram_gb: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class HostInfo:
    """A machine and what it offers. None is no limit."""

    name: str
    cpu_millis: int | None = None
    memory_bytes: int | None = None
    gpus: tuple[Gpu, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    images: tuple[str, ...] = ()  # the names of those that it holds, sorted
    problem: str = ""  # why it can take no containers now
    warning: str = ""  # what its operator should know, though it takes containers
    silent: bool = False  # the engine has lost touch with it, so its containers may be gone; it has a `problem` too


@dataclass(frozen=True, slots=True, kw_only=True)
class IsolationCheck:
    """What came of trying to reach one owner's container from another's."""

    holds: bool  # False too where the try could not be made
    detail: str  # whole sentences, as is the remedy
    remedy: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestion:
    """What a new plugin and its first queue need in order to work on an engine."""

    plugin_attributes: Mapping[str, Any] = field(default_factory=dict)
    queue_attributes: Mapping[str, Any] = field(default_factory=dict)
    advice: tuple[str, ...] = ()  # whole sentences, about what is left to an administrator


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineInfo:
    # The same from every worker that reaches this engine, and across its restarts; different for any other engine.
    identity: str
    hosts: tuple[HostInfo, ...]
    version: str = ""
    places_containers: bool = False  # it chooses host and GPUs itself, so resman's choice only counts capacity
