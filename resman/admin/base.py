"""What all pages share. Rights come from `jobs.access`, as in the API; Django's own permissions play no part."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponseRedirect

from jobs.errors import DomainError

SECRET_COLUMNS = ("encrypted_credentials", "digest")


class ReadOnlyAdmin(admin.ModelAdmin):
    """Whoever may log in may look. Subclasses grant more."""

    ordering: Any = ("-pk",)
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_active

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Django lets a list's URL filter by any column, which would spell out a hidden one letter by letter."""
        return not lookup.startswith(SECRET_COLUMNS) and super().lookup_allowed(lookup, value, request)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except DomainError as error:
            return self.refuse(request, error)

    def refuse(self, request: HttpRequest, error: DomainError) -> HttpResponseRedirect:
        """For a write that passed its checks, and was then overtaken by someone else's."""
        self.message_user(request, f"Nothing was changed. {error}", messages.ERROR)
        return HttpResponseRedirect(request.get_full_path())


class CurrentOnlyFilter(admin.RelatedFieldListFilter):
    """Offers the catalogue's records that are not deleted."""

    def field_choices(self, field: Any, request: HttpRequest, model_admin: admin.ModelAdmin) -> list[tuple[Any, str]]:
        return field.get_choices(include_blank=False, ordering=("name",), limit_choices_to={"deleted_at": None})
