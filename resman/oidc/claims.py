"""Checks a token, and reads who it speaks of."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jwt
from django.conf import settings

from resman.oidc.keys import KeySet

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
LEEWAY_SECONDS = 30
MAX_TOKEN_LENGTH = 32 * 1024
MAX_SUBJECT_LENGTH = 255
MAX_GROUP_LENGTH = 150
SHAPE = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)


class RefusedError(Exception):
    """Its text says why, and quotes nothing of the token."""


@dataclass(frozen=True, slots=True)
class Claims:
    issuer: str
    subject: str
    username: str
    groups: list[str] | None  # sorted; None if the issuer left them out
    issued_at: int
    payload: dict[str, Any] = field(repr=False)

    def values_of(self, path: str) -> list[str]:
        """A claim's value, or each of a list. Numbers and booleans are spelt as in JSON."""
        listed = found if isinstance(found := _at(self.payload, path), list) else [found]
        return [each if isinstance(each, str) else json.dumps(each) for each in listed if isinstance(each, str | int)]


def is_meant(token: str) -> bool:
    return bool(settings.RESMAN_OIDC_ISSUER and SHAPE.fullmatch(token))


def verify(token: str) -> Claims:
    if len(token) > MAX_TOKEN_LENGTH:
        raise RefusedError(f"it is longer than {MAX_TOKEN_LENGTH} characters")
    try:
        payload = _decode(token)
    except jwt.ExpiredSignatureError:
        raise RefusedError("it has expired") from None
    except jwt.ImmatureSignatureError:
        raise RefusedError("it is not valid yet") from None
    except jwt.InvalidAudienceError:
        raise RefusedError(f"its audience is not {settings.RESMAN_OIDC_AUDIENCE}") from None
    except jwt.MissingRequiredClaimError as error:
        raise RefusedError(f"it lacks the claim {error.claim}") from None
    except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError):
        raise RefusedError("it is malformed, or its signature is wrong") from None
    if not _is_name(subject := payload["sub"], MAX_SUBJECT_LENGTH):
        raise RefusedError(f"its sub is not printable text of at most {MAX_SUBJECT_LENGTH} characters")
    username = _at(payload, settings.RESMAN_OIDC_USERNAME_CLAIM)
    return Claims(
        issuer=payload["iss"],
        subject=subject,
        username=username if username and isinstance(username, str) else subject,
        groups=_groups(payload),
        issued_at=int(payload.get("iat", 0)),
        payload=payload,
    )


@cache
def key_set(issuer: str, url: str) -> KeySet:
    return KeySet(issuer, url)


def _decode(token: str) -> dict[str, Any]:
    issuer = settings.RESMAN_OIDC_ISSUER
    unverified = jwt.decode_complete(token, options={"verify_signature": False})
    if unverified["header"].get("alg") not in ALGORITHMS:
        raise RefusedError(f"it is not signed with one of {', '.join(ALGORITHMS)}")
    if unverified["payload"].get("iss") != issuer:
        raise RefusedError(f"its issuer is not {issuer}")
    if (key := key_set(issuer, settings.RESMAN_OIDC_JWKS_URL).find(unverified["header"].get("kid"))) is None:
        raise RefusedError("the issuer does not list its key")
    return jwt.decode(
        token,
        key.key,
        ALGORITHMS,
        issuer=issuer,
        audience=settings.RESMAN_OIDC_AUDIENCE,
        leeway=LEEWAY_SECONDS,
        options={"require": ["exp", "sub"]},
    )


def _groups(payload: dict[str, Any]) -> list[str] | None:
    """Entra sends no list of over 200, but a pointer in `_claim_names`. Its implicit flow sends `hasgroups`."""
    path = settings.RESMAN_OIDC_GROUPS_CLAIM
    groups = _at(payload, path)
    is_elsewhere = _at(payload.get("_claim_names"), path) or (path == "groups" and payload.get("hasgroups") is True)
    if is_elsewhere and not isinstance(groups, list):
        return None
    listed = groups if isinstance(groups, list) else [groups]
    return sorted({name for name in listed if _is_name(name, MAX_GROUP_LENGTH)})


def _at(value: Any, path: str) -> Any:
    """Dots lead into objects, unless a key has them itself, as `https://example.com/groups` does."""
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    return next((_at(inner, path[len(key) + 1 :]) for key, inner in value.items() if path.startswith(f"{key}.")), None)


def _is_name(value: object, longest: int) -> bool:
    return isinstance(value, str) and 0 < len(value) <= longest and value.isprintable()
