"""Publishes the JSON Schema of job files. It needs no token, since editors send none."""

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from resman.client.job_files.keys import json_schema


@require_safe
def job_file_schema(request: HttpRequest) -> JsonResponse:
    return JsonResponse(json_schema(), headers={"Cache-Control": "max-age=3600"})
