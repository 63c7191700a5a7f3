"""Which secrets a job gets. The submitter's names reach their own and the shared; administrators' reach the queue's."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from jobs.catalogue.images import Image
from jobs.models import Secret
from jobs.secrets.inheritance import passed_on
from jobs.secrets.references import Reference
from jobs.submission.job_options import JobRequest
from jobs.submission.lookups import Lookups
from jobs.submission.params import names_of
from jobs.submission.sources import Sources
from jobs.util import limits
from jobs.util.errors import InvalidError, Problem
from plugins.values import registry_key


class Origin(Enum):
    QUEUE = auto()
    APPLICATION = auto()  # or its runtime config
    JOB = auto()


@dataclass(frozen=True, slots=True)
class SecretRequest:
    name: str
    origin: Origin


def layered_env(request: JobRequest, sources: Sources) -> dict[str, str | SecretRequest]:
    """A later layer wins, and within a layer the secret. Params win over all, and join as each replica starts."""
    layers = [
        (sources.queue.env, sources.queue.secret_env, Origin.QUEUE),
        *((each.env, each.secret_env, Origin.APPLICATION) for each in sources.lineage),
        (sources.config.env, sources.config.secret_env, Origin.APPLICATION),
        (request.env, request.secret_env, Origin.JOB),
    ]
    env: dict[str, str | SecretRequest] = {}
    for plain, secret, origin in layers:
        env |= plain
        env |= {variable: SecretRequest(name, origin) for variable, name in secret.items()}
    for name in names_of(request.params):
        env.pop(name, None)
    return env


def resolve_secrets(
    lookups: Lookups, request: JobRequest, sources: Sources, image: str | None, *, any_registry: bool = False
) -> list[Reference]:
    """With `any_registry`, as for a flow's many images, the job's own login need not be for that of `image`."""
    references, problems = [], []
    for variable, wish in _wishes(request, sources, image):
        try:
            if reference := _refer(variable, wish, lookups, request, sources, None if any_registry else image):
                references.append(reference)
        except _UnusableError as error:
            own_path = ("secret_env", variable) if variable else ("attributes", "registry_secret")
            configured_path = ("queue_id",) if wish.origin == Origin.QUEUE else ("application_id",)
            problems.append(Problem(own_path if wish.origin == Origin.JOB else configured_path, str(error)))
    if problems:
        raise InvalidError(problems[: limits.MAX_PROBLEMS])
    return references


class _UnusableError(Exception):
    pass


def _wishes(request: JobRequest, sources: Sources, image: str | None) -> Iterator[tuple[str | None, SecretRequest]]:
    yield from ((name, each) for name, each in layered_env(request, sources).items() if isinstance(each, SecretRequest))
    layers = {
        Origin.JOB: request.attributes,
        Origin.APPLICATION: sources.config.attributes or {},
        Origin.QUEUE: sources.queue.attributes,
    }
    for origin, attributes in layers.items():
        if image and (name := attributes.get("registry_secret")):
            yield None, SecretRequest(name, origin)
            return


def _refer(
    variable: str | None,
    wish: SecretRequest,
    lookups: Lookups,
    request: JobRequest,
    sources: Sources,
    image: str | None,
) -> Reference | None:
    """None for a configured login that a controller cannot pass on and the image has no use for."""
    given = lookups.controllers_secrets
    if given is not None and wish.origin == Origin.JOB and all(each.name != wish.name for each in given):
        raise _not_given(wish, sources)  # first, or it would learn the names of its owner's secrets
    secret = _find(wish, lookups, sources)
    # What was configured for an application is not for whatever a submitter runs in its place.
    replaces_program = variable and wish.origin == Origin.APPLICATION and request.own_program
    if replaces_program and not secret.shared:
        raise _UnusableError(
            f"Application {sources.application} gets the secret {wish.name}, which is not shared, "
            "so its jobs may not name their own image, command or workdir"
        )
    reference = Reference(
        name=wish.name,
        variable=variable,
        owner_id=secret.owner_id,
        queue_id=secret.queue_id,
        must_be_shared=bool(replaces_program) or (wish.origin == Origin.JOB and secret.queue_id is not None),
    )
    if fault := reference.fault(secret):
        raise _UnusableError(f"The secret {wish.name} {fault}")
    is_unused = secret.server and image and registry_key(Image.parse(image).registry) != registry_key(secret.server)
    if is_unused and wish.origin == Origin.JOB:
        raise _UnusableError(f"The secret {wish.name} is a login to {secret.server}, and {image} is not from there")
    if given is None:
        return reference
    if (tied := passed_on(reference, given)) or is_unused:
        return tied
    raise _not_given(wish, sources)


def _not_given(wish: SecretRequest, sources: Sources) -> _UnusableError:
    rule = "A controller's children get only the secrets that it was given"
    if wish.origin == Origin.JOB:
        return _UnusableError(f"{rule}, and {wish.name} is not one of them")
    source = f"queue {sources.queue}" if wish.origin == Origin.QUEUE else f"application {sources.application}"
    return _UnusableError(
        f"{rule}, and {source} gives its jobs {wish.name}. Give the controller a secret of that name and value"
    )


def _find(wish: SecretRequest, lookups: Lookups, sources: Sources) -> Secret:
    queue = sources.queue
    own, of_queue = lookups.secrets(queue, wish.name)
    if wish.origin != Origin.JOB:
        if of_queue is None:
            raise _UnusableError(f"Queue {queue} has no secret named {wish.name}, which its configuration needs")
        return of_queue
    if secret := own or (of_queue if of_queue and of_queue.shared else None):
        return secret
    raise _UnusableError(f"You have no secret named {wish.name}, and queue {queue} shares none of that name")
