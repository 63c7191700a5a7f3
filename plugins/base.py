"""The contract between resman and a container runtime.

A `Plugin` is a registered configuration. It leads to one or more `Engine`s, each of which runs containers.
`plugins.conformance` tests an implementation against what is promised here.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from threading import Event
from typing import Any, ClassVar

from plugins.channels import Channel, Session, TerminalSize
from plugins.errors import NotMeasurableError, RefusedError
from plugins.output import Output, OutputLostError
from plugins.values import (
    ContainerSpec,
    ContainerState,
    EngineInfo,
    IsolationCheck,
    LogChunk,
    Sighting,
    Suggestion,
    Usage,
    Workload,
)
from plugins.workspaces import Workspaces


class Engine(ABC):
    """One Docker engine, cluster or machine, as one worker reaches it.

    Many threads call it at once. Every call has a timeout, and may raise `UnreachableError`.
    It sees only the containers of its own installation.
    """

    name: str  # unique within the plugin, and known without connecting
    workspaces: Workspaces | None = None  # set where the plugin `has_workspaces`

    @abstractmethod
    def describe(self) -> EngineInfo:
        """Say who answers, and what hosts it has."""

    def pull(self, workload: Workload) -> None:  # noqa: B027
        """Fetch the image, or raise `CannotRunError` in the registry's words.

        A runtime that pulls as part of starting, or has no images, leaves this empty.
        """

    def registry_digest(self, workload: Workload) -> str:
        """The digest by which its registry gives the image that the engine now holds. May raise `ImageMissingError`.

        It is empty for an image that came from no registry. All of a job's containers then run `image@digest`.
        """
        return ""

    def prefetch(self, workload: Workload, host: str) -> None:
        """Put the image on this host before any container needs it. May raise `CannotRunError` or `MustWaitError`."""
        self.pull(workload)

    @abstractmethod
    def create(self, spec: ContainerSpec) -> str:
        """Make the container without starting it, and return an id that is never used again.

        If this installation already has a container of that name, return its id.
        A member of a gang is made reachable by its peers, and told their names through `spec.with_peers`.
        Where the runtime can, only containers of the same `spec.owner` reach it, except at its published ports.
        May raise `ImageMissingError`, `MustWaitError` or `CannotRunError`.
        """

    def keep_off(self, container_id: str, hosts: Sequence[str]) -> None:  # noqa: B027
        """Add to `spec.hosts.never` of a container that is not started yet. May raise `CannotRunError`.

        Only an engine that `places_containers` is asked.
        """

    @abstractmethod
    def start(self, container_id: str) -> None:
        """Start a created container. resman calls this at most once for an id. May raise `CannotRunError`."""

    @abstractmethod
    def inspect(self, container_id: str) -> ContainerState | None:
        """Look the container up. None means that the engine itself says that there is none."""

    @abstractmethod
    def list(self, scope: str, *, live_only: bool = False) -> Iterable[Sighting]:
        """Every container in the scope, without a call for each.

        Ended ones pile up until their jobs are cleaned, so yield them as they are read.
        With `live_only`, leave out those that the runtime knows to have ended.
        """

    @abstractmethod
    def watch(self, scope: str, stop: Event) -> Iterator[Sighting]:
        """Yield containers as they change or vanish (as ENDED), until soon after `stop` is set.

        It may miss changes and may end at any time: resman lists, and watches again.
        """

    @abstractmethod
    def logs(self, container_id: str, cursor: str) -> Iterator[LogChunk]:
        """Yield stdout and stderr from the cursor ("" is the start) to the present end, at most 1 MiB a chunk.

        No byte comes twice. A container that never ran yields nothing, and one that is gone at most a gap.
        """

    def follow_logs(self, container_id: str, cursor: str, stop: Event) -> Iterator[LogChunk]:
        """As `logs`, but go on as the container prints, until it ends or soon after `stop` is set.

        Yield at least once a second, an empty chunk if need be. Only these chunks have `unfinished` lines.
        It may end at any time: resman follows again, and reads an ended container's last bytes with `logs`.
        """
        return self.logs(container_id, cursor)

    def output(self, container_id: str) -> Iterator[Output]:
        """Yield all that an ended container printed, a few MiB at most at a time, or raise `OutputLostError`.

        A flow's results are read from it. Override it if the runtime tells the streams apart, or cuts long lines.
        """
        for chunk in self.logs(container_id, ""):
            if chunk.after_gap:
                raise OutputLostError("the runtime has dropped part of it")
            yield Output(chunk.data)

    def result(self, container_id: str, workload: Workload) -> bytes:
        """All that an ended container left in its result file, or raise `UnreadableResultError`. Empty if nothing.

        Where the plugin `has_results`, `create` names a file through `spec.with_result_file`, which any user of this
        container and no other container can write. resman asks once for every plain attempt, before its last `logs`.
        """
        return b""

    @abstractmethod
    def stop(self, container_id: str, *, force: bool) -> None:
        """Send SIGTERM, or SIGKILL if forced, and return at once. The exit code and the logs stay to be read.

        Stopping a container that has ended or is gone does nothing.
        resman forces only once the workload's grace period is over, so SIGKILL need not come sooner than that.
        """

    @abstractmethod
    def remove(self, container_id: str) -> None:
        """Kill the container and delete all that it left. Once this returns, it can never run. Repeatable."""

    def tidy(self, scope: str) -> None:  # noqa: B027
        """Delete what containers shared and none needs any more. Called about once a minute."""

    def read_mark(self, scope: str) -> str:
        """The text that this installation last gave `write_mark` in the scope, from any worker. Empty if none."""
        return ""

    def write_mark(self, scope: str, text: str) -> None:  # noqa: B027
        """Keep a short text in the place of the last, for longer than any container. It may change every few seconds.

        By it resman tells that its database is an old state. Without it, only unknown containers and workspaces do.
        """

    def usage(self, container_ids: Sequence[str]) -> Iterator[Mapping[str, Usage]]:
        """Measure running containers, leaving out the others. May raise `NotMeasurableError`.

        Yield the measurements by id after each call to the runtime, so that resman can pace the calls.
        """
        raise NotMeasurableError("this runtime does not report what its containers use")

    def execute(self, container_id: str, command: Sequence[str], terminal: TerminalSize | None) -> Session:
        """Run a command in a running container, as its own command runs. Raises `RefusedError` if it cannot."""
        raise RefusedError("this runtime cannot run a command inside a job")

    def connect(self, container_id: str, port: int) -> Channel:
        """Open a TCP connection to a port of a running container that has a `Link`, without publishing that port.

        Where nothing listens, this raises `RefusedError`, or the channel ends at once.
        """
        raise RefusedError("this runtime cannot connect to a job's ports")

    def attach(self, container_id: str, terminal: TerminalSize | None, *, is_first: bool) -> Session:
        """Join the input and output of an `interactive` container's own command. Raises `RefusedError` if it cannot.

        The first session gets all of its output, so the command should wait for it. Only a terminal gets a second.
        The session need not know the exit code: `inspect` tells it.
        """
        raise RefusedError("this runtime cannot give a job input")

    def forward(self, container_id: str, port: int) -> Channel:
        """Open a TCP connection to any port of a running container, even one on its loopback, and never to another's.

        Where nothing listens, this or the first `receive` raises `RefusedError`. `receive` returns None only if the
        server has closed the connection, and raises `UnreachableError` if it was cut, so no part passes for the whole.
        """
        raise RefusedError("this runtime cannot forward a job's ports")

    def check_isolation(self, queues: Sequence[Mapping[str, Any]]) -> Sequence[IsolationCheck]:
        """Try, within 30 s and with containers of its own, whether one owner's can reach another's.

        `queues` holds the attributes of each of the plugin's queues. `resman doctor` shows each check that it returns.
        """
        return ()

    def suggest_setup(self) -> Suggestion:
        """Say what the plugin and the queue that `resman init` makes need here."""
        return Suggestion()

    def close(self) -> None:  # noqa: B027
        """Drop connections. Containers keep running."""


class Plugin(ABC):
    """A runtime with its attributes. Only `engines` may lead to it being contacted: the web process calls the rest."""

    # Where the attributes hold credentials, which are stored encrypted and never shown.
    # "*" stands for every key of an object, or every item of a list of objects that have a "name".
    secret_paths: ClassVar[Sequence[tuple[str, ...]]] = ()
    # Every key that it reads of its own attributes, and of a queue's, as `plugins.attributes.paths_of` lists them.
    # resman then refuses their near misses, and the keys of other runtimes. None leaves it open what the plugin reads.
    attribute_paths: ClassVar[Sequence[tuple[str, ...]] | None] = None
    queue_attribute_paths: ClassVar[Sequence[tuple[str, ...]] | None] = None
    # Those of resman's own attributes of queues, runtime configs and jobs that have no effect here. They are refused.
    ignored_attributes: ClassVar[Sequence[str]] = ()
    has_workspaces: ClassVar[bool] = False
    # Whether it honours `ContainerSpec.starts_in`.
    starts_in_workspaces: ClassVar[bool] = False
    # Whether its containers get a $RESMAN_RESULT_FILE, for `Engine.result`.
    has_results: ClassVar[bool] = False
    # Whether it honours `ContainerSpec.link` and `Workload.volumes`, and can `Engine.connect`.
    runs_flows: ClassVar[bool] = False
    # Whether it honours `Workload.interactive`, and can `Engine.attach`.
    takes_input: ClassVar[bool] = False
    # Whether its `LogSpan`s tell stdout from stderr.
    separates_streams: ClassVar[bool] = False
    # Whether containers of one job may use the same GPU at once.
    shares_gpus: ClassVar[bool] = False
    # Whether its containers reach what listens on the worker's loopback.
    shares_worker_network: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, attributes: Mapping[str, Any]) -> None:
        """Validate the attributes, or raise `RefusedError`. Unknown ones are ignored."""

    def check_queue(self, queue_attributes: Mapping[str, Any]) -> None:  # noqa: B027
        """Raise `RefusedError` if a queue attribute that this plugin reads is wrong."""

    @classmethod
    def required_labels(cls, queue_attributes: Mapping[str, Any]) -> Mapping[str, str]:
        """The `HostInfo.labels` that a host needs in order to run this queue's jobs."""
        return {}

    @abstractmethod
    def prepare(self, workload: Workload, queue_attributes: Mapping[str, Any]) -> Workload:
        """Return the workload to freeze into a job, or raise `RefusedError` naming what this runtime cannot do."""

    @abstractmethod
    def engines(self, installation: str) -> Sequence[Engine]:
        """Make the engines, which connect on first use. `installation` (8 hex digits) marks what they create."""
