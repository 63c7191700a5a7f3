"""Ordinary requests while many logs are followed and many jobs are waited for, against the same with no stream open."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from selectors import EVENT_READ, DefaultSelector

import psutil

from benchmarks import instant
from benchmarks.measuring import Comparison, in_turns, scaled, wait_until
from benchmarks.processes import MOST_MEGABYTES, Ceiling, peak_megabytes, process_of
from benchmarks.service import Service, running_service
from resman.cli.startup import allow_many_open_files

SECONDS_A_TURN = 6  # four of web's polls
SETTLING_SECONDS = 3
MOST_CONNECTIONS = 12  # the default size of the pool
MOST_THREADS = 20  # one for each of those, the event loop's, and the pool's own


def start_sleepers(service: Service, count: int) -> list[int]:
    request = service.job_request(instant.__name__, "InstantPlugin", {}, maximum_allowed_worker_instances=count)
    service.set_command(request, "sleep")
    job_ids: list[int] = service.post("/jobs/batch", [request] * count)
    wait_until(lambda: not service.any_job("status ne 'running'"), pause=0.25, timeout=120)
    return job_ids


@contextmanager
def open_streams(service: Service, job_ids: Sequence[int]) -> Iterator[None]:
    """Bare sockets, so that the client's side costs nothing while they are open."""
    url, token = service.http.base_url, service.http.headers["Authorization"]
    with ExitStack() as stack, DefaultSelector() as selector:
        for index, job_id in enumerate(job_ids):
            follows = index % 2
            path = f"{url.path}jobs/{job_id}/{'logs?follow=true' if follows else 'wait?timeout=600'}"
            stream = stack.enter_context(socket.create_connection((url.host, url.port), timeout=60))
            stream.sendall(f"GET {path} HTTP/1.1\r\nHost: {url.host}\r\nAuthorization: {token}\r\n\r\n".encode())
            if follows and not (head := stream.recv(4096)).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"a stream was refused: {head!r}")
            selector.register(stream, EVENT_READ)
        yield
        if ended := selector.select(0):
            raise RuntimeError(f"{len(ended)} streams did not stay open")


def milliseconds_a_request(service: Service, job_id: int) -> float:
    """The mean, so that a pause now and then counts in full."""
    paths = [f"/jobs/{job_id}/status", f"/jobs/{job_id}", "/jobs?limit=20", "/queues?limit=20"]
    began, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < SECONDS_A_TURN:
        for path in paths:
            service.http.get(path).raise_for_status()
        count += len(paths)
    return 1000 * seconds / count


def database_connections(web: psutil.Process, postgres: psutil.Process) -> int:
    addresses = {each.laddr for each in postgres.net_connections("tcp")}
    return sum(each.raddr in addresses for each in web.net_connections("tcp"))


def run(rounds: int) -> Iterator[Comparison | Ceiling]:
    count = scaled(1000)
    with running_service(**instant.ENV) as service:
        allow_many_open_files()  # only now, so that web has to raise its own limit
        web, postgres = process_of(service, "web"), process_of(service, "postgres")
        job_ids = start_sleepers(service, count)
        threads: dict[str, float] = {}
        connections: dict[str, float] = {}

        def turn(name: str, streamed: Sequence[int]) -> float:
            with open_streams(service, streamed):
                time.sleep(SETTLING_SECONDS)
                milliseconds = milliseconds_a_request(service, job_ids[0])
                # Pools keep what they have grown to, so only the first turn shows web without streams.
                keep = max if streamed else min
                for figures, now in ((threads, web.num_threads()), (connections, database_connections(web, postgres))):
                    figures[name] = keep(figures.get(name, now), now)
            return milliseconds

        with peak_megabytes({"web": web}) as peak:
            without, with_streams = in_turns(rounds, lambda: turn("without", []), lambda: turn("with", job_ids))
        title = f"Ordinary requests beside {count:,} open streams"
        yield Comparison(title, "ms", "beside none", with_streams, without, at_most=1.5)
        yield Ceiling("Web's threads, without and with the streams", "threads", threads, MOST_THREADS)
        yield Ceiling("Web's connections to PostgreSQL", "connections", connections, MOST_CONNECTIONS)
        yield Ceiling("Web's peak memory", "MB", peak, MOST_MEGABYTES)
