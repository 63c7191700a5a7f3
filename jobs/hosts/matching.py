"""Whether a host meets requirements. It is pure, and serves placement, reservations and dry runs alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Value = bool | int | float | str


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    value: Value
    at_least: bool = False
    per_gpu: bool = False  # one and the same GPU must meet all of these

    def is_met_by(self, found: object) -> bool:
        if isinstance(found, bool) or isinstance(self.value, bool):  # or True would pass for 1
            return found is self.value
        if self.at_least and isinstance(found, int | float) and isinstance(self.value, int | float):
            return found >= self.value
        return found == self.value


@dataclass(frozen=True, slots=True)
class Facts:
    """The values of metrics on one host. A metric that has no value there is left out."""

    host: Mapping[str, object] = field(default_factory=dict)
    gpus: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # by GPU id


def meets(facts: Facts, requirements: Sequence[Requirement]) -> bool:
    of_host = all(each.per_gpu or each.is_met_by(facts.host.get(each.key)) for each in requirements)
    return of_host and (not any(each.per_gpu for each in requirements) or bool(suitable_gpus(facts, requirements)))


def suitable_gpus(facts: Facts, requirements: Sequence[Requirement]) -> list[str]:
    per_gpu = [each for each in requirements if each.per_gpu]
    return [gpu for gpu, values in facts.gpus.items() if all(each.is_met_by(values.get(each.key)) for each in per_gpu)]
