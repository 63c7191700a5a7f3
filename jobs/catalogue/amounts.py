"""Resources as whole numbers, so that sums are exact, and as people read them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from plugins.attributes import to_bytes, to_millis


@dataclass(frozen=True, slots=True)
class Amounts:
    """None is not set. 0 GPUs is set, and means none."""

    cpu_millis: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None

    @classmethod
    def of(cls, resources: Mapping[str, Any] | None) -> Self:
        cpu, memory_gb, gpus = ((resources or {}).get(key) for key in ("cpu", "memory_gb", "nvidia_gpu"))
        return cls(None if cpu is None else to_millis(cpu), None if memory_gb is None else to_bytes(memory_gb), gpus)


def format_cpu(millis: int) -> str:
    return _trim(f"{millis / 1000:.3f}")


def format_memory(size: int) -> str:
    """In GiB, as `memory_gb` is written, unless it is too small to show so."""
    if 0 < size < 1024**2:
        return f"{size} B"
    return f"{_trim(f'{size / 1024**3:.3f}')} GiB"


def _trim(decimal: str) -> str:
    return decimal.rstrip("0").rstrip(".")


@dataclass(frozen=True, slots=True)
class Dimension:
    """One of the things that a queue limits."""

    key: str  # in a resources object
    field: str  # of `Amounts`
    describe: Callable[[int], str]

    def of(self, amounts: Amounts) -> int | None:
        return getattr(amounts, self.field)


CPU = Dimension("cpu", "cpu_millis", lambda millis: f"{format_cpu(millis)} CPU")
MEMORY = Dimension("memory_gb", "memory_bytes", lambda size: f"{format_memory(size)} of memory")
GPUS = Dimension("nvidia_gpu", "gpus", lambda count: f"{count} GPU{'' if count == 1 else 's'}")
DIMENSIONS = (CPU, MEMORY, GPUS)


def excesses(amounts: Amounts, cap: Amounts, times: int = 1) -> list[tuple[Dimension, str, str]]:
    """Where `times` the amounts pass the cap: the dimension, and in words what is needed and what is allowed."""
    return [
        (dimension, dimension.describe(amount * times), dimension.describe(most))
        for dimension in DIMENSIONS
        if (amount := dimension.of(amounts)) is not None
        and (most := dimension.of(cap)) is not None
        and amount * times > most
    ]
