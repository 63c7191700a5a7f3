from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.scheduling.policy import Planner, plan
from jobs.scheduling.values import Candidate, HostView, Limits, Load, QueueView, Snapshot

GIB = 1024**3


def host(number=1, cpu=None, memory=None, gpus=0, machine=None, places=False):
    limits = Limits(cpu and cpu * 1000, memory and memory * GIB, gpus)
    gpu_ids = tuple(str(index) for index in range(gpus))
    return HostView(number, f"host-{number}", machine or f"machine-{number}", limits, number, "engine", gpu_ids, places)


def job(number=1, cpu=1, memory=0, gpus=0, replicas=1, plugin=1):
    return Candidate(number, 1, plugin, Load(round(cpu * 1000), memory * GIB, gpus, 1), replicas)


def snapshot(*jobs, limits=None, hosts=None, **use):
    queues = {1: QueueView(1, "gpu", limits or Limits())}
    return Snapshot(queues, hosts if isinstance(hosts, dict) else {1: hosts or [host()]}, candidates=jobs, **use)


def admitted(*jobs, **state):
    return [admission.job_id for admission in plan(snapshot(*jobs, **state))]


def test_ten_tenths_fill_one_core_exactly():
    assert admitted(*(job(n, cpu=0.1) for n in range(11)), limits=Limits(1000)) == list(range(10))


def test_a_gang_is_admitted_whole_or_not_at_all_and_a_smaller_job_passes_it():
    assert admitted(job(1, replicas=3), job(2, replicas=2), limits=Limits(replicas=2)) == [2]


def test_a_gang_spreads_over_hosts():
    (admission,) = plan(snapshot(job(replicas=3), hosts=[host(1, cpu=2), host(2, cpu=2)]))
    assert Counter(slot.host_id for slot in admission.slots) == {1: 2, 2: 1}


def test_jobs_without_gpus_keep_off_gpu_hosts_and_small_gpu_jobs_off_large_ones():
    hosts = [host(1, gpus=8), host(2, gpus=2), host(3)]
    placed = plan(snapshot(job(1), job(2, gpus=1), job(3, gpus=8), hosts=hosts))
    assert [admission.slots[0].host_id for admission in placed] == [3, 2, 1]


def test_a_leased_gpu_is_not_given_again():
    use = {"machine_use": {"machine-1": Load(gpus=1)}, "leased_gpus": {"machine-1": frozenset("0")}}
    (admission,) = plan(snapshot(job(1, gpus=1), job(2, gpus=1), hosts=[host(gpus=2)], **use))
    assert admission.slots[0].gpu_ids == ("1",)


def test_two_plugins_on_one_machine_share_it():
    hosts = {1: [host(1, gpus=1, machine="same")], 2: [host(2, gpus=1, machine="same")]}
    assert admitted(job(1, gpus=1), job(2, gpus=1, plugin=2), hosts=hosts) == [1]


@pytest.mark.parametrize(
    ("candidate", "state", "reason"),
    [
        (
            job(cpu=4),
            {"limits": Limits(8000), "queue_use": {1: Load(5000)}},
            "needs 4 CPU; 3 of 8 are free in queue gpu",
        ),
        (job(cpu=4), {"limits": Limits(2000)}, "needs 4 CPU; the most in queue gpu is 2"),
        (job(), {"limits": Limits(replicas=0)}, "queue gpu is paused"),
        (
            job(),
            {"limits": Limits(replicas=2), "queue_use": {1: Load(replicas=3)}},
            "needs 1 worker instance; 0 of 2 are free in queue gpu",
        ),
        (
            job(memory=2, replicas=2),
            {"hosts": [host(memory=4)], "machine_use": {"machine-1": Load(memory_bytes=GIB)}},
            "needs 4 GiB of memory; 3 GiB of 4 GiB are free on host host-1",
        ),
        (
            job(gpus=4),
            {"hosts": [host(1), host(2, gpus=2)]},
            "needs 4 GPU; the most on host host-2 is 2, the nearest of 2 hosts",
        ),
        (
            job(replicas=3),
            {"hosts": [host(1, cpu=1), host(2, cpu=1)]},
            "needs room for 3 replicas; the 2 hosts have room for 2",
        ),
        (job(), {"hosts": {}}, "no worker reaches a host of this queue's plugin"),
    ],
)
def test_a_refusal_names_the_numbers(candidate, state, reason):
    assert Planner(snapshot(**state)).refusal(candidate).reason == reason


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    shapes=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 2), st.integers(1, 4)), max_size=12),
    sizes=st.lists(st.tuples(st.integers(1, 8), st.integers(0, 4)), min_size=1, max_size=4),
    queue_cpu=st.integers(1, 30),
)
def test_no_plan_exceeds_a_limit_or_splits_a_gang(shapes, sizes, queue_cpu):
    jobs = [job(n, cpu=cpu, gpus=gpus, replicas=replicas) for n, (cpu, gpus, replicas) in enumerate(shapes)]
    hosts = [host(n, cpu=cpu, gpus=gpus) for n, (cpu, gpus) in enumerate(sizes)]
    cpu, gpus = Counter(), Counter()
    for admission in plan(snapshot(*jobs, limits=Limits(queue_cpu * 1000), hosts=hosts)):
        wanted = jobs[admission.job_id]
        assert len(admission.slots) == wanted.waiting_replicas
        for slot in admission.slots:
            assert len(slot.gpu_ids) == wanted.each.gpus
            cpu[slot.host_id] += wanted.each.cpu_millis
            gpus.update((slot.host_id, gpu) for gpu in slot.gpu_ids)
    assert cpu.total() <= queue_cpu * 1000
    assert all(cpu[each.id] <= each.limits.cpu_millis for each in hosts)
    assert set(gpus.values()) <= {1}
