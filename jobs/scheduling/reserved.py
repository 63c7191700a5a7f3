"""What reservations take of limits. Each counts as itself or as the jobs inside it, whichever is more."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from jobs.scheduling.values import Holding, Load


class Reserved:
    def __init__(self) -> None:
        self._unused: defaultdict[int, Load] = defaultdict(Load)  # negative where its jobs hold more than it does

    def count(self, holding: Holding, load: Load) -> Load:
        """Note that the holding has grown by the load, and return by how much the use of limits has."""
        if (pk := holding.reservation_id) is None:
            return load
        before = self.unused(pk)
        self._unused[pk] += load if holding.is_reservation else load * -1
        change = self.unused(pk) - before
        return change if holding.is_reservation else change + load

    def unused(self, reservation_id: int) -> Load:
        return self._unused[reservation_id].or_nothing()


def counted_once(holdings: Iterable[Holding]) -> Iterator[Holding]:
    """For sums: each reservation is cut down to what its jobs leave idle."""
    reserved = Reserved()
    for each in sorted(holdings, key=lambda each: each.is_reservation):
        yield replace(each, load=reserved.count(each, each.load)) if each.reservation_id else each
