"""What the noisy user does. It runs in a process of its own, so that it does not slow the client that measures."""

import json
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import httpx

BASE = "/api/resources/v1"
AT_ONCE = 20
MEGABYTE = 1_000_000
DRIBBLE_SECONDS = 5
REFUSED_FOR_NOW = {429, 503}

Statuses = Counter[int]


@dataclass(frozen=True)
class Noisy:
    url: str
    token: str
    store: str
    held_job: dict[str, Any]  # the body of a job that will not run
    size: int = 0  # of the load, after scaling

    def client(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)

    @property
    def rollouts(self) -> str:
        return f"/stores/{self.store}/v1/agl/queues/rollouts"


@dataclass(frozen=True)
class Load:
    title: str  # with a place for its size
    size: int
    wave: Callable[[Noisy], Statuses]
    once: Callable[[Noisy], None] | None = None
    before_each: Callable[[Noisy], None] | None = None
    against_a_write: bool = False


def _statuses(responses: Iterable[httpx.Response]) -> Statuses:
    """A load that is refused for good is no load, and must not pass for one that was withstood."""
    counted: Statuses = Counter()
    for response in responses:
        if response.status_code not in REFUSED_FOR_NOW:
            response.raise_for_status()
        counted[response.status_code] += 1
    if counted.keys() <= REFUSED_FOR_NOW:
        raise RuntimeError("every request of the load was refused")
    return counted


def _at_once(noisy: Noisy, count: int, ask: Callable[[httpx.Client], httpx.Response]) -> Statuses:
    with noisy.client() as client, ThreadPoolExecutor(count) as threads:
        return _statuses(threads.map(ask, [client] * count))


def search(noisy: Noisy) -> Statuses:
    condition = " or ".join(f"matchesPattern(internal_id, '^.*[a-z]+.*[0-9]+.*none{n}$')" for n in range(8))
    query: dict[str, Any] = {"limit": 100, "filter_exp": condition}
    return _at_once(noisy, noisy.size, lambda client: client.get(f"{BASE}/jobs", params=query))


def submit_batches(noisy: Noisy) -> Statuses:
    body = json.dumps([noisy.held_job] * noisy.size)
    return _at_once(noisy, AT_ONCE, lambda client: client.post(f"{BASE}/jobs/batch", content=body))


def cancel_waiting(noisy: Noisy) -> None:
    """So that a cap on waiting jobs refuses no later wave."""
    with noisy.client() as client:
        client.post(f"{BASE}/jobs/cancel", json={"filter_exp": "status eq 'pending'"}).raise_for_status()


def dribble(noisy: Noisy) -> Statuses:
    """Each sends nearly all of 2 MB, then a byte a second. Every other one addresses the admin's login."""
    url = httpx.URL(noisy.url)
    with ExitStack() as stack:
        connections = []
        for number in range(noisy.size):
            path = "/admin/login/" if number % 2 else f"{BASE}/jobs"
            connection = stack.enter_context(socket.create_connection((url.host, url.port), timeout=60))
            head = f"POST {path} HTTP/1.1\r\nHost: {url.host}\r\nContent-Length: {2 * MEGABYTE}\r\n\r\n"
            with suppress(ConnectionError):
                connection.sendall(head.encode() + b" " * (2 * MEGABYTE - 100))
            connections.append(connection)
        for _ in range(DRIBBLE_SECONDS):
            time.sleep(1)
            for connection in connections:
                with suppress(ConnectionError):
                    connection.send(b" ")
        return Counter(map(_status_so_far, connections))


def _status_so_far(connection: socket.socket) -> int:
    """0 if there is no reply."""
    connection.setblocking(False)
    try:
        return int(connection.recv(12)[9:] or 0)
    except OSError:
        return 0


def store_large_rollouts(noisy: Noisy) -> None:
    with noisy.client() as client:
        for start in range(0, noisy.size, 5):
            rollouts = [{"input": "x" * MEGABYTE}] * min(5, noisy.size - start)
            client.post(f"{noisy.rollouts}/enqueue", json={"rollouts": rollouts}).raise_for_status()


def dequeue(noisy: Noisy) -> Statuses:
    """It asks for all of them until it has them, since a reply may hold fewer."""
    left, statuses = noisy.size, Statuses()
    with noisy.client() as client:
        while left:
            response = client.post(f"{noisy.rollouts}/dequeue", json={"limit": noisy.size})
            statuses += _statuses([response])
            if not (got := len(response.json())):
                raise RuntimeError(f"{left} rollouts were never handed out")
            left -= got
    return statuses


def enqueue(noisy: Noisy) -> Statuses:
    body = json.dumps({"rollouts": [{"input": number} for number in range(noisy.size)]})
    return _at_once(noisy, 1, lambda client: client.post(f"{noisy.rollouts}/enqueue", content=body))


def store_large_jobs(noisy: Noisy) -> None:
    job = noisy.held_job | {"name": "large", "arguments": ["x" * 100_000] * 9}
    job["labels"] = {f"label-{number}": "x" * 4000 for number in range(250)}
    with noisy.client() as client:
        for _ in range(noisy.size):
            client.post(f"{BASE}/jobs", json=job).raise_for_status()


def read_pages(noisy: Noisy) -> Statuses:
    query: dict[str, Any] = {"limit": noisy.size, "order_by": "id desc", "filter_exp": "name eq 'large'"}

    def read(client: httpx.Client) -> httpx.Response:
        with client.stream("GET", f"{BASE}/jobs", params=query) as response:
            if sum(map(len, response.iter_raw())) < noisy.size * MEGABYTE and response.is_success:
                raise RuntimeError("a page of large jobs was short")
            return response

    return _at_once(noisy, 4, read)


LOADS = {
    "searches": Load("{:,} `matchesPattern` searches at once", AT_ONCE, search),
    "dribblers": Load("{:,} connections with no token that dribble 2 MB", 500, dribble),
    "pages": Load("four pages of {:,} jobs of 1.9 MB", 100, read_pages, once=store_large_jobs),
    "dequeue": Load("a dequeue of {:,} rollouts of 1 MB", 300, dequeue, before_each=store_large_rollouts),
    "enqueue": Load("another store's enqueue of {:,}", 50_000, enqueue, against_a_write=True),
    "batches": Load("20 batches of {:,} jobs at once", 1000, submit_batches, before_each=cancel_waiting),
}
