"""The client's calls about webhooks."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from resman.client.catalogue import CatalogueCalls
from resman.client.errors import ConflictError
from resman.client.records import Record
from resman.client.submissions import as_list


class Webhook(Record):
    id: int
    owner: str
    url: str | None  # None if the server has lost the key to it
    secret: str | None  # only in the reply that made it
    queue_id: int | None
    statuses: list[str]
    created_at: datetime


class Delivery(Record):
    id: int
    job_id: int | None
    payload: dict[str, Any]
    status: str
    attempts: int
    response_status: int | None
    error: str | None
    created_at: datetime
    next_attempt_at: datetime | None


class WebhookFields(TypedDict, total=False):
    queue: int | str | None  # None is every queue
    statuses: Sequence[str]  # none is every status
    secret: str | None  # without it, one is made or the stored one is kept


class WebhookCalls(CatalogueCalls):
    """A webhook works for as long as the token that last saved it."""

    def webhooks(self, where: str | None = None) -> Iterator[Webhook]:
        return map(Webhook.model_validate, self.iterate("/webhooks", where))

    def webhook(self, webhook_id: int) -> Webhook:
        return Webhook.model_validate(self.request("GET", f"/webhooks/{webhook_id:d}"))

    def create_webhook(self, url: str, **fields: Unpack[WebhookFields]) -> Webhook:
        return Webhook.model_validate(self.request("POST", "/webhooks", json=self._webhook_body(url, fields)))

    def update_webhook(self, webhook_id: int, url: str | None = None, **fields: Unpack[WebhookFields]) -> Webhook:
        """What is left out stays."""
        stored = self.webhook(webhook_id)
        if (url := stored.url if url is None else url) is None:
            raise ConflictError(f"The URL of webhook {webhook_id} cannot be decrypted. Give it and the secret again.")
        body = self._webhook_body(url, {"queue": stored.queue_id, "statuses": stored.statuses, **fields})
        return Webhook.model_validate(self.request("PUT", f"/webhooks/{webhook_id:d}", json=body))

    def delete_webhook(self, webhook_id: int) -> None:
        self.request("DELETE", f"/webhooks/{webhook_id:d}")

    def deliveries(
        self, webhook_id: int, where: str | None = None, *, newest_first: bool = False
    ) -> Iterator[Delivery]:
        found = self.iterate(f"/webhooks/{webhook_id:d}/deliveries", where, newest_first=newest_first)
        return map(Delivery.model_validate, found)

    def _webhook_body(self, url: str, fields: WebhookFields) -> dict[str, Any]:
        body: dict[str, Any] = {"url": url, **fields, "statuses": as_list("statuses", fields.get("statuses", ()))}
        queue = body.pop("queue", None)
        return body | {"queue_id": None if queue is None else self._queue_id(queue)}
