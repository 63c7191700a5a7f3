"""What a pool's jobs ask for."""

from django.contrib.auth.models import User

from jobs import access, state
from jobs.models import Job, Runner, RunnerPool, Step
from jobs.rollouts.runner_tokens import URL_VARIABLE
from jobs.submission.controllers import api_url, certificate_env
from jobs.submission.job_options import parse_request
from jobs.submission.lookups import Lookups
from jobs.submission.submitting import resolve

LABEL = "resman.store"  # of each of its jobs, with the store's name


def resolve_runner(owner: User, pool: RunnerPool, lookups: Lookups) -> tuple[Job, list[Step]]:
    """Unsaved. Raises `InvalidError`, `ForbiddenError` or `ConflictError`."""
    asked = {
        "name": f"{pool.store.name}-runner",
        "queue_id": pool.queue_id,
        "application_id": pool.application_id,
        "arguments": pool.arguments,
        "labels": {LABEL: pool.store.name},
        "auto_clean": True,
    }
    sources = lookups.sources(parse_request(asked))
    # Agent Lightning's client knows nothing of RESMAN_CA_CERTIFICATE.
    base = api_url(sources, "queue_id", "Runners must reach their store", takes_self_signed=False)
    env = pool.env | {URL_VARIABLE: base + pool.store.path} | certificate_env(base)
    return resolve(owner, parse_request(asked | {"env": env}), lookups)


def submit_runners(pool: RunnerPool, count: int) -> None:
    """The caller holds the transaction, so no job is seen without the row that earns it a token."""
    owner = access.limit_to(pool.owner, access.Scope(token_id=pool.token_id))
    lookups = Lookups(owner)
    submissions = [resolve_runner(owner, pool, lookups) for _ in range(count)]
    state.open_jobs(submissions)
    Runner.objects.bulk_create(Runner(job=job, store=pool.store) for job, _ in submissions)
