from collections.abc import Callable
from typing import Any

from django.urls import path, re_path

from resman.api.fleet import errors
from resman.api.fleet.metrics import MetricAggregates, RetryMinutes
from resman.api.fleet.reservations import Capacity, Reservations

ROUTES: dict[str, Callable[..., Any]] = {
    "benchmarks/market-metric-aggregates": MetricAggregates.as_view({"get": "retrieve"}),
    "config/failed-metric-retry-minutes": RetryMinutes.as_view({"get": "retrieve", "post": "update"}),
    "reservations": Reservations.as_view({"get": "list", "post": "create"}),
    "reservations/requirements": Capacity.as_view({"get": "every_option", "post": "matching_options"}),
    "reservations/gpus": Capacity.as_view({"get": "gpus"}),
    "reservations/available": Capacity.as_view({"post": "available"}),
    "reservations/<str:reservation_id>": Reservations.as_view({"get": "retrieve", "delete": "release"}),
    "reservations/<str:reservation_id>/extend": Reservations.as_view({"post": "extend"}),
}

# The contract writes a trailing slash that its callers omit, so each route answers both ways.
urlpatterns = [
    *(path(route + ending, view) for route, view in ROUTES.items() for ending in ("", "/")),
    re_path("", errors.unknown_route),
]
