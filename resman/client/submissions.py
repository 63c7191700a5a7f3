"""Builds the body of a submission, so that nothing which the caller gave is dropped."""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any, TypedDict

from resman.client.inputs import InputLike
from resman.client.params import ParamsLike
from resman.client.paths import LocalPath
from resman.client.records import Record
from resman.client.spelling import nearest
from resman.client.workdir import StoredWorkdir

NAME_LENGTH = 63


class _CommonFields(TypedDict, total=False):
    attributes: Mapping[str, Any]
    auto_clean: bool
    depends_on: Sequence[Mapping[str, Any]]
    env: Mapping[str, str]
    hold: bool
    labels: Mapping[str, str]
    notify: Sequence[str]
    parent_job_id: int | None
    priority: int
    requirements: Mapping[str, bool | int | float | str]
    reservation_id: int | None
    resources_requested: Mapping[str, float | None] | None
    secret_env: Mapping[str, str]
    stop_grace_seconds: int | None
    timeout_seconds: int | None
    workspace: bool | None


class JobFields(_CommonFields, total=False):
    """The fields of `POST /jobs` for which `Client.job_body` has no parameter of its own."""

    after: Sequence[Record | int | str]  # jobs or pipelines
    application_id: int
    git_clean: bool | None
    git_commit: str | None
    inputs: Sequence[InputLike]
    interactive: str | None
    on_failure: str
    outputs: Sequence[str]
    parallelism: int | None
    params: ParamsLike | None
    placeholders: bool
    preemptible: bool
    private_workspace: bool
    replica_count: int
    retry: Mapping[str, Any] | None
    spare: bool
    workdir: LocalPath | StoredWorkdir | bool | None


class JobKeywords(JobFields, total=False):
    """All that `Client.submit` hands to `Client.job_body`."""

    application: int | str | None
    arguments: Sequence[str]
    command: Sequence[str] | None
    cpu: float | None
    gpus: int | None
    image: str | None
    memory_gb: float | None
    queue: int | str | None


class FlowFields(_CommonFields, total=False):
    """The fields of `POST /flows` for which `Client.submit_flow` has no parameter of its own."""

    op_resources: Mapping[str, Mapping[str, float | None]]


def check_keywords(method: Callable[..., object], shape: type, fields: Mapping[str, object]) -> None:
    """Checked here too, because a server of an earlier release would run the job without them."""
    if fields.keys() <= shape.__annotations__.keys():
        return
    own = [name for name, each in signature(method).parameters.items() if each.kind != Parameter.VAR_KEYWORD]
    known = [*own, *shape.__annotations__]
    name = next(each for each in fields if each not in known)
    meant = nearest(name, known)
    advice = f"Did you mean {meant}?" if meant else f"The arguments here are {', '.join(known)}"
    raise TypeError(f"{method.__name__}() cannot take {name}: Unknown argument. {advice}")


def default_name(image: str) -> str:
    """The image's name, without its registry, folders, tag or digest."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0][:NAME_LENGTH] or "job"


def as_list(name: str, words: Sequence[str]) -> list[str]:
    if isinstance(words, str):
        raise TypeError(f"{name} is a list of strings, not one string.")
    return list(words)


def fill(holder: Mapping[str, Any] | None, **values: object) -> dict[str, Any]:
    """A copy with those of the values that are not None."""
    filled = dict(holder or {})
    for key, value in values.items():
        if value is None:
            continue
        if filled.get(key) not in (None, value):
            raise TypeError(f"{key} is given twice, as {value!r} and as {filled[key]!r}.")
        filled[key] = value
    return filled


def fill_field(body: dict[str, Any], field: str, **values: object) -> None:
    if any(value is not None for value in values.values()):
        body[field] = fill(body.get(field), **values)
