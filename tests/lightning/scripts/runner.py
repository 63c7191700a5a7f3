"""runner.py URL: a real runner, with its OpenTelemetry tracer, works off three rollouts. One fails at first."""

import asyncio
import sys

import agentlightning as agl
from checks import expect
from opentelemetry import trace

RETRY = agl.RolloutConfig(max_attempts=2, retry_condition=["failed"])


class Doubler(agl.LitAgent[int]):
    async def rollout_async(self, task, resources, rollout):
        tracer = trace.get_tracer("doubler")
        with tracer.start_as_current_span("solve") as span:
            span.add_event("began", {"tools": ["add", "double"]})
            with tracer.start_as_current_span("ask", attributes={"prompt": resources["prompt"].format(number=task)}):
                if task == 3 and rollout.attempt.sequence_id == 1:
                    raise RuntimeError("out of patience")
        return 2.0 * task


async def main(url):
    store = agl.LightningStoreClient(url, retry_delays=())
    await store.add_resources({"prompt": agl.PromptTemplate(template="Double {number}", engine="f-string")})
    rollouts = {task: (await store.enqueue_rollout(task, config=RETRY)).rollout_id for task in (1, 2, 3)}

    runner = agl.LitAgentRunner(agl.OtelTracer(), max_rollouts=4, heartbeat_launch_mode="asyncio")
    with runner.run_context(agent=Doubler(), store=store, worker_id=0):
        await runner.iter()

    for task, rollout_id in rollouts.items():
        expect((await store.get_rollout_by_id(rollout_id)).status, "succeeded")
        ask, solve, reward = await store.query_spans(rollout_id, "latest")
        expect((ask.name, ask.attributes["prompt"]), ("ask", f"Double {task}"))
        expect((ask.trace_id, ask.parent_id, solve.parent_id), (solve.trace_id, solve.span_id, None))
        assert solve.start_time <= ask.start_time <= ask.end_time <= solve.end_time
        expect([(event.name, event.attributes) for event in solve.events], [("began", {"tools": ["add", "double"]})])
        expect(solve.resource.attributes["agentlightning.rollout_id"], rollout_id)  # so it came by OTLP
        expect(agl.find_final_reward([reward]), 2.0 * task)

    failed, _ = await store.query_attempts(rollouts[3])
    ask, _ = await store.query_spans(rollouts[3], failed.attempt_id)
    expect((failed.status, ask.status.status_code), ("failed", "ERROR"))
    expect(ask.events[0].attributes["exception.message"], "out of patience")
    expect([span.sequence_id for span in await store.query_spans(rollouts[3])], [1, 2, 3, 4, 5])
    worker = await store.get_worker_by_id("Worker-0")
    expect((worker.status, "cpu_threads" in worker.heartbeat_stats), ("idle", True))
    await store.close()


asyncio.run(main(sys.argv[1]))
