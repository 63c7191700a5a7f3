"""The job list's OData filter."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from resman.api.odata import FilterError, apply_filter
from resman.api.odata.resources import JOBS


class ODataFilter(admin.SimpleListFilter):
    """Its box stands above the list, so it offers no choices. A wrong filter selects nothing, for actions too."""

    title = "OData"
    parameter_name = "filter_exp"
    template = "admin/resman/console/no_choices.html"
    error = ""

    def lookups(self, request: HttpRequest, model_admin: admin.ModelAdmin) -> Any:
        return ()

    def has_output(self) -> bool:
        return True

    def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
        try:
            return apply_filter(queryset, self.value(), JOBS)
        except FilterError as error:
            self.error = str(error)
            return queryset.none()
