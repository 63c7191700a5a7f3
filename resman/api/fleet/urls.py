from collections.abc import Callable
from typing import Any

from django.urls import path, re_path

from resman.api.fleet import errors

ROUTES: dict[str, Callable[..., Any]] = {}

# The contract writes a trailing slash that its callers omit, so each route answers both ways.
urlpatterns = [
    *(path(route + ending, view) for route, view in ROUTES.items() for ending in ("", "/")),
    re_path("", errors.unknown_route),
]
