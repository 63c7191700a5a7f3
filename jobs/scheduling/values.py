"""What the policy sees and says. Nothing here touches the database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jobs.catalogue.amounts import Amounts


@dataclass(frozen=True, slots=True)
class Load:
    """An amount asked for or in use."""

    cpu_millis: int = 0
    memory_bytes: int = 0
    gpus: int = 0
    replicas: int = 0

    def __add__(self, other: "Load") -> "Load":
        return Load(
            self.cpu_millis + other.cpu_millis,
            self.memory_bytes + other.memory_bytes,
            self.gpus + other.gpus,
            self.replicas + other.replicas,
        )

    def __mul__(self, times: int) -> "Load":
        return Load(self.cpu_millis * times, self.memory_bytes * times, self.gpus * times, self.replicas * times)


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that a load may be. None is no limit."""

    cpu_millis: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    replicas: int | None = None

    @classmethod
    def of(cls, amounts: Amounts, replicas: int | None = None) -> "Limits":
        return cls(amounts.cpu_millis, amounts.memory_bytes, amounts.gpus, replicas)


@dataclass(frozen=True, slots=True)
class QueueView:
    id: int
    name: str
    limits: Limits


@dataclass(frozen=True, slots=True)
class HostView:
    id: int
    name: str
    machine: str
    limits: Limits
    engine_id: int
    engine_name: str
    gpu_ids: tuple[str, ...] = ()
    engine_places: bool = False  # the runtime chooses the host and its GPUs, so ours is only a count


@dataclass(frozen=True, slots=True)
class Candidate:
    """A job with replicas that wait."""

    id: int
    queue_id: int
    plugin_id: int
    each: Load
    waiting_replicas: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    queues: Mapping[int, QueueView]
    hosts: Mapping[int, Sequence[HostView]]  # those that take work now, by plugin
    queue_use: Mapping[int, Load] = field(default_factory=dict)
    machine_use: Mapping[str, Load] = field(default_factory=dict)
    leased_gpus: Mapping[str, frozenset[str]] = field(default_factory=dict)
    candidates: Sequence[Candidate] = ()


@dataclass(frozen=True, slots=True)
class Slot:
    """Room for one replica."""

    engine_id: int
    host_id: int | None
    place: str  # for people
    machine: str = ""
    gpu_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Admission:
    job_id: int
    waiting_replicas: int  # as the snapshot had it
    slots: tuple[Slot, ...]


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: str
