"""rollout_runners.py ROLLOUTS [URL]: prints the rollouts per second of 16 runners with Agent Lightning's client.

It runs in that package's environment. Without a URL it uses a fresh `agl store`, in a process of its own.
"""

import asyncio
import multiprocessing
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from agentlightning import LightningStoreClient, Span
from agentlightning.cli.store import main as serve_original

RUNNERS = 16
SPANS = 10
ATTRIBUTES = {"text": "x" * 1000}
LOOPBACK = "127.0.0.1"


async def roll_out(store: LightningStoreClient, worker_id: str) -> str:
    await store.enqueue_rollout({"question": "What is 2 + 2?"})
    rollout = await store.dequeue_rollout(worker_id)
    if rollout is None:
        raise RuntimeError("a dequeue failed, or missed a rollout that was acknowledged")
    key = {"rollout_id": rollout.rollout_id, "attempt_id": rollout.attempt.attempt_id}
    for number in range(1, SPANS + 1):
        await store.add_span(Span.from_attributes(attributes=ATTRIBUTES, sequence_id=number, name="step", **key))
    await store.update_attempt(**key, status="succeeded")
    return rollout.rollout_id


async def run_all(store: LightningStoreClient, count: int) -> list[str]:
    turns, done = iter(range(count)), []

    async def runner(worker_id: str) -> None:
        for _ in turns:
            done.append(await roll_out(store, worker_id))

    await asyncio.gather(*(runner(f"Worker-{number}") for number in range(RUNNERS)))
    return done


async def measure(url: str, count: int) -> float:
    store = LightningStoreClient(url, retry_delays=(), health_retry_delays=())
    await run_all(store, 2 * RUNNERS)  # opens the connections
    before = await store.statistics()
    began = time.perf_counter()
    done = await run_all(store, count)
    seconds = time.perf_counter() - began
    succeeded = await store.query_rollouts(rollout_id_in=done, status_in=["succeeded"], limit=1)
    spans = (await store.statistics())["total_spans"] - before["total_spans"]
    await store.close()
    if (succeeded.total, spans) != (count, count * SPANS):
        raise RuntimeError(f"the store holds {succeeded.total} successes and {spans} spans of {count} rollouts")
    return count / seconds


@contextmanager
def original_server() -> Iterator[str]:
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--host", LOOPBACK, "--port", str(port), "--log-level", "ERROR"]
    server = multiprocessing.get_context("fork").Process(target=serve_original, args=[options])
    server.start()
    try:
        while server.is_alive():
            with suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, port)):
                break
            time.sleep(0.05)
        yield f"http://{LOOPBACK}:{port}"
    finally:
        server.kill()
        server.join()


def main(count: str, url: str | None = None) -> None:
    with nullcontext(url) if url else original_server() as address:
        print(asyncio.run(measure(address, int(count))))


if __name__ == "__main__":
    main(*sys.argv[1:])
