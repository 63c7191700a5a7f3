"""Asks the engine for a container's log. Each reply is of one moment, so a rotation cannot tear it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from itertools import chain

from docker.errors import APIError

from plugins.docker.client import CALL_TIMEOUT_SECONDS, Client
from plugins.docker.containers import Json, exit_time
from plugins.docker.logs import LogReader, Record, fills_buffer, parse_records, parse_terminal_records
from plugins.logs.body import Body
from plugins.output import OutputLostError
from plugins.values import LogChunk

HELD_TAIL_RECORDS = 100
LONGER_TAILS_RECORDS = (10_000, 300_000)


def read_records(client: Client, container_id: str, **selection: int | str) -> Generator[Record]:
    """Raises `OutputLostError` if the container is gone, or where its log is damaged."""
    params = {"stdout": 1, "stderr": 1, "timestamps": 1, **selection}
    try:
        with client.open_stream("GET", f"/containers/{container_id}/logs", params) as stream:
            blocks = Body(stream).blocks(CALL_TIMEOUT_SECONDS)
            first = next(filter(None, blocks), b"")
            parse = parse_terminal_records if first[:1].isdigit() else parse_records  # a time, or a frame's header
            yield from parse(chain([first], blocks))
    except APIError as error:
        if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # gone, or being removed
            raise
        raise OutputLostError("its container is gone") from None


def read_chunks(
    client: Client, container_id: str, cursor: str, find: Callable[[], Json | None], *, may_be_last: bool
) -> Iterator[LogChunk]:
    """`find` looks the container up. A read that is not the last is spared the call that tells of a cut end."""

    def may_have_lost_start() -> bool:
        container = find()
        config = container["HostConfig"]["LogConfig"] if container else {}
        with suppress(OutputLostError):  # the read itself reports that
            return fills_buffer(read_records(client, container_id), config)
        return False

    reader = LogReader(cursor, restore_newlines=client.drops_newline_of_long_lines)
    yield from reader.chunks(_records_for(reader, client, container_id), may_have_lost_start)
    if may_be_last:
        yield from reader.cut_end(lambda: exit_time(container) if (container := find()) else None)


def _records_for(reader: LogReader, client: Client, container_id: str) -> Iterator[Record]:
    """For `since` alone the engine goes through its whole log, so ever longer tails are tried first."""
    since = f"{reader.since:.3f}"
    if not reader.is_at_start:
        tail = None
        with suppress(OutputLostError):  # what precedes the damage can still be read
            tail = list(read_records(client, container_id, tail=HELD_TAIL_RECORDS))
        if tail is not None and (len(tail) < HELD_TAIL_RECORDS or reader.resumes_within(tail)):
            yield from tail
            return
        lengths = LONGER_TAILS_RECORDS if tail else ()
        del tail
        for length in lengths:
            with closing(read_records(client, container_id, tail=length, since=since)) as records:
                if (first := next(records, None)) and reader.resumes_after(first):
                    yield first
                    yield from records
                    return
    yield from read_records(client, container_id, since=since)
