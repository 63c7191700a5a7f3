"""Refusals in the fleet API's shape, `{message}`, with the statuses of our own API."""

import json

from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt

from resman.api import errors


def reply_to(error: Exception) -> JsonResponse | None:
    """Return None for an exception that is our own fault."""
    if (usual := errors.reply_to(error)) is None:
        return None
    detail = json.loads(usual.content)["detail"]
    message = detail if isinstance(detail, str) else "; ".join(map(_sentence, detail))
    usual.content = json.dumps({"message": message})
    return usual


@csrf_exempt
def unknown_route(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"message": "There is no such route."}, status=404)


def _sentence(problem: dict) -> str:
    path = ".".join(map(str, problem["loc"][1:]))
    return f"{path}: {problem['msg']}" if path else problem["msg"]
