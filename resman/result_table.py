"""Lays out replicas' params and results as columns, for the command line and the admin."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

OWN_COLUMNS = ("replica", "status", "problem")


class Row(Protocol):
    @property
    def replica(self) -> int: ...
    @property
    def params(self) -> Mapping[str, str]: ...
    @property
    def status(self) -> str: ...
    @property
    def result(self) -> Mapping[str, Any] | None: ...
    @property
    def problem(self) -> str | None: ...


class ResultTable:
    """A column has the bare name of its param or key, unless two would share it. Each name is one to sort by."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._results = [dict(_flattened(row.result or {})) for row in rows]
        self._names = list(rows[0].params) if rows else []
        self._keys = dict.fromkeys(key for result in self._results for key in result)
        self._has_problems = any(row.problem for row in rows)
        self.header = [
            "replica",
            *(f"params.{name}" if name in OWN_COLUMNS or name in self._keys else name for name in self._names),
            "status",
            *(f"result.{key}" if key in OWN_COLUMNS or key in self._names else key for key in self._keys),
            *(["problem"] if self._has_problems else []),
        ]

    def __iter__(self) -> Iterator[list[object]]:
        """Numbers, text, and None for what is missing."""
        for row, result in zip(self._rows, self._results, strict=True):
            params, problem = [row.params[name] for name in self._names], [row.problem] if self._has_problems else []
            yield [row.replica, *params, row.status, *map(result.get, self._keys), *problem]


def for_display(cell: object) -> str:
    return "" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def _flattened(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in result.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield (
                prefix + key,
                json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value,
            )
