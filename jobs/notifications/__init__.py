"""Tells people, in Slack or by mail. `tell` stores a message, and the webhooks' outbox delivers it."""

from jobs.notifications.messages import Message, tell
from jobs.notifications.occasions import warnings

__all__ = ["Message", "tell", "warnings"]
