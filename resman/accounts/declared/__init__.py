"""Adds `users` and `groups` to the document of `jobs.apply`, which knows nothing of tokens or OIDC."""

from collections.abc import Mapping
from typing import Any

import jobs.apply
from resman.accounts.declared.groups import apply_groups, export_groups
from resman.accounts.declared.users import apply_users, export_users


def apply(document: Mapping[str, Any], *, dry_run: bool = False) -> list[jobs.apply.Outcome]:
    return jobs.apply.apply(document, dry_run=dry_run, grantees={"users": apply_users, "groups": apply_groups})


def export() -> dict[str, list[dict[str, Any]]]:
    return jobs.apply.export() | {"users": export_users(), "groups": export_groups()}
