"""The limit on one user's pending jobs. Every new job passes it, however it was submitted."""

from django.conf import settings
from django.contrib.auth.models import User

from jobs.db import sql
from jobs.db.locks import lock_name
from jobs.models import Job, JobStatus
from jobs.util import limits
from jobs.util.errors import ConflictError

# More than one user's open transactions hold at once. Further than this from the limit, no one has to take turns.
UNCOMMITTED = 20 * limits.MAX_BATCH

# As a range, the owner stays part of the order, so no index by id alone can serve it by reading everyone's jobs.
RESERVE = """
    SELECT ARRAY(SELECT nextval('jobs_job_id_seq') FROM generate_series(1, %(count)s::int)), (
        SELECT id FROM jobs_job WHERE owner_id BETWEEN %(owner)s::bigint AND %(owner)s::bigint AND status = 'pending'
        ORDER BY owner_id, id LIMIT 1
    )
"""


def reserve_job_ids(owner: User, count: int) -> tuple[list[int], int]:
    """Also returns how many pending jobs the owner has at most: the ids that were given out since their oldest."""
    ((ids, oldest),) = sql.run(RESERVE, owner=owner.pk, count=count)
    return ids, 0 if oldest is None else ids[0] - oldest


def check_pending_limit(owner: User, count: int) -> None:
    """For a dry run, which has no ids from which to bound the number of pending jobs."""
    check_capacity(owner, count, settings.RESMAN_PENDING_JOBS_PER_USER)


def check_capacity(owner: User, count: int, at_most: int) -> None:
    """Far from the limit, this asks nothing of the database. Near it, the owner's submissions commit in turn."""
    limit = settings.RESMAN_PENDING_JOBS_PER_USER
    far = limit - count - UNCOMMITTED
    if at_most <= far or (far >= 0 and _pending(owner) <= far):
        return
    lock_name("resman.pending", owner.pk)
    if (pending := _pending(owner)) + count > limit:
        raise ConflictError(
            f"{owner} has {pending:,} pending jobs, and {count:,} more would pass the limit of {limit:,} "
            "(RESMAN_PENDING_JOBS_PER_USER). Wait for some to start, cancel some, or submit a sweep as one array."
        )


def _pending(owner: User) -> int:
    return Job.objects.filter(owner=owner, status=JobStatus.PENDING).count()
