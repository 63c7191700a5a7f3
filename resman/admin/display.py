"""Values as the pages show them. All that users wrote is escaped."""

import json
import re

from django.contrib.admin.utils import quote
from django.db.models import Model
from django.urls import reverse
from django.utils.html import format_html

from jobs import logs
from jobs.catalogue.amounts import Amounts, format_cpu, format_memory
from jobs.models import Attempt

LOG_LINES = 100
LOG_BYTES = 64 * 1024
TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


def page_of(record: Model) -> str:
    return reverse(f"admin:{record._meta.app_label}_{record._meta.model_name}_change", args=[quote(record.pk)])


def link(record: Model) -> str:
    if getattr(record, "deleted_at", None):
        return f"{record} (deleted)"
    return format_html('<a href="{}">{}</a>', page_of(record), record)


def amounts(amounts: Amounts, otherwise: str = "no limit") -> str:
    parts = []
    if amounts.cpu_millis is not None:
        parts.append(f"{format_cpu(amounts.cpu_millis)} CPU")
    if amounts.memory_bytes is not None:
        parts.append(format_memory(amounts.memory_bytes))
    if amounts.gpus is not None:
        parts.append(f"{amounts.gpus} GPU")
    return ", ".join(parts) or otherwise


def preformatted(text: str) -> str:
    return format_html('<pre style="margin: 0; padding: 0; color: inherit; white-space: pre-wrap">{}</pre>', text)


def indented(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def log_tail(attempt: Attempt) -> str:
    position = max(logs.tail_position(attempt.pk, LOG_LINES), attempt.log_bytes - LOG_BYTES)
    data = b""
    while position < attempt.log_bytes and (page := logs.read(attempt.pk, position)).data:
        data, position = data + page.data, page.position
    text = TERMINAL_CODES.sub("", data[-LOG_BYTES:].decode(errors="replace"))
    return preformatted(text) if text else "It has printed nothing."
