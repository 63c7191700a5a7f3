"""Says whether OIDC has a rule for who gets in."""

from django.conf import settings

from resman.accounts.models import Identity
from resman.diagnosis import Check
from resman.oidc import rule


def oidc_checks() -> list[Check]:
    if not settings.RESMAN_OIDC_ISSUER:
        return []
    if rule.is_given():
        return [Check("oidc", True, "Each OIDC token must meet the rule.")]
    known = Identity.objects.filter(issuer=settings.RESMAN_OIDC_ISSUER, user__is_active=True).count()
    detail = f"No rule says who gets in. New users are refused, and those enrolled before ({known}) are held to none."
    return [Check("oidc", False, detail, "Set RESMAN_OIDC_ALLOWED_GROUPS or RESMAN_OIDC_REQUIRED_CLAIMS.")]
