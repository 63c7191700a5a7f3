"""Single jobs that are chained with `after` go on after a failure, as a pipeline's steps do."""

from collections.abc import Mapping

from jobs import access, reruns
from jobs.models import Job, JobStatus, Reason
from jobs.util import limits
from jobs.util.errors import ConflictError, DomainError


def rerun_stopped_jobs(caller: access.Submitter, new_ids: Mapping[int, int]) -> None:
    """Rerun the caller's jobs that were stopped by those that now have `new_ids`. The caller holds the transaction."""
    new_ids = dict(new_ids)
    for original in Job.objects.filter(pk__in=_stopped_by(caller, set(new_ids))).order_by("pk"):
        try:
            reruns.check_may_rerun(caller, original, None)
            fields = {"hold": original.held, **reruns.prerequisites_again(caller, original, new_ids)}
            again = reruns.submit_again(caller, original, fields)
        except DomainError as error:
            raise ConflictError(
                f"Job {original} was to run later, and cannot be submitted again: {str(error).rstrip('.')}. "
                "Clean it to go on without it."
            ) from None
        new_ids[original.pk] = again.pk
        if again.is_controller:  # the caller did not name it, and a narrower token may have chosen what it runs
            access.keep_rights_of(original, again)


def _stopped_by(caller: access.Submitter, failed: set[int]) -> list[int]:
    """Directly or in turn. Left out are those that were cleaned, have been rerun, or would need a client."""
    later = access.controllable_jobs(caller).filter(owner=access.user_behind(caller), pk__gt=min(failed))
    stopped = later.filter(status=JobStatus.FAILED, reason_code=Reason.DEPENDENCY, clean_requested=False)
    stopped = stopped.filter(pipeline=None, interactive=None)
    if not (candidates := dict(stopped.exclude(after=[]).order_by("pk").values_list("pk", "after"))):
        return []
    have_reruns = set(later.filter(rerun_of__in=candidates).values_list("rerun_of", flat=True))
    found = []
    for pk, after in candidates.items():
        if pk not in have_reruns and not failed.isdisjoint(after):
            failed.add(pk)
            found.append(pk)
    if len(found) > limits.MAX_STEPS:
        raise ConflictError(
            f"{len(found):,} jobs were to run later, and at most {limits.MAX_STEPS:,} go on at once. "
            "Rerun the whole job, and then each of those."
        )
    return found
