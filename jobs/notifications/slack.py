"""The body of a Slack-style incoming webhook, in which users' text mentions no one and links nowhere."""

import html
import json
import re

# Mattermost and Discord take the same body, but ignore its switches. A space of no width keeps them from seeing a
# mention, a URL or a Markdown link.
_MARKUP = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=www)(?=\.)", re.IGNORECASE)
_AS_TEXT = {"mrkdwn": False, "parse": "none", "link_names": False, "unfurl_links": False, "unfurl_media": False}


def body(subject: str, text: str) -> bytes:
    inert = _MARKUP.sub("\N{ZERO WIDTH SPACE}", f"{subject}\n{text}")
    return json.dumps({"text": html.escape(inert, quote=False), **_AS_TEXT}).encode()
