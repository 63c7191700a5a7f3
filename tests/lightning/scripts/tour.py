"""tour.py URL: calls every method of the client on an empty store, and checks each answer."""

import asyncio
import inspect
import json
import pickle
import sys

from agentlightning import LLM, LightningStoreClient, PromptTemplate, ProxyLLM, RolloutConfig, Span
from agentlightning.types import AttemptedRollout, EnqueueRolloutRequest
from checks import expect, expect_refusal
from opentelemetry.sdk.trace import TracerProvider

AWKWARD = {"z": "nul \0 é 🙂", "a": [1.0, 1, None, 2**70], "\0": {"b": 1, "a": 2}}


class Witness:
    """Notes which of the client's methods are used."""

    def __init__(self, client):
        self._client = client
        self.unused = {name for name, _ in inspect.getmembers(type(client)) if not name.startswith("_")}

    def __getattr__(self, name):
        self.unused.discard(name)
        return getattr(self._client, name)


def ids(rollouts):
    return [rollout.rollout_id for rollout in rollouts]


async def resources(store):
    expect(await store.get_latest_resources(), None)
    models = {
        "main": LLM(endpoint="http://llm.invalid/v1", model="m", api_key="sk-1", sampling_parameters={"top_p": 1.0}),
        "proxy": ProxyLLM(endpoint="http://proxy.invalid", model="m"),
    }
    added = await store.add_resources(models)
    expect((added.version, added.resources), (1, models))
    prompts = {"prompt": PromptTemplate(template="Say {word}\0", engine="f-string")}
    await store.update_resources("prompts", {})
    second = await store.update_resources("prompts", prompts)
    expect((second.version, second.resources), (2, prompts))
    expect(await store.get_latest_resources(), second)
    expect(await store.get_resources_by_id(added.resources_id), added)
    expect(await store.get_resources_by_id("absent"), None)
    expect(list(await store.query_resources()), [added, second])
    expect(list(await store.query_resources(resources_id_contains="romp", sort_by="version")), [second])


async def queue(store):
    first = await store.enqueue_rollout(AWKWARD, mode="train", metadata=AWKWARD)
    expect((first.status, first.resources_id), ("queuing", "prompts"))
    others = await store.enqueue_many_rollouts([EnqueueRolloutRequest(input=value) for value in (None, "two")])
    read = await store.get_rollout_by_id(first.rollout_id)
    expect(json.dumps([read.input, read.metadata]), json.dumps([AWKWARD, AWKWARD]))
    expect(await store.get_latest_attempt(first.rollout_id), None)

    claimed = await store.dequeue_rollout("Worker-0")
    expect((claimed.rollout_id, claimed.status, claimed.attempt.sequence_id), (first.rollout_id, "preparing", 1))
    expect(await store.get_rollout_by_id(first.rollout_id), claimed)
    expect(ids(await store.dequeue_many_rollouts(limit=5, worker_id="Worker-1")), ids(others))
    expect(await store.dequeue_rollout("Worker-2"), None)

    everything = ids([first, *others])
    expect(await store.wait_for_rollouts(rollout_ids=everything, timeout=0.05), [])
    waiting = asyncio.create_task(store.wait_for_rollouts(rollout_ids=everything, timeout=None))
    await store.update_attempt(first.rollout_id, claimed.attempt.attempt_id, status="succeeded")
    await store.update_attempt(others[0].rollout_id, "latest", status="failed")
    await store.update_rollout(others[1].rollout_id, status="cancelled", mode="val")
    expect([rollout.status for rollout in await waiting], ["succeeded", "failed", "cancelled"])

    page = await store.query_rollouts(status_in=["failed", "cancelled"], sort_by="status", limit=1)
    expect((ids(page), page.total, type(page[0])), (ids(others[1:]), 2, AttemptedRollout))


async def retries(store):
    config = RolloutConfig(max_attempts=2, retry_condition=["timeout"], timeout_seconds=0.01)
    rollout_id = (await store.start_rollout("slow", config=config, worker_id="Worker-0")).rollout_id
    while (await store.get_rollout_by_id(rollout_id)).status == "preparing":
        await asyncio.sleep(0.01)
    expect((await store.update_rollout(rollout_id, config=RolloutConfig())).status, "requeuing")
    expect((await store.dequeue_rollout()).attempt.sequence_id, 2)
    third = (await store.start_attempt(rollout_id)).attempt
    expect(await store.get_latest_attempt(rollout_id), third)
    attempts = await store.query_attempts(rollout_id, sort_order="desc")
    expect([attempt.status for attempt in attempts], ["preparing", "preparing", "timeout"])


async def spans(store):
    rollout = await store.start_rollout("traced")
    key = (rollout.rollout_id, rollout.attempt.attempt_id)
    expect(await store.get_next_span_sequence_id(*key), 1)
    expect(await store.get_many_span_sequence_ids([key, key]), [2, 3])
    made = [
        Span.from_attributes(
            attributes={"z": "\0", "a": 1.0}, rollout_id=key[0], attempt_id=key[1], sequence_id=n, name=f"step {n}"
        )
        for n in (1, 2, 7)
    ]
    expect(await store.add_span(made[0]), made[0])
    expect(await store.add_span(made[0]), None)
    expect(await store.add_many_spans(made), made[1:])
    readable = TracerProvider().get_tracer("tour").start_span("from the SDK")
    readable.end()
    converted = await store.add_otel_span(*key, readable)
    expect(converted.sequence_id, 8)
    expect(list(await store.query_spans(key[0], "latest")), [*made, converted])
    found = await store.query_spans(key[0], name_contains="step", sort_order="desc", offset=1)
    expect([span.model_dump_json() for span in found], [span.model_dump_json() for span in made[1::-1]])
    expect((await store.get_rollout_by_id(key[0])).status, "running")


async def workers(store):
    expect(await store.get_worker_by_id("Worker-9"), None)
    expect((await store.update_worker("Worker-9", {"load": 0.5})).status, "unknown")
    beat = await store.update_worker("Worker-9")
    expect(beat.heartbeat_stats, {"load": 0.5})
    expect(await store.get_worker_by_id("Worker-9"), beat)
    expect([worker.worker_id for worker in await store.query_workers(status_in=["idle"])], ["Worker-1", "Worker-2"])


async def refusals(store):
    expect(await store.get_rollout_by_id("ro-absent"), None)
    await expect_refusal(store.update_rollout("ro-absent", status="failed"), 404)
    await expect_refusal(store.query_rollouts(limit=0), 400)
    stranger = LightningStoreClient(store.server_address_root.replace("@", "wrong@"))
    await expect_refusal(stranger.statistics(), 401)
    expect(await stranger.dequeue_rollout("Worker-stranger"), None)  # the client hides this refusal
    await stranger.close()


async def main(url):
    # Runners get their client through a pickle, which has to keep the token.
    store = Witness(pickle.loads(pickle.dumps(LightningStoreClient(url, retry_delays=()))))
    for part in (resources, queue, retries, spans, workers, refusals):
        await part(store)
    statistics = await store.statistics()
    totals = [statistics[f"total_{name}"] for name in ("rollouts", "attempts", "spans", "resources", "workers")]
    expect(totals, [5, 7, 4, 2, 4])
    expect((store.capabilities["otlp_traces"], store.otlp_traces_endpoint()), (True, f"{url}/v1/traces"))
    await store.close()
    expect(store.unused, set())


asyncio.run(main(sys.argv[1]))
