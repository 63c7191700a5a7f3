"""Decides which request gets one of Django's threads next."""

import re
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.types import Scope

from resman.api.sharing import callers
from resman.api.sharing.shares import BusyError, Shares

WAIT_SECONDS = 30
USER_WAITING, ADDRESS_WAITING = 2_000, 200
SLOW_SECONDS = 0.2
LARGE_BODY_BYTES = 64 * 1024
MAX_KEPT = 10_000

Kind = tuple[callers.Caller, str, int]  # who asks, the method, and the route


def kind_of(scope: Scope) -> Kind:
    return callers.current(), scope["method"], hash(re.sub("[0-9]+", "", scope["path"]))


class Turns:
    """A caller may use half of the threads, but only one for slow requests.

    Python's threads share one core, so each that computes slows all the others, and does its own caller no good.
    A request is taken for slow if its body is large, or if its caller's last one of that kind was slow.
    """

    def __init__(self, threads: int) -> None:
        self._threads = Shares(threads, each=threads)
        self._slow_lane = Shares(max(1, threads // 2), each=1)
        self._strangers = Shares(max(1, threads // 2 - 1), each=threads)
        self._slow_kinds: dict[Hashable, None] = {}  # oldest first

    @asynccontextmanager
    async def take(self, kind: Kind, body_bytes: int = 0, *, patient: bool = False) -> AsyncIterator[None]:
        """Raises `BusyError` if the line is too long or too slow. A reply that has begun must be `patient`."""
        caller, deadline = kind[0], time.monotonic() + WAIT_SECONDS
        is_stranger = isinstance(caller, callers.Stranger)

        async def enter(stack: AsyncExitStack, shares: Shares) -> None:
            if not patient and shares.waiting(caller) >= (ADDRESS_WAITING if is_stranger else USER_WAITING):
                raise BusyError
            seconds = None if patient else deadline - time.monotonic()
            await stack.enter_async_context(shares.hold(caller, seconds=seconds))

        async with AsyncExitStack() as held:
            if is_stranger:  # however many addresses they have
                await enter(held, self._strangers)
            if body_bytes <= LARGE_BODY_BYTES and kind not in self._slow_kinds:
                async with AsyncExitStack() as quick:
                    await enter(quick, self._threads)
                    if kind not in self._slow_kinds:  # those ahead in the line may have shown otherwise
                        yield
                        return
            await enter(held, self._slow_lane)
            await enter(held, self._threads)
            yield

    def record(self, kind: Kind, seconds: float) -> None:
        self._slow_kinds.pop(kind, None)
        if seconds > SLOW_SECONDS:
            self._slow_kinds[kind] = None
            if len(self._slow_kinds) > MAX_KEPT:
                del self._slow_kinds[next(iter(self._slow_kinds))]
