"""Sends a message through the administrator's mail server."""

import re
import smtplib
from email.utils import parseaddr
from uuid import UUID

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage
from django.core.validators import validate_email

MAX_ADDRESS_LENGTH = 254
# Narrower than the standard, whose quotes, `%` and `!` can have a server pass mail on to another domain.
_PLAIN_ADDRESS = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+'=-]*@[A-Za-z0-9.-]+")


def is_address(text: str) -> bool:
    if len(text) > MAX_ADDRESS_LENGTH or not _PLAIN_ADDRESS.fullmatch(text):
        return False
    try:
        validate_email(text)
    except ValidationError:
        return False
    return True


def obstacle(address: str) -> str | None:
    """Why this process may not or cannot send there."""
    if not settings.EMAIL_HOST:
        return "resman has no mail server, until an administrator sets RESMAN_MAIL_HOST for web and the workers"
    domains = [each.lower() for each in settings.RESMAN_MAIL_DOMAINS]
    if domains and address.rpartition("@")[2].lower() not in domains:
        return f"resman sends mail only to {', '.join(domains)}"
    return None


def send(address: str, subject: str, text: str, message_id: UUID) -> tuple[int | None, str | None]:
    """Return the server's code if it refused, and what went wrong if anything did."""
    if problem := obstacle(address):
        return None, problem
    domain = parseaddr(settings.DEFAULT_FROM_EMAIL)[1].rpartition("@")[2]
    # The id is the same in every attempt, so that a mailbox can drop a repeat.
    headers = {"Message-ID": f"<{message_id}@{domain}>", "Auto-Submitted": "auto-generated"}
    title = f"[resman] {subject}".replace("=?", "= ?")  # or a reader would decode it, as an encoded word
    try:
        EmailMessage(title, f"{subject}\n\n{text}\n", to=[address], headers=headers).send()
    except smtplib.SMTPRecipientsRefused as error:
        return _refusal(*error.recipients[address])
    except smtplib.SMTPAuthenticationError as error:  # its words may quote the credentials
        return error.smtp_code, "the mail server refused RESMAN_MAIL_USER and RESMAN_MAIL_PASSWORD"
    except smtplib.SMTPResponseException as error:
        return _refusal(error.smtp_code, error.smtp_error)
    except UnicodeEncodeError:  # smtplib's
        return None, "RESMAN_MAIL_USER and RESMAN_MAIL_PASSWORD must be ASCII"
    except OSError as error:
        return None, f"the connection to the mail server failed: {error}"
    return None, None


def _refusal(code: int, words: bytes | str) -> tuple[int | None, str]:
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    return code if code > 0 else None, f"the mail server answered {code} {text}"
