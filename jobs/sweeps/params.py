"""Which values each replica of a sweep has, and how they reach its container.

A sweep runs every combination of its axes, and the last axis changes fastest. A grid has an axis for each name, and
a list of rows is a single axis.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from jobs.db.prepared import Prepared, among, parameter
from jobs.models import Job, ParamRow
from jobs.models.job import ParamAxis
from plugins.values import Workload

Params = dict[str, list[str]] | list[dict[str, str]]

NAME = "[A-Za-z_][A-Za-z0-9_]*"
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({NAME})\}}")  # `${name}` is a shell's
ROWS = Prepared(
    ParamRow.objects.filter(among("number", "numbers"), job=parameter("job")).values_list("number", "texts")
)


def axes_of(params: Params) -> list[ParamAxis]:
    if isinstance(params, list):
        return [{"names": list(params[0]), "count": len(params)}]
    return [{"names": [name], "count": len(values)} for name, values in params.items()]


def rows_of(params: Params) -> list[list[str]]:
    """The texts of each `ParamRow`."""
    if isinstance(params, list):
        return [[row[name] for name in params[0]] for row in params]
    return [[value] for values in params.values() for value in values]


def as_submitted(job: Job) -> Params | None:
    if not (axes := job.param_axes):
        return None
    rows = iter(ParamRow.objects.filter(job=job).order_by("number").values_list("texts", flat=True))
    if len(names := axes[0]["names"]) > 1:
        return [dict(zip(names, texts, strict=True)) for texts in rows]
    return {axis["names"][0]: [text for (text,) in islice(rows, axis["count"])] for axis in axes}


def longest_values(params: Params) -> dict[str, str]:
    columns = params if isinstance(params, dict) else {name: [row[name] for row in params] for name in params[0]}
    return {name: max(values, key=lambda value: len(value.encode())) for name, values in columns.items()}


def of_replicas(job_id: int, axes: Sequence[ParamAxis], replicas: Iterable[int]) -> dict[int, dict[str, str]]:
    """It reads only the rows that these replicas have."""
    numbers = {replica: _row_numbers(axes, replica) for replica in replicas}
    wanted = {number for each in numbers.values() for number in each}
    texts = dict(ROWS.tuples(job=job_id, numbers=wanted)) if wanted else {}
    names = [name for axis in axes for name in axis["names"]]
    return {
        replica: dict(zip(names, (text for number in own for text in texts[number]), strict=True))
        for replica, own in numbers.items()
    }


def _row_numbers(axes: Sequence[ParamAxis], replica: int) -> list[int]:
    numbers, first = [], sum(axis["count"] for axis in axes)
    for axis in reversed(axes):
        first -= axis["count"]
        replica, index = divmod(replica, axis["count"])
        numbers.append(first + index)
    return numbers[::-1]


def with_values(workload: Workload, values: Mapping[str, str], *, in_arguments: bool, in_command: bool) -> Workload:
    def filled(words: Iterable[str]) -> Iterator[str]:
        """In one pass, so that a value is never searched for placeholders."""
        return (PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in words)

    return replace(
        workload,
        env={**workload.env, **values},
        arguments=tuple(filled(workload.arguments)) if in_arguments else workload.arguments,
        command=tuple(filled(workload.command)) if in_command else workload.command,
    )
