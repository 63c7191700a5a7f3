import pytest

from jobs.catalogue.amounts import Amounts
from jobs.models import Queue
from jobs.submission.resources import check_fit, resolve_resources
from tests.support.refusals import refused


def resolved(job=None, config=None, maximum=None, default=None):
    queue = Queue(maximum_resources=maximum, default_resources=default)
    return resolve_resources(Amounts.of(job), Amounts.of(config), queue)


@pytest.mark.parametrize(
    ("job", "config", "maximum", "default", "limit", "guaranteed"),
    [
        (2, 3, 4, 1, 2, 2),
        (None, 3, 4, 1, 3, 3),
        (None, None, 4, 1, 4, 1),
        (None, None, 4, 8, 4, 4),
        (None, None, 4, None, 4, 4),
        (None, None, None, 1, 1, 1),
        (None, None, None, None, None, None),
    ],
)
def test_cpu_and_memory_come_from_the_first_that_sets_them(job, config, maximum, default, limit, guaranteed):
    cpu = resolved(*({"cpu": value} for value in (job, config, maximum, default)))
    memory = resolved(*({"memory_gb": value} for value in (job, config, maximum, default)))
    assert (cpu.cpu_millis, cpu.guaranteed_cpu_millis) == (limit and limit * 1000, guaranteed and guaranteed * 1000)
    assert memory.memory_bytes == (limit and limit * 1024**3)
    assert memory.guaranteed_memory_bytes == (guaranteed and guaranteed * 1024**3)


def test_each_resource_is_resolved_alone():
    resources = resolved(job={"cpu": 1}, config={"cpu": 2, "memory_gb": 2}, default={"nvidia_gpu": 1})
    assert (resources.cpu_millis, resources.memory_bytes, resources.gpus) == (1000, 2 * 1024**3, 1)


@pytest.mark.parametrize(
    ("sources", "gpus"),
    [
        ({"job": {"nvidia_gpu": 1}, "config": {"nvidia_gpu": 2}}, 1),
        ({"job": {"nvidia_gpu": 0}, "config": {"nvidia_gpu": 2}}, 0),
        ({"config": {"nvidia_gpu": 2}, "default": {"nvidia_gpu": 3}}, 2),
        ({"default": {"nvidia_gpu": 3}}, 3),
        ({"default": {"nvidia_gpu": 0}}, 0),
        ({"default": {"cpu": 1}}, 4),
        ({"job": {"cpu": None}, "config": {}}, 4),
        ({"job": {"cpu": 1}}, 0),
        ({"config": {"memory_gb": 1}}, 0),
    ],
)
def test_the_maximum_supplies_gpus_only_to_a_job_that_says_nothing(sources, gpus):
    assert resolved(**sources, maximum={"nvidia_gpu": 4}).gpus == gpus


@pytest.mark.parametrize(
    ("cap", "key", "most", "each", "replicas", "words"),
    [
        ("maximum_resources", "cpu", 2, 2.5, 1, "A replica needs 2.5 CPU, but queue q allows one at most 2 CPU"),
        ("maximum_resources", "memory_gb", 1, 1.5, 1, "1.5 GiB of memory, but queue q allows one at most 1 GiB"),
        ("maximum_resources", "nvidia_gpu", 0, 1, 1, "needs 1 GPU, but queue q allows one at most 0 GPUs"),
        ("maximum_allowed_resources", "cpu", 1, 0.1, 11, "11 replicas need 1.1 CPU, but queue q has 1 CPU in all"),
        ("maximum_allowed_resources", "memory_gb", 1, 0.1, 11, "1.1 GiB of memory, but queue q has 1 GiB"),
        ("maximum_allowed_resources", "nvidia_gpu", 0, 1, 1, "1 replica needs 1 GPU, but queue q has 0 GPUs"),
    ],
)
def test_a_job_that_could_never_fit_is_refused_with_the_numbers(cap, key, most, each, replicas, words):
    with refused("resources_requested", key, saying=words):
        check_fit(resolved({key: each}), replicas, Queue(name="q", **{cap: {key: most}}))


@pytest.mark.parametrize("instances", [-1, 0, 10])
def test_only_a_cap_below_the_replicas_refuses_them(instances):
    queue = Queue(maximum_allowed_resources={"cpu": 1, "memory_gb": 1}, maximum_allowed_worker_instances=instances)
    resources = resolved({"cpu": 0.1, "memory_gb": 0.1})
    check_fit(resources, 10, queue)
    queue.maximum_allowed_worker_instances = 9
    with refused("replica_count", saying="at most 9 at once"):
        check_fit(resources, 10, queue)
