"""Lists that grow with the history. They count only a few pages beyond the one that is shown."""

from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import PAGE_VAR
from django.core.paginator import Paginator
from django.http import HttpRequest

from resman.admin.base import ReadOnlyAdmin

PAGES_AHEAD = 9
MAX_PAGE_DIGITS = 9


class MoreThan(int):
    """A count that was cut short. It says so wherever the admin prints it, as in "Select all 1000+ jobs"."""

    def __str__(self) -> str:
        return f"{int(self)}+"


class ShortSightedPaginator(Paginator):
    def __init__(self, rows: Any, per_page: int, page: int) -> None:
        super().__init__(rows, per_page)
        self._rows, self._most = rows, (page + PAGES_AHEAD) * per_page

    @cached_property
    def count(self) -> int:
        found = self._rows.values("pk")[: self._most + 1].count()
        return MoreThan(self._most) if found > self._most else found


class LongListAdmin(ReadOnlyAdmin):
    show_full_result_count = False

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Paginator:
        page = request.GET.get(PAGE_VAR, "")
        is_number = page.isdecimal() and len(page) <= MAX_PAGE_DIGITS
        return ShortSightedPaginator(queryset, per_page, int(page) if is_number else 1)
