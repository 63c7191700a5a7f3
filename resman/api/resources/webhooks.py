"""Webhooks and their deliveries."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.models import Delivery, JobStatus, Webhook
from jobs.models.webhook import DeliveryStatus
from jobs.util.choices import one_of
from jobs.util.limits import MAX_ID
from jobs.webhooks import subscriptions
from resman.api.odata.resources import DELIVERIES, WEBHOOKS
from resman.api.openapi import operation
from resman.api.paging import PageQuery
from resman.api.parsing import Body, parse_id
from resman.api.resources.schemas import Integer, construct, own_fields
from resman.api.views import ApiViewSet, find

Status = Annotated[str, one_of(JobStatus)]


class WebhookCreate(Body):
    url: str = Field(examples=["https://example.com/hooks/resman"])
    secret: str | None = Field(None, description="`whsec_` and 24 to 64 bytes in base64. Without it, made or kept.")
    queue_id: Annotated[Integer, Field(ge=1, le=MAX_ID)] | None = Field(None, description="Only this queue's jobs.")
    statuses: list[Status] = Field([], max_length=20, description="Only changes to these. Empty is all.")


class WebhookRead(BaseModel):
    id: int
    owner: str
    url: str | None = Field(description="Null if no encryption key decrypts it.")
    secret: str | None = Field(description="Only in the reply that made it.")
    queue_id: int | None
    statuses: list[Status]
    token_id: int | None = Field(description="The token that saved it last. It sends only while that works.")
    created_at: datetime

    @classmethod
    def of(cls, webhook: Webhook, secret: str | None = None) -> Self:
        url = subscriptions.url_of(webhook)
        return construct(cls, own_fields(cls, webhook, owner=webhook.owner.username, url=url, secret=secret))


class DeliveryRead(BaseModel):
    id: int
    message_id: str = Field(description="The `webhook-id` header, the same in every attempt.")
    job_id: int | None = Field(description="Null for a notification that is not about one job.")
    payload: dict[str, Any]
    status: Annotated[str, one_of(DeliveryStatus)]
    attempts: int
    response_status: int | None
    error: str | None
    created_at: datetime
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None

    @classmethod
    def of(cls, delivery: Delivery) -> Self:
        return construct(cls, own_fields(cls, delivery, message_id=str(delivery.message_id)))


addressing = partial(operation, refusals=(404,))


class WebhookViewSet(ApiViewSet):
    def webhook(self, webhook_id: str) -> Webhook:
        return find(access.visible_webhooks(self.user), f"webhook {webhook_id}", pk=parse_id("webhook_id", webhook_id))


class Webhooks(WebhookViewSet):
    @operation("webhooks-get_webhooks", "List webhooks", query=PageQuery, reply=WebhookRead)
    def list(self, request: Request) -> Response:
        webhooks = access.visible_webhooks(self.user).select_related("owner")
        return self.page(webhooks, WEBHOOKS, partial(map, WebhookRead.of))

    @operation("webhooks-create_webhook", "Create a webhook", body=WebhookCreate, reply=WebhookRead, refusals=(409,))
    def create(self, request: Request) -> Response:
        return self._store(Webhook(owner=access.user_behind(self.user)))

    @addressing("webhooks-get_webhook", "Read a webhook", reply=WebhookRead)
    def retrieve(self, request: Request, webhook_id: str) -> Response:
        return Response(WebhookRead.of(self.webhook(webhook_id)))

    @operation(
        "webhooks-update_webhook", "Replace a webhook", body=WebhookCreate, reply=WebhookRead, refusals=(404, 409)
    )
    def update(self, request: Request, webhook_id: str) -> Response:
        return self._store(self.webhook(webhook_id))

    @addressing("webhooks-delete_webhook", "Delete a webhook and its deliveries", reply=None)
    def destroy(self, request: Request, webhook_id: str) -> Response:
        self.webhook(webhook_id).delete()
        return Response(status=204)

    def _store(self, webhook: Webhook) -> Response:
        made_secret = subscriptions.save(self.user, webhook, **dict(self.body(WebhookCreate)))
        return Response(WebhookRead.of(webhook, made_secret))


class Deliveries(WebhookViewSet):
    @addressing("webhooks-get_deliveries", "List a webhook's deliveries", query=PageQuery, reply=DeliveryRead)
    def list(self, request: Request, webhook_id: str) -> Response:
        deliveries = access.visible_deliveries(self.user).filter(webhook=self.webhook(webhook_id))
        return self.page(deliveries, DELIVERIES, partial(map, DeliveryRead.of))
