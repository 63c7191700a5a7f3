"""large.py URL: the client gets all of each reply that is streamed."""

import asyncio
import sys

from agentlightning import LightningStoreClient
from agentlightning.types import EnqueueRolloutRequest
from checks import expect

INPUTS = [f"{number} é" * (100_000 if number % 50 == 0 else 1) for number in range(450)]


async def main(url):
    store = LightningStoreClient(url)
    made = await store.enqueue_many_rollouts([EnqueueRolloutRequest(input=each) for each in INPUTS])
    claimed = await store.dequeue_many_rollouts(limit=1000, worker_id="Worker-0")
    ids = [rollout.rollout_id for rollout in made[::50]]
    for rollout_id in ids:
        await store.update_attempt(rollout_id, "latest", status="succeeded")
    finished = await store.wait_for_rollouts(rollout_ids=ids, timeout=0)

    for rollouts in (made, claimed, await store.query_rollouts()):
        expect([rollout.input for rollout in rollouts] == INPUTS, True)
    expect([rollout.input for rollout in finished] == INPUTS[::50], True)
    expect((await store.get_rollout_by_id(ids[0])).input == INPUTS[0], True)
    await store.close()


asyncio.run(main(sys.argv[1]))
