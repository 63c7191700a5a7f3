"""Turns an op into a container, at the moment that it starts."""

from dataclasses import dataclass

from jobs.models import Attempt
from plugins.values import Link, Workload


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    workload: Workload | None  # None for an op that only makes a volume
    volume_names: tuple[str, ...] = ()  # `Workspace` rows of the job's own, whose folders must exist first
    link: Link | None = None
    secret_variables: frozenset[str] = frozenset()


def resolve_launch(attempt: Attempt) -> Launch:
    """Resolve the literals, check the outcome against the flow's policy, and store its volumes and exposures.

    Repeatable. Raises `OperationError`.
    """
    raise NotImplementedError


def extract_results(attempt: Attempt) -> dict[str, list[str] | str] | None:
    """From the stored log. It borrows a connection only while it reads, and never fails on account of a pattern."""
    raise NotImplementedError
