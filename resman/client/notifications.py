"""The client's calls of notification channels."""

import time
from collections.abc import Iterator
from datetime import datetime

from resman.client.calls import Calls
from resman.client.errors import NotFoundError
from resman.client.records import Record
from resman.client.webhooks import Delivery

ROUTE = "/notification-channels"
POLL_SECONDS = 0.2


class NotificationChannel(Record):
    id: int
    owner: str
    kind: str
    target: str | None
    problem: str | None
    created_at: datetime


class NotificationCalls(Calls):
    def add_channel(self, target: str) -> NotificationChannel:
        """`target` is the URL of a Slack-style incoming webhook, or a mail address."""
        added = self.request("POST", ROUTE, json={"target": target}, repeatable=True)
        return NotificationChannel.model_validate(added)

    def channels(self, where: str | None = None) -> Iterator[NotificationChannel]:
        """An administrator gets everyone's."""
        return map(NotificationChannel.model_validate, self.iterate(ROUTE, where))

    def remove_channel(self, channel_id: int) -> None:
        self.request("DELETE", f"{ROUTE}/{channel_id}")

    def test_channel(self, channel_id: int, *, timeout: float = 45) -> Delivery:
        """Sends a message, and waits for the outcome. Its status is still `pending` if no worker tried it in time."""
        delivery = Delivery.model_validate(self.request("POST", f"{ROUTE}/{channel_id}/test"))
        deadline = time.monotonic() + timeout
        while delivery.status == "pending" and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            if not (found := list(self.iterate(f"{ROUTE}/{channel_id}/deliveries", f"id eq {delivery.id}"))):
                raise NotFoundError(f"The test message of channel {channel_id} is gone.")
            delivery = Delivery.model_validate(found[0])
        return delivery
