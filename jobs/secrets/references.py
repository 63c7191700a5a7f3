"""What a job stores in place of a secret, and how that is opened when a container is made."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.db.models import Q

from jobs import crypto
from jobs.models import Secret
from plugins.errors import CannotRunError
from plugins.values import RegistryLogin, Workload


@dataclass(frozen=True, slots=True, kw_only=True)
class Reference:
    """By scope and name, so that a waiting job gets a secret that was replaced, or deleted and made again."""

    name: str
    variable: str | None  # None is the registry login
    owner_id: int | None = None
    queue_id: int | None = None
    must_be_shared: bool = False

    def fault(self, secret: Secret) -> str | None:
        """Why the secret cannot serve, as the end of a sentence about it."""
        if self.must_be_shared and not secret.shared:
            return "is not shared with the queue's submitters"
        if self.variable and secret.server:
            return "is a registry login, not a value"
        if not self.variable and not secret.server:
            return "is a value, not a registry login"
        return None


def reveal(workload: Workload, references: Sequence[Reference]) -> Workload:
    """The workload with its secrets in it, never to be stored. Raises `CannotRunError`."""
    owners, queues = {each.owner_id for each in references}, {each.queue_id for each in references}
    rows = Secret.objects.filter(Q(owner__in=owners) | Q(queue__in=queues), name__in={each.name for each in references})
    secrets = {(row.owner_id, row.queue_id, row.name): row for row in rows}
    env, login = {}, None
    for reference in references:
        subject = f"the secret {reference.name} (for {reference.variable or 'the registry'})"
        if (secret := secrets.get((reference.owner_id, reference.queue_id, reference.name))) is None:
            raise CannotRunError(f"{subject} has been deleted")
        if fault := reference.fault(secret):
            raise CannotRunError(f"{subject} {fault}")
        try:
            value = crypto.decrypt(secret.encrypted_value)
        except crypto.UndecryptableError as error:
            raise CannotRunError(f"{subject} cannot be decrypted: {error}") from None
        if reference.variable:
            env[reference.variable] = value
        else:
            username, password = json.loads(value)
            login = RegistryLogin(server=secret.server, username=username, password=password)
    return replace(workload, env={**env, **workload.env}, registry_login=workload.registry_login or login)
