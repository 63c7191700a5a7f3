"""Picks the better of two prompts with Agent Lightning, on a store of resman's. The model is a stand-in."""

import asyncio
import os
import re
import secrets
from statistics import mean

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or the import fetches a price list

import agentlightning as agl
import httpx
from opentelemetry import trace

PROMPTS = ["What is {a} plus {b}?", "Add {a} and {b}. Answer with digits only."]
TASKS = [{"a": 1, "b": 2}, {"a": 20, "b": 22}, {"a": 300, "b": 65}]


def stand_in_model(prompt: str) -> str:
    total = sum(map(int, re.findall(r"\d+", prompt)))
    return str(total) if "digits only" in prompt or total < 10 else f"That would be {total}."


@agl.rollout
def add(task: dict[str, int], prompt_template: agl.PromptTemplate) -> float:
    prompt = prompt_template.format(**task)
    with trace.get_tracer("example").start_as_current_span("ask the model", attributes={"prompt": prompt}) as span:
        answer = stand_in_model(prompt)
        span.set_attribute("answer", answer)
    return float(answer == str(task["a"] + task["b"]))


def new_store() -> str:
    """Returns its address, which holds the token, as the client has no other way to send one."""
    url, token, name = os.environ["RESMAN_URL"], os.environ["RESMAN_TOKEN"], f"example-{secrets.token_hex(3)}"
    httpx.post(
        f"{url}/api/resources/v1/stores", json={"name": name}, headers={"Authorization": f"Bearer {token}"}
    ).raise_for_status()
    print("store:", name)
    return f"{url.replace('://', f'://token:{token}@')}/stores/{name}"


async def main() -> None:
    store = agl.LightningStoreClient(new_store())
    # Newer exporters ignore the store's address, and would send every span to localhost:4318.
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = store.otlp_traces_endpoint()

    rollouts = {}
    for prompt in PROMPTS:
        # A rollout takes the latest resources, unless it names others.
        await store.add_resources({"prompt": agl.PromptTemplate(template=prompt, engine="f-string")})
        rollouts[prompt] = [await store.enqueue_rollout(task) for task in TASKS]

    # In real training the runners are other processes, such as the jobs of a runner pool.
    runner = agl.LitAgentRunner(agl.OtelTracer(), max_rollouts=len(PROMPTS) * len(TASKS), heartbeat_interval=0)
    with runner.run_context(agent=add, store=store, worker_id=0):
        await runner.iter()

    scores = {}
    for prompt in PROMPTS:
        traces = [await store.query_spans(rollout.rollout_id) for rollout in rollouts[prompt]]
        scores[prompt] = mean(agl.find_final_reward(spans) for spans in traces)
        print(f"reward {scores[prompt]:.2f} from {sum(map(len, traces))} spans: {prompt}")
    print("best prompt:", max(scores, key=scores.__getitem__))
    await store.close()


asyncio.run(main())
