"""A store keeps whatever it was sent. These make such values fit to be shown."""

import json
from datetime import UTC, datetime

from django.utils.text import Truncator

from resman.admin import display

MAX_NAME_LENGTH = 200
MAX_DOCUMENT_LENGTH = 100_000


def name(text: str | None) -> str | None:
    return None if text is None else Truncator(_spelled_out(text[: MAX_NAME_LENGTH + 1])).chars(MAX_NAME_LENGTH)


def document(stored: str) -> str:
    """JSON text, indented unless it is too long to be shown whole."""
    text = stored if len(stored) > MAX_DOCUMENT_LENGTH else display.indented(json.loads(stored))
    if len(text) > MAX_DOCUMENT_LENGTH:
        text = f"{text[:MAX_DOCUMENT_LENGTH]}\n… The API has the rest."
    return display.preformatted(_spelled_out(text))


def moment(seconds: float | None) -> datetime | None:
    """None also for a time that no calendar has, since callers choose some."""
    return datetime.fromtimestamp(seconds, UTC) if seconds is not None and 0 <= seconds < 1e11 else None


def _spelled_out(text: str) -> str:
    """A page can hold neither NUL nor a lone surrogate."""
    return text.replace("\0", r"\u0000").encode(errors="backslashreplace").decode()
