from jobs.errors import DomainError


class UnknownError(DomainError):
    """There is no such store, rollout or attempt."""
