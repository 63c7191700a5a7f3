import asyncio

import redis

from resman.api.streaming.wakeups import Wakeups

NEVER = 3600


def test_a_message_wakes_only_its_waiters_also_after_a_lost_connection(redis_server):
    async def scenario(client):
        wakeups = Wakeups(redis_server.url, poll_seconds=NEVER)
        with wakeups.watch("test:1", "test:*") as first, wakeups.watch("test:2", "test:*") as second:
            for _ in range(2):
                await asyncio.gather(first.wait(), second.wait())  # each subscription wakes them all
                unrelated = asyncio.create_task(second.wait())
                assert client.publish("test:1", "") == 1
                await first.wait()
                assert not unrelated.done()
                client.publish("test:2", "")
                await unrelated
                assert client.client_kill_filter(_type="pubsub") == 1

    with redis.Redis.from_url(redis_server.url) as client:
        asyncio.run(asyncio.wait_for(scenario(client), 60))
