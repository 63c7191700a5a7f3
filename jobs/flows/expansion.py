"""Counts what literals and spreads give to a flow's ops, and holds the sum to its limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.conf import settings
from django.db.models import Sum

from jobs.flows.errors import Fault, OperationError
from jobs.models import Operation


@dataclass(slots=True)
class Expansion:
    """Each method raises `OperationError` as soon as a limit is passed."""

    items: int = 0
    size: int = 0  # in bytes

    def add_texts(self, texts: Sequence[str]) -> None:
        self._add(len(texts), sum(len(text.encode(errors="replace")) for text in texts))

    def add_document(self, document: object) -> None:
        """Each value inside it, at any depth. Its bytes were counted as text."""
        level = [document]
        while level := [child for parent in level for child in _children(parent)]:
            self._add(len(level), 0)

    def record(self, operation: Operation) -> None:
        """Hold the job's lock. An op that starts again counts once."""
        if (self.items, self.size) == (operation.expanded_items, operation.expanded_bytes):
            return
        others = Operation.objects.filter(flow=operation.flow_id).exclude(pk=operation.pk)
        sums = others.aggregate(items=Sum("expanded_items", default=0), size=Sum("expanded_bytes", default=0))
        Expansion(**sums)._add(self.items, self.size)
        Operation.objects.filter(pk=operation.pk).update(expanded_items=self.items, expanded_bytes=self.size)

    def _add(self, items: int, size: int) -> None:
        self.items += items
        self.size += size
        if self.items > (limit := settings.RESMAN_FLOW_EXPANSION_ITEMS):
            raise _past(f"{limit:,} values", "RESMAN_FLOW_EXPANSION_ITEMS")
        if self.size > (limit := settings.RESMAN_FLOW_EXPANSION_BYTES):
            raise _past(f"{limit:,} bytes", "RESMAN_FLOW_EXPANSION_BYTES")


def _children(value: object) -> Sequence[object]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else ()


def _past(limit: str, setting: str) -> OperationError:
    return OperationError(Fault.LITERAL, f"The flow's literals and spreads give more than {limit} in all ({setting})")
