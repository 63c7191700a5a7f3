"""From the results of a benchmark's flow to the values of metrics."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jobs import limits
from jobs.errors import InvalidError
from jobs.fleet.metrics import fault_of
from jobs.flows.definition import Definition
from jobs.flows.patterns import compile_pattern
from jobs.models import Metric, MetricType

TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
QUOTED_LENGTH = 60

Results = Mapping[str, list[str] | str]  # of one op, as `jobs.flows.results.extract` gives them


@dataclass(frozen=True, slots=True)
class Gauge:
    """A result that is named as a metric."""

    metric: Metric
    op_index: int
    groups: int  # of its pattern

    def read(self, results: Results, gpu_ids: Sequence[str]) -> dict[str, object]:
        """By GPU id, or by "" for the whole host. Raises `ValueError`."""
        found = results.get(self.metric.key, [])
        if isinstance(found, str):
            raise ValueError(found)
        texts = found[min(1, self.groups) :: self.groups + 1]  # each line gave its match, and then its groups
        if not texts:
            raise ValueError("No line of the output matches")
        if not self.metric.per_instance:
            return {"": self._value(texts[-1])}
        if len(texts) != len(gpu_ids):
            raise ValueError(f"Expected one matching line for each GPU: {len(gpu_ids)}, not {len(texts)}")
        return {gpu_id: self._value(text) for gpu_id, text in zip(gpu_ids, texts, strict=True)}

    def _value(self, text: str) -> object:
        try:
            value = _typed(self.metric, text.strip())
            limits.check_json(value)
        except (ValueError, KeyError, RecursionError, InvalidError):
            raise ValueError(f"{text[:QUOTED_LENGTH]!r} is not of type {self.metric.type}") from None
        if fault := fault_of(self.metric, value):
            raise ValueError(f"{fault}, not {text[:QUOTED_LENGTH]!r}")
        return value


def gauges_of(definition: Definition) -> list[Gauge]:
    """If two ops have a result of one name, the later op's counts."""
    results = {key: (index, each) for index, op in enumerate(definition.ops) for key, each in op.results.items()}
    gauges = []
    for metric in Metric.objects.filter(key__in=results).order_by("key"):
        index, pattern = results[metric.key]
        try:
            groups = compile_pattern(pattern.regex).groups
        except ValueError:  # the result will say so
            groups = 0
        gauges.append(Gauge(metric, index, groups))
    return gauges


def _typed(metric: Metric, text: str) -> object:
    if metric.is_numeric:
        number = float(text)
        return int(number) if metric.type == MetricType.INTEGER and number.is_integer() else number
    if metric.type == MetricType.BOOLEAN:
        return TRUTHS[text.lower()]
    return json.loads(text) if metric.type == MetricType.JSON else text
