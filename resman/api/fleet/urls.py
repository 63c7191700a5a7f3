from collections.abc import Callable
from typing import Any

from django.urls import path, re_path

from resman.api.fleet import errors
from resman.api.fleet.markets import Metadata, RequiredResources, SpareCapacity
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
    "markets/<str:market>/spare-capacity": SpareCapacity.as_view({"get": "retrieve"}),
    "markets/<str:market>/metadata": Metadata.as_view({"get": "list", "post": "create"}),
    "markets/<str:market>/metadata/<str:meta_id>": Metadata.as_view({"put": "update", "delete": "destroy"}),
    "markets/<str:market>/required-resources": RequiredResources.as_view({"get": "list"}),
    "markets/<str:market>/required-resources/images": RequiredResources.as_view({"post": "add_image"}),
    "markets/<str:market>/required-resources/remote": RequiredResources.as_view({"post": "add_remote"}),
    "markets/<str:market>/required-resources/status": RequiredResources.as_view({"get": "status"}),
    "markets/<str:market>/required-resources/<str:required_id>": RequiredResources.as_view({"delete": "destroy"}),
}

# The contract writes a trailing slash that its callers omit, so each route answers both ways.
urlpatterns = [
    *(path(route + ending, view) for route, view in ROUTES.items() for ending in ("", "/")),
    re_path("", errors.unknown_route),
]
