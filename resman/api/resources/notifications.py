"""Notification channels, and what they were sent."""

from datetime import datetime
from functools import partial
from typing import Annotated, Self

from django.db.models import QuerySet
from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.access.tokens import expiry_warnings
from jobs.models import ChannelKind, NotificationChannel
from jobs.notifications import channels, messages
from jobs.util.choices import one_of
from resman.api.odata.resources import CHANNELS, DELIVERIES
from resman.api.openapi import operation
from resman.api.paging import PageQuery
from resman.api.parsing import Body, parse_id
from resman.api.resources.schemas import construct, own_fields
from resman.api.resources.webhooks import DeliveryRead
from resman.api.views import ApiViewSet, find


class ChannelCreate(Body):
    target: str = Field(
        description="The URL of a Slack-style incoming webhook, or a mail address.", examples=["ml@example.org"]
    )


class ChannelRead(BaseModel):
    id: int
    owner: str
    kind: Annotated[str, one_of(ChannelKind)]
    target: str | None = Field(description="The mail address, or only the URL's host. Null if no key decrypts it.")
    token_id: int | None = Field(description="The token that added it last. It sends only while that works.")
    problem: str | None = Field(description="Why it sends nothing, or why its latest try failed.")
    created_at: datetime

    @classmethod
    def of(cls, channel: NotificationChannel) -> Self:
        """It takes one that `channels.with_problem` has read."""
        others = {"owner": channel.owner.username, "target": channels.shown_target(channel)}
        return construct(cls, own_fields(cls, channel, **others))


addressing = partial(operation, refusals=(403, 404))


class Channels(ApiViewSet):
    @operation(
        "notifications-get_channels", "List notification channels", query=PageQuery, reply=ChannelRead, refusals=(403,)
    )
    def list(self, request: Request) -> Response:
        return self.page(self._visible(), CHANNELS, partial(map, ChannelRead.of))

    @operation(
        "notifications-add_channel",
        "Add a notification channel",
        body=ChannelCreate,
        reply=ChannelRead,
        refusals=(403, 409),
    )
    def create(self, request: Request) -> Response:
        """Adding a target again makes no second channel: it ties the first to this token."""
        access.check_use_channels(self.user)
        added = channels.add(access.user_behind(self.user), self.body(ChannelCreate).target)
        self.warnings = expiry_warnings(self.user, "channel")
        return Response(ChannelRead.of(self._visible().get(pk=added.pk)))

    @addressing("notifications-get_channel", "Read a notification channel", reply=ChannelRead)
    def retrieve(self, request: Request, channel_id: str) -> Response:
        return Response(ChannelRead.of(self._channel(channel_id)))

    @addressing("notifications-remove_channel", "Remove a notification channel", reply=None)
    def destroy(self, request: Request, channel_id: str) -> Response:
        self._channel(channel_id).delete()
        return Response(status=204)

    @operation("notifications-test_channel", "Send a test message", reply=DeliveryRead, refusals=(403, 404, 409))
    def test(self, request: Request, channel_id: str) -> Response:
        """A worker tries it once. Read the channel's deliveries until this one is no longer `pending`."""
        delivery = messages.send_test(self._channel(channel_id))
        return Response(DeliveryRead.of(delivery))

    @addressing("notifications-get_deliveries", "List what a channel was sent", query=PageQuery, reply=DeliveryRead)
    def deliveries(self, request: Request, channel_id: str) -> Response:
        return self.page(self._channel(channel_id).deliveries.all(), DELIVERIES, partial(map, DeliveryRead.of))

    def _channel(self, channel_id: str) -> NotificationChannel:
        return find(self._visible(), f"notification channel {channel_id}", pk=parse_id("channel_id", channel_id))

    def _visible(self) -> QuerySet[NotificationChannel]:
        access.check_use_channels(self.user)
        return channels.with_problem(access.visible_channels(self.user)).select_related("owner")
