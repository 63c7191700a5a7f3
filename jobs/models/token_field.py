"""The column that ties a record to the token with which it was made."""

from typing import Any

from django.conf import settings
from django.db import models


def making_token() -> Any:
    """Null if it was made in the admin or with an OIDC token. `jobs.access.tokens` reads it.

    It has no constraint, so that a submission locks no token. One that is missing counts as revoked.
    """
    return models.ForeignKey(
        settings.RESMAN_TOKEN_MODEL,
        models.DO_NOTHING,
        null=True,
        editable=False,
        related_name="+",
        db_constraint=False,
        db_index=False,
    )
