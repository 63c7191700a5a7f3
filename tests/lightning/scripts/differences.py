"""differences.py URL: provokes each deliberate difference, and prints as JSON what resman and the original did."""

import asyncio
import json
import sys
from operator import itemgetter

from agentlightning import RolloutConfig
from calls import Call, Traces, span
from twins import twins_of

status_of = itemgetter("status")


async def started(twins, **options):
    rollout = await twins.agree(Call("start_rollout", {}, **options))
    return rollout["rollout_id"], rollout["attempt"]["attempt_id"]


async def statuses(twins):
    key = await started(twins)
    await twins.agree(Call("update_rollout", key[0], status="cancelled"))
    await twins.agree(Call("update_attempt", *key, status="succeeded"))
    yield "success after cancelling", Call("get_rollout_by_id", key[0]), status_of

    key = await started(twins, config=RolloutConfig(max_attempts=2, retry_condition=["failed"]))
    await twins.agree(Call("update_attempt", *key, status="failed"))
    await twins.agree(Call("add_span", span(*key)))
    yield "span after failing", Call("get_rollout_by_id", key[0]), status_of

    key = await started(twins)
    await twins.agree(Call("export", Traces(*key, {1: {}})))
    await twins.agree(Call("update_attempt", *key, status="unresponsive"))
    await twins.agree(Call("export", Traces(*key, {2: {}, 1: {}})))
    yield "new span before a repeat", Call("get_latest_attempt", key[0]), status_of


async def searches(twins):
    rollout_id, first = await started(twins)
    second = (await twins.agree(Call("start_attempt", rollout_id)))["attempt"]["attempt_id"]
    for span_id, attempt_id in zip("abc", (first, second, first), strict=True):
        await twins.agree(Call("add_span", span(rollout_id, attempt_id, span_id=span_id)))
    yield "ties", Call("query_spans", rollout_id), lambda page: "".join(it["span_id"] for it in page["items"])
    yield "or of nothing", Call("query_spans", rollout_id, filter_logic="or"), itemgetter("total")
    yield "sort by an object", Call("query_rollouts", sort_by="config"), str


async def unknown_ids(twins):
    rollout_id, _ = await started(twins)
    yield "read of an unknown rollout", Call("get_rollout_by_id", "ro-absent"), str
    yield "write to an unknown rollout", Call("start_attempt", "ro-absent"), str
    yield "write to an unknown attempt", Call("add_span", span(rollout_id, "at-absent")), str


async def exports(twins):
    yield "rejected spans", Call("export", Traces("ro-absent", "at-absent", {1: {}})), int
    yield "corrupt gzip", Call("export", b"not gzip", encoding="gzip"), int
    key = await started(twins)
    yield "export of a map", Call("export", Traces(*key, {1: {"usage": {"tokens": 3}}})), int
    yield "the map", Call("query_spans", key[0]), usages


def usages(page):
    return [json.loads(item["attributes"]["usage"]) for item in page["items"]]


async def main(url):
    seen = {}
    async with twins_of(url) as twins:
        for cases in (statuses, searches, unknown_ids, exports):
            async for case, call, describe in cases(twins):
                answers = await twins.ask(call)
                seen[case] = [
                    it["refused"] if isinstance(it, dict) and "refused" in it else describe(it) for it in answers
                ]
    print(json.dumps(seen))


asyncio.run(main(sys.argv[1]))
