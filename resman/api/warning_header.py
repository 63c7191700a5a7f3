"""The `Warning` header (RFC 7234). Its texts quote the request, so they are made safe and short."""

import re
from collections.abc import Sequence

MAX_WARNINGS = 5
MAX_LENGTH = 400  # together well within the 4 KiB that a proxy allows for a reply's headers


def warning_header(warnings: Sequence[str]) -> str:
    shown = list(warnings[:MAX_WARNINGS])
    if len(warnings) > MAX_WARNINGS:
        shown.append(f"and {len(warnings) - MAX_WARNINGS} more")
    return ", ".join(f'299 resman "{_quotable(text)}"' for text in shown)


def _quotable(text: str) -> str:
    if len(text) > MAX_LENGTH:
        text = text[: MAX_LENGTH - 3] + "..."
    return re.sub(r"[^ -~]|\\", "?", text.replace('"', "'"))
