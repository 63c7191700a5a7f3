"""The token check of every API route."""

from typing import Any

from django.http import HttpRequest
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, NotAuthenticated
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request

from jobs import access, controller_tokens
from resman.accounts import tokens


def require_caller(request: HttpRequest, ability: access.Ability | None = None) -> access.Submitter:
    """A job's token passes only where an ability is named."""
    caller = _identify(request)
    access.check_ability(caller, ability)
    if request.method not in SAFE_METHODS:
        access.check_writing(caller)
    return caller


def _identify(request: HttpRequest) -> access.Submitter:
    scheme, _, rest = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise NotAuthenticated("Send a token in the header `Authorization: Bearer TOKEN`.")
    if (secret := rest.strip()).startswith(controller_tokens.PREFIX):
        if (controller := controller_tokens.authenticate(secret)) is None:
            raise AuthenticationFailed("The token is unknown, its job has ended, or the job's owner is not active.")
        return controller
    if (token := tokens.authenticate(secret)) is None:
        raise AuthenticationFailed("The token is unknown, expired or revoked, or its user is not active.")
    return token.user


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[access.Submitter, None]:
        view = (request.parser_context or {}).get("view")
        ability = getattr(view, "abilities", {}).get(getattr(view, "action", None))
        return require_caller(request, ability), None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "HTTPBearer"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
