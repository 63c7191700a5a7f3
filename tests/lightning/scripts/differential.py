"""differential.py URL SEED STEPS: the same calls must get the same answers from resman and from the original.

Each step is a write, a look at every rollout and worker, and a read. Prints the methods that were called.
"""

import asyncio
import sys

from calls import Call
from chance import Chance
from twins import twins_of

TOTALS = {f"total_{name}" for name in ("rollouts", "attempts", "spans", "resources", "workers")}


async def totals(side):
    return {name: total for name, total in sorted((await side.statistics()).items()) if name in TOTALS}


async def main(url, seed, steps):
    chance, methods = Chance(seed), set()

    async def agree(call):
        print(call, file=sys.stderr)  # shown if the script fails
        methods.add(call.method)
        return await twins.agree(call)

    async with twins_of(url) as twins:
        for _ in range(steps):
            await agree(chance.write())
            rollouts = (await twins.agree(Call("query_rollouts")))["items"]
            await twins.agree(Call("query_workers"))
            chance.learn(rollouts)
            twins.next_step()
            await agree(chance.read())
        for rollout in rollouts:
            for attempt in (await agree(Call("query_attempts", rollout["rollout_id"])))["items"]:
                await agree(Call("query_spans", rollout["rollout_id"], attempt["attempt_id"]))
        await twins.agree(totals)
    print(*sorted(methods))


asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
