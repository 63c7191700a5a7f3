"""The routes that answer at once. Those that wait are in `resman.api.node.routes`."""

from django.urls import URLPattern

urlpatterns: list[URLPattern] = []
