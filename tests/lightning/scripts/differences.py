"""differences.py URL: provokes each deliberate difference, and prints as JSON what resman and the original did."""

import asyncio
import json
import sys

from agentlightning import RolloutConfig
from calls import Call, Traces, span
from twins import twins_of


async def main(url):
    async def started(**options):
        rollout = await twins.agree(Call("start_rollout", {}, **options))
        return rollout["rollout_id"], rollout["attempt"]["attempt_id"]

    async def note(case, call, describe=lambda answer: answer):
        answers = await twins.ask(call)
        seen[case] = [it["refused"] if isinstance(it, dict) and "refused" in it else describe(it) for it in answers]

    seen = {}
    async with twins_of(url) as twins:
        key = await started()
        await twins.agree(Call("update_rollout", key[0], status="cancelled"))
        await twins.agree(Call("update_attempt", *key, status="succeeded"))
        await note("cancelled", Call("get_rollout_by_id", key[0]), lambda rollout: rollout["status"])

        key = await started(config=RolloutConfig(max_attempts=2, retry_condition=["failed"]))
        await twins.agree(Call("update_attempt", *key, status="failed"))
        await twins.agree(Call("add_span", span(*key)))
        await note("straggler", Call("get_rollout_by_id", key[0]), lambda rollout: rollout["status"])
        await note("or", Call("query_spans", key[0], filter_logic="or"), lambda page: page["total"])

        await note("unknown read", Call("get_rollout_by_id", "ro-absent"))
        await note("unknown rollout", Call("start_attempt", "ro-absent"))
        await note("unknown attempt", Call("add_span", span(key[0], "at-absent")))
        await note("sort", Call("query_rollouts", sort_by="config"))

        await note("unroutable", Call("export", Traces("ro-absent", "at-absent", {1: {}})))
        await note("gzip", Call("export", b"not gzip", encoding="gzip"))
        key = await started()
        await note("map", Call("export", Traces(*key, {1: {"usage": {"tokens": 3}}})))
        await note(
            "map read",
            Call("query_spans", key[0]),
            lambda page: [json.loads(item["attributes"]["usage"]) for item in page["items"]],
        )
    print(json.dumps(seen))


asyncio.run(main(sys.argv[1]))
