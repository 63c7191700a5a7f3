"""What a job's containers run."""

from collections.abc import Mapping
from dataclasses import replace
from posixpath import normpath
from typing import Any

from jobs.catalogue import images, schemas
from jobs.models import Queue
from jobs.scheduling.defaults import usual_shm_bytes
from jobs.submission.controllers import controller_env
from jobs.submission.job_options import JobRequest
from jobs.submission.params import filled_sizes, longest
from jobs.submission.secrets import layered_env
from jobs.submission.sources import Sources
from jobs.util import limits
from jobs.util.errors import InvalidError
from plugins.attributes import to_bytes
from plugins.values import Interaction, Mount, PullPolicy, Resources, Workload

_EXEC_OVERHEAD_BYTES = 9  # each string's NUL and pointer


def resolve_workload(request: JobRequest, sources: Sources, resources: Resources) -> Workload:
    workload = compose_workload(request, sources, resources)
    _check_own_program(request.own_program, workload.image, sources.queue)
    if workload.interactive and not sources.plugin.takes_input:
        raise InvalidError.at("interactive", message=f"The runtime of queue {sources.queue} cannot give a job input")
    check_exec_size(workload)
    if request.params:
        _check_size_with_params(workload, request, longest(request.params))
    return workload


def compose_workload(request: JobRequest, sources: Sources, resources: Resources) -> Workload:
    queue, own = sources.queue, request.attributes
    configured = sources.config.attributes or {}
    # Mounts, the network and ports are read from what administrators wrote, never from the job's own attributes.
    trusted = {**queue.attributes, **configured}
    tunable = {**trusted, **own}

    image = own.get("image", configured.get("image"))
    ports = [*configured.get("ports", ()), sources.config.service_port]
    workload = Workload(
        image=image,
        command=tuple({**sources.application_attributes, **configured, **own}.get("command", ())),
        arguments=tuple(request.arguments),
        env=_env(request, sources),
        working_dir="" if "image" in own else configured.get("working_dir", queue.working_dir),
        resources=resources,
        interactive=Interaction(request.interactive) if request.interactive else None,
        shm_bytes=shm_bytes(tunable, resources),
        mounts=_mounts(queue, configured),
        network=trusted.get("network") or None,
        start_deadline_seconds=trusted.get("start_deadline_seconds"),
        ports=tuple(dict.fromkeys(port for port in ports if port is not None)),
    )
    workload = with_pull_policy(workload, tunable)
    if request.stop_grace_seconds is None:
        return workload
    return replace(workload, stop_grace_seconds=request.stop_grace_seconds)


def _check_own_program(field: tuple[str, ...], image: str | None, queue: Queue) -> None:
    globs = queue.attributes.get("allowed_images", [])
    if field and not images.is_allowed(image, globs):
        message = (
            f"A job may name its own {field[-1]} only where its image ({image or 'none'}) matches "
            f"the allowed_images of queue {queue} ({', '.join(globs) or 'none'})"
        )
        raise InvalidError.at(*field, message=message)


def with_pull_policy(workload: Workload, attributes: Mapping[str, Any]) -> Workload:
    if "pull_policy" in attributes:
        policy = images.parse_pull_policy(attributes["pull_policy"])
        return replace(workload, pull_policy=policy, prefers_local_build=False)
    policy = images.Image.parse(workload.image).usual_pull_policy if workload.image else PullPolicy.IF_MISSING
    return replace(workload, pull_policy=policy, prefers_local_build=policy == PullPolicy.ALWAYS)


def shm_bytes(attributes: Mapping[str, Any], resources: Resources) -> int | None:
    if "shm_size_gb" in attributes:
        return to_bytes(attributes["shm_size_gb"])
    return usual_shm_bytes(resources)


def _env(request: JobRequest, sources: Sources) -> dict[str, str]:
    layered = layered_env(request, sources)
    env = {name: value for name, value in layered.items() if isinstance(value, str) and name != schemas.GPU_VARIABLE}
    return env | {schemas.STORAGES_VARIABLE: schemas.encode_storages(sources.queue.storages)} | controller_env(sources)


def _mounts(queue: Queue, configured: Mapping[str, Any]) -> tuple[Mount, ...]:
    """Where two mounts have one path in the container, the later wins."""
    targets = [(storage["source"], storage) for storage in queue.storages if schemas.is_mounted(storage)]
    targets += [*queue.attributes.get("mount", {}).items(), *configured.get("mount", {}).items()]
    by_path = {}
    for source, target in targets:
        details = {"path": target} if isinstance(target, str) else target
        path = normpath(details["path"])
        by_path[path] = Mount(source=source, path=path, read_only=bool(details.get("read_only")))
    return tuple(by_path.values())


def check_exec_size(workload: Workload) -> None:
    strings = {
        "arguments": [*workload.command, *workload.arguments],
        "env": [f"{name}={value}" for name, value in workload.env.items()],
    }
    sizes = {field: sum(len(text.encode()) + _EXEC_OVERHEAD_BYTES for text in strings[field]) for field in strings}
    if (size := sum(sizes.values())) > limits.MAX_EXEC_BYTES:
        message = f"The command, arguments and environment take {size:,} bytes; the most is {limits.MAX_EXEC_BYTES:,}"
        raise InvalidError.at(max(sizes, key=sizes.__getitem__), message=message)


def _check_size_with_params(workload: Workload, request: JobRequest, sizes: dict[str, int]) -> None:
    """As if one replica had the longest value of each."""
    words = filled_sizes([*workload.command, *workload.arguments], sizes if request.placeholders else {})
    variables = [len(f"{name}={value}".encode()) for name, value in workload.env.items()]
    variables += [len(name) + 1 + size for name, size in sizes.items()]
    total = sum(size + _EXEC_OVERHEAD_BYTES for size in (*words, *variables))
    for what, size, most in (
        ("an argument takes", max(words, default=0), limits.MAX_EXEC_STRING_BYTES),
        ("the command, arguments and environment take", total, limits.MAX_EXEC_BYTES),
    ):
        if size > most:
            raise InvalidError.at(
                "params", message=f"With the longest values, {what} {size:,} bytes; the most is {most:,}"
            )
