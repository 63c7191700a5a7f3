"""Tells whether a refused Pod or Service may be let in later."""

import re
from decimal import Decimal
from http import HTTPStatus

from kubernetes.utils import parse_quantity

from plugins.errors import CannotRunError, MustWaitError, PluginError
from plugins.kubernetes.client import ApiError

PASSING_REFUSALS = ("exceeded quota", "status unknown for quota", 'serviceaccount "default" not found')
NO_POLICY_RIGHT = re.compile(r'cannot \w+ resource "networkpolicies"')
EXCEEDED_QUOTA = re.compile(r"exceeded quota: \S+ requested: (\S+), used: \S+ limited: (\S+)")


def lacks_policy_rights(error: ApiError) -> bool:
    return error.code == HTTPStatus.FORBIDDEN and bool(NO_POLICY_RIGHT.search(str(error)))


def create_error(error: ApiError) -> PluginError:
    words = str(error)
    if lacks_policy_rights(error):  # no job could start, and failing all of them would empty the queues
        return MustWaitError(
            "it needs a NetworkPolicy to keep other owners' jobs out, so an administrator must let resman create and "
            f"get networkpolicies in its namespace ({words})"
        )
    # A conflict that is not over the name is two writers meeting at the namespace's quota.
    is_race = error.code == HTTPStatus.CONFLICT and error.reason != "AlreadyExists"
    is_passing = error.code == HTTPStatus.FORBIDDEN and any(part in words for part in PASSING_REFUSALS)
    if not is_race and not is_passing:
        return CannotRunError(words)
    requested, limited = _read_quota(words)
    # A limit of 0 is how an operator pauses a namespace.
    if too_large := [name for name, limit in limited.items() if 0 < limit < requested.get(name, 0)]:
        return CannotRunError(f"it needs more {' and '.join(too_large)} than the whole quota allows: {words}")
    if limited.get("count/pods"):
        return MustWaitError(f"{words} (count/pods includes the Pods of ended jobs: clean them, or set auto_clean)")
    return MustWaitError(words)


def _read_quota(words: str) -> tuple[dict[str, Decimal], dict[str, Decimal]]:
    """What was requested, and the limits that it broke. Both are empty if the words have another form."""
    match = EXCEEDED_QUOTA.search(words)
    try:
        return (_amounts(match[1]), _amounts(match[2])) if match else ({}, {})
    except ValueError:
        return {}, {}


def _amounts(text: str) -> dict[str, Decimal]:
    return {name: parse_quantity(amount) for name, amount in (pair.split("=") for pair in text.split(","))}
