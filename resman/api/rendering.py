from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)


class JsonRenderer(BaseRenderer):
    """Renders pydantic models, with the fields that were set, and None as `null` where DRF's own sends no body."""

    media_type = "application/json"
    format = "json"
    charset = None

    def render(
        self, data: Any, accepted_media_type: str | None = None, renderer_context: Mapping[str, Any] | None = None
    ) -> bytes:
        if renderer_context and renderer_context["response"].status_code == 204:
            return b""
        return ANYTHING.dump_json(data, exclude_unset=True)


class IgnoreAccept(BaseContentNegotiation):
    """Each route has one format, so there is nothing to refuse with a 406."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type
