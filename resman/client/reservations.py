"""The client's calls of the fleet API's reservations."""

import uuid
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from resman.client.catalogue import CatalogueCalls
from resman.client.errors import ConflictError
from resman.client.records import Record
from resman.client.transport import FLEET_PATH, Patience

ROUTE = f"{FLEET_PATH}/reservations"


class Node(Record):
    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True)

    node_address: str
    market: str


class Reservation(Record):
    model_config = Node.model_config

    id: int
    market: str
    owner: str
    requested: int
    reserved: int
    requirements: dict[str, Any]
    nodes: list[Node]
    created_at: datetime
    expires_at: datetime
    active: bool

    @property
    def hosts(self) -> list[str]:
        return [node.node_address for node in self.nodes]


class ReservationCalls(CatalogueCalls):
    def reserve(
        self,
        queue: int | str | None = None,
        *,
        count: int = 1,
        requirements: Mapping[str, Any] | None = None,
        seconds: int | None = None,
        idempotency_key: str | None = None,
    ) -> Reservation | None:
        """Holds up to `count` hosts, or returns None if none is free. However often it is sent, one is made."""
        queue = self.default_queue().id if queue is None else queue
        body = {"market": queue, "count": count, "requirements": dict(requirements or {}), "durationSeconds": seconds}
        body["idempotencyKey"] = idempotency_key or str(uuid.uuid4())
        patience = Patience(self._transport.retry_seconds)
        while True:
            try:
                made = self.request("POST", ROUTE, json=body, repeatable=True)
            except ConflictError as error:  # an earlier try is still in progress
                patience.pause_or_raise(error)
            else:
                return self.reservation(made["id"]) if made["reserved"] else None

    def available_hosts(
        self, queue: int | str | None = None, *, requirements: Mapping[str, Any] | None = None
    ) -> list[Node]:
        """Those that `reserve` could hold now, in the order in which it would."""
        body = {"market": queue, "requirements": dict(requirements or {})}
        found = self.request("POST", f"{ROUTE}/available", json=body, repeatable=True)
        return [Node.model_validate(node) for node in found["nodes"]]

    def reservation(self, reservation_id: int) -> Reservation:
        return Reservation.model_validate(self.request("GET", f"{ROUTE}/{reservation_id}"))

    def reservations(self, where: str | None = None, *, newest_first: bool = False) -> Iterator[Reservation]:
        return map(Reservation.model_validate, self.iterate(ROUTE, where, newest_first=newest_first))

    def extend_reservation(self, reservation_id: int, seconds: int) -> Reservation:
        """Keeps it for at least that long from now."""
        route, body = f"{ROUTE}/{reservation_id}/extend", {"durationSeconds": seconds}
        return Reservation.model_validate(self.request("POST", route, json=body, repeatable=True))

    def release_reservation(self, reservation_id: int) -> Reservation:
        return Reservation.model_validate(self.request("DELETE", f"{ROUTE}/{reservation_id}", repeatable=True))
