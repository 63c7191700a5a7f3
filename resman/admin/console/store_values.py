"""A store keeps whatever it was sent. These make such values fit to be shown."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from django.utils.text import Truncator

from resman.admin import display

MAX_NAME_LENGTH = 200
MAX_DOCUMENT_LENGTH = 100_000
HIDDEN = "(hidden)"
_SECRET_NAME = re.compile("key|token|secret|password|authorization", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")


def name(text: str | None) -> str | None:
    return None if text is None else Truncator(_spelled_out(text[: MAX_NAME_LENGTH + 1])).chars(MAX_NAME_LENGTH)


def document(stored: str) -> str:
    """JSON text, indented unless it is too long to be shown whole."""
    text = stored if len(stored) > MAX_DOCUMENT_LENGTH else display.indented(json.loads(stored))
    if len(text) > MAX_DOCUMENT_LENGTH:
        text = f"{text[:MAX_DOCUMENT_LENGTH]}\n… The API has the rest."
    return display.preformatted(_spelled_out(text))


def without_credentials(value: Any, is_secret: bool = False) -> Any:
    """Beside `api_key`, an LLM's parameters may hold headers, and its endpoint a login."""
    match value:
        case dict():
            return {key: without_credentials(item, bool(_SECRET_NAME.search(key))) for key, item in value.items()}
        case list():
            return [without_credentials(item, is_secret) for item in value]
        case str():
            return HIDDEN if is_secret else _URL_LOGIN.sub(HIDDEN, value)
    return value


def moment(seconds: float | None) -> datetime | None:
    """None also for a time that no calendar has, since callers choose some."""
    return datetime.fromtimestamp(seconds, UTC) if seconds is not None and 0 <= seconds < 1e11 else None


def _spelled_out(text: str) -> str:
    """A page can hold neither NUL nor a lone surrogate."""
    return text.replace("\0", r"\u0000").encode(errors="backslashreplace").decode()
