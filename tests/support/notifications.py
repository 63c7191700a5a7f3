"""A mail server on loopback, and a user's messages."""

from contextlib import contextmanager
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from jobs.models import Delivery
from jobs.webhooks import outbox, sending
from resman.local.ports import LOOPBACK, free_port


class Mailbox:
    """It refuses the recipient `unknown`."""

    def __init__(self):
        self.mails = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("unknown@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"


@pytest.fixture
def mail_server(settings):
    with serving_mail(settings) as mailbox:
        yield mailbox


@contextmanager
def serving_mail(settings, **options):
    mailbox = Mailbox()
    server = Controller(mailbox, hostname=LOOPBACK, port=free_port(), server_hostname="localhost", **options)
    server.start()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT, settings.EMAIL_USE_TLS = LOOPBACK, server.port, False
    settings.DEFAULT_FROM_EMAIL = "resman <resman@example.org>"
    try:
        yield mailbox
    finally:
        server.stop()


def deliver_all():
    """As a worker would."""
    while due := outbox.due_ids(workers=1):
        for delivery_id in due:
            sending.deliver(delivery_id)


def told(field="subject"):
    """Of each message that was stored for a channel."""
    return [each.payload[field] for each in Delivery.objects.exclude(channel=None).order_by("pk")]
