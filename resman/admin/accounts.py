"""Users, whom administrators manage, and tokens, which each user may manage too."""

from copy import deepcopy
from datetime import datetime
from typing import Any, cast

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import display_for_value
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import pluralize
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from jobs import access
from jobs.models import Queue
from jobs.util.errors import DomainError
from resman.accounts import deactivation, directory, tokens
from resman.accounts.models import Token
from resman.admin.base import AdministratorsAdmin, ReadOnlyAdmin

admin.site.unregister(User)  # Django's permissions grant nothing here


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin, AdministratorsAdmin):
    list_display = ("username", "email", "is_active", "is_staff", "is_superuser", "last_login")
    actions = ("deactivate",)
    list_filter = ("is_active", "is_staff", "is_superuser")
    readonly_fields = ("last_login", "date_joined")
    fieldsets = (
        (None, {"fields": ("username", "password", "first_name", "last_name", "email")}),
        ("Rights", {"fields": ("is_active", "is_staff", "is_superuser", "groups")}),
        ("Times", {"fields": readonly_fields}),
    )

    def has_add_permission(self, request: HttpRequest) -> bool:
        return access.is_administrator(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_administrator(request.user)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Jobs keep their owners for ever. Making a user inactive ends their access."""
        return False

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if (user := kwargs.get("obj")) and (field := context["adminform"].form.fields.get("is_active")):
            lines = deactivation.preview(user).lines() or ["Nothing but their login."]
            field.help_text = _with_lines("Making the user inactive ends, for good:", lines)
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        ended = directory.prepare_change(obj)
        super().save_model(request, obj, form, change)
        self._tell(request, obj, ended)

    @admin.action(description="Deactivate selected users", permissions=["change"])
    def deactivate(self, request: HttpRequest, chosen: QuerySet[User]) -> HttpResponse | None:
        if not (users := list(chosen.filter(is_active=True))):
            self.message_user(request, "They are inactive already.", messages.WARNING)
        elif "confirmed" not in request.POST:
            context = {
                **self.admin_site.each_context(request),
                "opts": self.opts,
                "title": f"Deactivate {len(users)} user{pluralize(len(users))}?",
                "leavers": [(user, deactivation.preview(user).lines()) for user in users],
            }
            return TemplateResponse(request, "admin/resman/confirm_deactivation.html", context)
        for user in users:
            try:
                self._tell(request, user, directory.deactivate(user))
            except DomainError as error:
                self.message_user(request, str(error), messages.ERROR)
            else:
                self.log_change(request, user, "Deactivated.")
        return None

    def _tell(self, request: HttpRequest, user: User, ended: deactivation.Ended | None) -> None:
        if ended:
            words = f"The user {user} is inactive." + (" This ended:" if ended.lines() else "")
            self.message_user(request, _with_lines(words, ended.lines()), messages.SUCCESS)


def _with_lines(words: str, lines: list[str]) -> str:
    return format_html("{}{}", words, format_html_join("", "<br>{}", ([line] for line in lines)))


def _newest_token_id() -> int:
    return Token.objects.order_by("pk").values_list("pk", flat=True).last() or 0


class TokenForm(forms.ModelForm):
    queues = forms.ModelMultipleChoiceField(
        Queue.objects.none(), required=False, widget=forms.CheckboxSelectMultiple, help_text="Tick none for all."
    )
    # The newest token's id when the page was opened, by which a form that is sent twice is known.
    opened_after = forms.IntegerField(required=False, widget=forms.HiddenInput, initial=_newest_token_id)

    def clean_opened_after(self) -> int | None:
        user, newest = self.cleaned_data.get("user"), self.cleaned_data["opened_after"]
        if user and newest is not None:
            User.objects.select_for_update(no_key=True).get(pk=user.pk)  # a double click's requests take turns
            if Token.objects.filter(user=user, name=self.cleaned_data.get("name"), pk__gt=newest).exists():
                self.add_error("name", "This form has issued that token already, and its secret is shown only once.")
        return newest

    def clean_expires_at(self) -> datetime | None:
        expires_at = self.cleaned_data["expires_at"]
        if expires_at and expires_at <= timezone.now():
            raise forms.ValidationError("This time has passed, so the token would never work.")
        return expires_at


@admin.register(Token)
class TokenAdmin(ReadOnlyAdmin):
    form = TokenForm
    actions = ("revoke", "rotate")
    list_display = ("name", "user", "prefix", "works", "created_at", "expires_at", "revoked_at", "last_used_at")
    list_select_related = ("user",)
    search_fields = ("name", "prefix", "user__username")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.is_active

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        works = Exists(Token.objects.usable().filter(pk=OuterRef("pk")))
        return Token.objects.with_lapse().filter(user__in=_managed_users(request)).annotate(works=works).order_by("-pk")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (
            (*self.list_display, "queue_ids", "read_only", "issued_by", "lapses_at")
            if obj
            else ("user", "name", "queues", "read_only", "expires_at", "opened_after")
        )

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)
        offered = form.base_fields["queues"] = deepcopy(form.base_fields["queues"])  # or requests would share it
        offered.queryset = access.visible_queues(request.user).order_by("name")
        return form

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        users = _managed_users(request).filter(is_active=True).order_by("username")
        return super().formfield_for_foreignkey(db_field, request, queryset=users, initial=request.user.pk, **kwargs)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        context |= {"show_save_and_continue": False, "show_save_and_add_another": False}
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        queue_ids = [queue.pk for queue in form.cleaned_data["queues"]] or None
        scope = access.Scope.of(queue_ids, read_only=obj.read_only)
        issued, obj.secret = tokens.issue(obj.user, obj.name, obj.expires_at, scope, by=cast(User, request.user))
        obj.pk, obj.prefix = issued.pk, issued.prefix

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: str | None = None) -> HttpResponse:
        """The secret is in this reply alone. A message would carry it through a cookie or the session table."""
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": "New token", "token": obj}
        return TemplateResponse(request, "admin/resman/new_token.html", context)

    @admin.action(description="Revoke selected tokens, and all that they made")
    def revoke(self, request: HttpRequest, chosen: QuerySet[Token]) -> HttpResponse | None:
        chosen_ids = list(chosen.values_list("pk", flat=True))
        others = [each for each in tokens.with_descendants(chosen_ids) if each.pk not in chosen_ids]
        if others and "confirmed" not in request.POST:
            context = {
                **self.admin_site.each_context(request),
                "opts": self.opts,
                "title": f"Also revoke {len(others)} other token{pluralize(len(others))}?",
                "chosen_ids": chosen_ids,
                "others": others,
            }
            return TemplateResponse(request, "admin/resman/confirm_revocation.html", context)
        for token in chosen.filter(revoked_at=None):
            self.log_change(request, token, "Revoked.")
        for warning in tokens.revocation_warnings(chosen_ids):
            self.message_user(request, warning, messages.WARNING)
        count = tokens.revoke(chosen)
        self.message_user(request, f"Revoked {count} token{pluralize(count)}.", messages.SUCCESS)
        return None

    @admin.action(description="Give the selected token a new secret")
    def rotate(self, request: HttpRequest, chosen: QuerySet[Token]) -> HttpResponse | None:
        if chosen.count() != 1:
            self.message_user(request, "Select one token, since its new secret is shown only once.", messages.ERROR)
            return None
        token: Any = chosen.get()
        try:
            token.secret = tokens.rotate(token)
        except DomainError as error:
            return self.refuse(request, error)
        self.log_change(request, token, "Rotated.")
        return self.response_add(request, token)

    def issued_by(self, token: Token) -> str:
        return f"token {token.parent_id}" if token.parent_id else self.get_empty_value_display()

    @admin.display(description="Lapses without OIDC at")
    def lapses_at(self, token: Any) -> str:
        return display_for_value(token.lapses_at, self.get_empty_value_display())

    @admin.display(boolean=True)
    def works(self, token: Any) -> bool:
        return token.works


def _managed_users(request: HttpRequest) -> QuerySet[User]:
    users = User.objects.all()
    return users if access.is_administrator(request.user) else users.filter(username=request.user.get_username())
