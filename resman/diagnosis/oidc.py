"""Says whether OIDC has a rule for who gets in."""

from django.conf import settings

from resman.diagnosis import Check
from resman.oidc import rule


def oidc_checks() -> list[Check]:
    if not settings.RESMAN_OIDC_ISSUER:
        return []
    if rule.is_given():
        return [Check("oidc", True, "Each OIDC token must meet the rule.")]
    detail = "No rule says who gets in, so every OIDC token is refused, except those of the admin group."
    return [Check("oidc", False, detail, "Set RESMAN_OIDC_ALLOWED_GROUPS or RESMAN_OIDC_REQUIRED_CLAIMS.")]
