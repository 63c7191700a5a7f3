"""An attempt's output as text for a page, a piece at a time."""

import codecs
import re
from dataclasses import dataclass

from jobs import logs
from jobs.models import Attempt

LOG_LINES = 100
LOG_BYTES = 64 * 1024
TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")
UNFINISHED_CODE = re.compile(rb"\x1b(\[[0-?]{0,32})?\Z")


@dataclass(frozen=True, slots=True)
class LogText:
    text: str
    position: int  # where the next piece begins
    done: bool


def read(attempt_id: int, position: int) -> LogText:
    """A character or terminal code that has only half arrived is left for the next piece."""
    page = logs.read(attempt_id, position)
    unfinished = None if page.done else UNFINISHED_CODE.search(page.data)
    whole = page.data[: unfinished.start()] if unfinished else page.data
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(whole, final=page.done or bool(unfinished))
    left = len(page.data) - len(whole) + len(decoder.getstate()[0])
    return LogText(TERMINAL_CODES.sub("", text), page.position - left, page.done)


def tail(attempt: Attempt) -> LogText:
    return read(attempt.pk, max(logs.tail_position(attempt.pk, LOG_LINES), attempt.log_bytes - LOG_BYTES))
