"""Lays a flow out as a graph: a box for each group, in which an op stands to the right of those that it waits for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

from jobs.models import Exposure, Operation, Reason
from jobs.models.flow import OperationStatus

WIDTH, HEIGHT = 184, 50  # of an op, in pixels
COLUMN_GAP, ROW_GAP = 44, 16

_ENDINGS: dict[str | None, tuple[str, str]] = {
    None: ("succeeded", "good"),
    Reason.NOT_NEEDED: ("no longer needed", "idle"),
    Reason.CANCELLED: ("stopped", "idle"),
    Reason.DEPENDENCY: ("never started", "idle"),
    Reason.TIMEOUT: ("timed out", "bad"),
    Reason.BUDGET: ("out of budget", "bad"),
}
_TONES: dict[str, str] = {OperationStatus.PENDING: "idle", OperationStatus.RUNNING: "busy"}


@dataclass(frozen=True, slots=True)
class Node:
    operation: Operation
    x: int
    y: int

    @property
    def state(self) -> str:
        return self._state_and_tone()[0]

    @property
    def tone(self) -> str:
        return self._state_and_tone()[1]

    def _state_and_tone(self) -> tuple[str, str]:
        operation = self.operation
        if operation.has_ended:
            if operation.cut_short and not operation.attempt_count:
                return _ENDINGS[Reason.DEPENDENCY]
            return _ENDINGS.get(operation.reason_code, ("failed", "bad"))
        is_offline = any(each.status == Exposure.Status.OFFLINE for each in operation.exposures.all())
        if operation.status == OperationStatus.RUNNING and is_offline:
            return "unhealthy" if operation.ready else "not ready yet", "warn"
        return operation.status, _TONES.get(operation.status, "warn")


@dataclass(frozen=True, slots=True)
class Edge:
    source: Node
    target: Node

    @property
    def stops_source(self) -> bool:
        return self.target.operation.step.index in self.source.operation.stops_with

    @property
    def path(self) -> str:
        """One that passes a column runs between two rows, so that it seems to touch no op there."""
        start, end = self.source.x + WIDTH, self.target.x
        start_y, end_y = self.source.y + HEIGHT // 2, self.target.y + HEIGHT // 2
        if end - start == COLUMN_GAP:
            return f"M{start} {start_y}{_curve(start, start_y, end_y)}"
        lane = self.source.y + HEIGHT + ROW_GAP // 2
        last_gap = end - COLUMN_GAP
        return f"M{start} {start_y}{_curve(start, start_y, lane)}H{last_gap}{_curve(last_gap, lane, end_y)}"


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    stage: int
    nodes: list[Node]
    edges: list[Edge]

    @property
    def width(self) -> int:
        return max(node.x for node in self.nodes) + WIDTH

    @property
    def height(self) -> int:
        return max(node.y for node in self.nodes) + HEIGHT


def draw(operations: Sequence[Operation]) -> list[Group]:
    """The groups, in the order in which they run. That order says all of an op's wait for one in an earlier group."""
    stages: dict[int, dict[int, Operation]] = defaultdict(dict)
    for operation in operations:
        stages[operation.stage][operation.step.index] = operation
    return [_group(members) for _, members in sorted(stages.items())]


def _group(members: dict[int, Operation]) -> Group:
    awaits = {index: [other for other in each.awaits if other in members] for index, each in members.items()}
    columns: dict[int, int] = {}
    for index in TopologicalSorter(awaits).static_order():
        columns[index] = max((columns[other] + 1 for other in awaits[index]), default=0)

    nodes: dict[int, Node] = {}
    for column in range(max(columns.values()) + 1):
        # Near those that it waits for, so that few edges cross.
        heights = {i: fmean([nodes[other].y for other in awaits[i]] or [0]) for i in members if columns[i] == column}
        for row, index in enumerate(sorted(heights, key=heights.__getitem__)):
            nodes[index] = Node(members[index], column * (WIDTH + COLUMN_GAP), row * (HEIGHT + ROW_GAP))
    edges = [Edge(nodes[other], nodes[index]) for index in members for other in awaits[index]]
    first = next(iter(members.values()))
    return Group(first.group, first.stage, list(nodes.values()), edges)


def _curve(x: int, from_y: int, to_y: int) -> str:
    """Across one gap between columns, and level at its end, where an arrowhead may be."""
    middle, end = x + COLUMN_GAP // 2, x + COLUMN_GAP
    return f"C{middle} {from_y} {middle - 8} {to_y} {end - 8} {to_y}H{end}"
