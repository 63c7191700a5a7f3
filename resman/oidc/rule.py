"""Whom the administrator lets in. An issuer may be shared, so a good signature and our audience prove little."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from django.conf import settings

from resman.oidc.claims import Claims


def is_given() -> bool:
    return bool(settings.RESMAN_OIDC_ALLOWED_GROUPS or settings.RESMAN_OIDC_REQUIRED_CLAIMS)


def fault(claims: Claims, groups: Collection[str]) -> str | None:
    """Why they do not meet the rule. It names no value that would."""
    if not is_given() and settings.RESMAN_OIDC_ADMIN_GROUP not in groups:
        return "an administrator must first set RESMAN_OIDC_ALLOWED_GROUPS or RESMAN_OIDC_REQUIRED_CLAIMS"
    for name, patterns in settings.RESMAN_OIDC_REQUIRED_CLAIMS.items():
        is_left_out = claims.groups is None and name == settings.RESMAN_OIDC_GROUPS_CLAIM
        values = groups if is_left_out else claims.values_of(name)
        if not any(_matches(value, pattern) for value in values for pattern in patterns):
            return f"its claim {name} does not match RESMAN_OIDC_REQUIRED_CLAIMS"
    allowed = settings.RESMAN_OIDC_ALLOWED_GROUPS
    if allowed and {*allowed, settings.RESMAN_OIDC_ADMIN_GROUP}.isdisjoint(groups):
        if claims.groups is None:
            return "the issuer left its groups out, and no earlier token named one of RESMAN_OIDC_ALLOWED_GROUPS"
        return "it names none of RESMAN_OIDC_ALLOWED_GROUPS"
    return None


def _matches(value: str, pattern: str) -> bool:
    """Only `*` is special: GitHub's bots have names such as `dependabot[bot]`."""
    return fnmatchcase(value, re.sub(r"[?[]", r"[\g<0>]", pattern))
