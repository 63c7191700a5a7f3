"""Tags and filters of the admin's templates."""

from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone

from resman.admin import display
from resman.admin.console import charts
from resman.admin.console.dashboard import dashboard

MAIN_PAGES = ("Job", "Queue", "Application", "Plugin", "Host", "Worker", "Store", "Token")

register = template.Library()
register.filter("page", display.page_of)
register.filter("badge", display.badge)
register.filter("size", charts.size)
register.inclusion_tag("admin/resman/console/overview.html", name="dashboard")(dashboard)


@register.filter
def elapsed(start: datetime | None, end: datetime | None = None) -> str:
    return charts.duration(((end or timezone.now()) - start).total_seconds()) if start else ""


@register.filter
def grouped(number: int) -> str:
    return f"{number:,}"


@register.filter
def main_pages(apps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    pages = {page["object_name"]: page for app in apps or () for page in app["models"]}
    return [pages[name] for name in MAIN_PAGES if name in pages]
