"""One attempt at a delivery."""

import json
import time

from jobs.db.transactions import borrowed_connection
from jobs.models import ChannelKind, NotificationChannel, Webhook
from jobs.notifications import mail, slack
from jobs.util import crypto, outbound
from jobs.webhooks import outbox
from jobs.webhooks.signing import signed_headers

TIMEOUT_SECONDS = 15

Outcome = tuple[int | None, str | None]  # the receiver's status if it answered, and what went wrong if anything did


def deliver(delivery_id: int) -> None:
    """It holds no connection while it waits for the endpoint."""
    with borrowed_connection():
        claim = outbox.claim(delivery_id)
    if claim:
        outcome = send(claim)
        with borrowed_connection():
            outbox.settle(claim, *outcome)


def send(claim: outbox.Claim) -> Outcome:
    receiver = claim.receiver
    try:
        return _send_event(claim, receiver) if isinstance(receiver, Webhook) else _send_message(claim, receiver)
    except crypto.UndecryptableError as error:
        return None, f"the URL or the secret cannot be read: {error}"


def _send_event(claim: outbox.Claim, webhook: Webhook) -> Outcome:
    url, secret = crypto.decrypt(webhook.encrypted_url), crypto.decrypt(webhook.encrypted_secret)
    body = json.dumps(claim.payload).encode()
    return _post(url, body, signed_headers(secret, str(claim.message_id), int(time.time()), body))


def _send_message(claim: outbox.Claim, channel: NotificationChannel) -> Outcome:
    target, subject, text = crypto.decrypt(channel.encrypted_target), claim.payload["subject"], claim.payload["text"]
    if channel.kind == ChannelKind.MAIL:
        origin = f"The resman user {channel.owner} added this address. To stop: resman notify remove {channel.pk}"
        return mail.send(target, subject, f"{text}\n\n-- \n{origin}", claim.message_id)
    return _post(target, slack.body(subject, text), {})


def _post(url: str, body: bytes, own_headers: dict[str, str]) -> Outcome:
    headers = {**own_headers, "Content-Type": "application/json"}
    try:
        with outbound.fetch_secret(
            "POST", url, headers=headers, content=body, seconds=TIMEOUT_SECONDS, max_bytes=0
        ) as reply:
            status = reply.status
    except outbound.OutboundError as error:
        return None, str(error)
    if 200 <= status < 300:
        return status, None
    return status, f"the endpoint answered {status}" + (
        ", and redirects are not followed" if status // 100 == 3 else ""
    )
