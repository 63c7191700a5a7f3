"""Long HTTP replies, as plugins read them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from urllib3 import BaseHTTPResponse

STOP_CHECK_SECONDS = 0.2


@contextmanager
def interrupted_by(stop: Event, stream: BaseHTTPResponse) -> Iterator[None]:
    finished = Event()

    def interrupt() -> None:
        while not finished.wait(STOP_CHECK_SECONDS):
            if stop.is_set():
                with suppress(OSError, ValueError, RuntimeError):  # the stream has just ended by itself
                    stream.shutdown()
                return

    thread = Thread(target=interrupt, name="watch-stopper", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
