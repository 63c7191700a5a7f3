"""Tells the engine's own refusals from its silence, and what each means for a container."""

from collections.abc import Iterator
from contextlib import contextmanager

from docker.errors import APIError

from plugins.docker.client import describe_error
from plugins.errors import CannotRunError, ImageMissingError, MustWaitError, RefusedError

NO_ANSWER_STATUSES = (502, 503, 504)  # from a proxy in front of the engine, or an engine that is shutting down


def is_refusal(error: BaseException) -> bool:
    """Whether the engine itself answered, so that the call is known to have failed."""
    return isinstance(error, APIError) and error.status_code not in NO_ANSWER_STATUSES


@contextmanager
def refusing_with(kind: type[RefusedError | CannotRunError]) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if not is_refusal(error):
            raise
        raise kind(describe_error(error)) from None


def create_error(error: BaseException) -> Exception:
    message = describe_error(error)
    if "no such image" in message.lower():
        return ImageMissingError(message)
    if "no space left on device" in message:
        return MustWaitError(f"the engine's disk is full: {message}")
    return CannotRunError(message)
