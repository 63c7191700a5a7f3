"""What `resman init` declares for what the workers find. tests/resman/cli/test_init.py has the real runtimes."""

from types import SimpleNamespace

import pytest

from jobs.apply import starter
from jobs.apply.starter_size import GIB, limits_for
from jobs.hosts import discovery
from jobs.hosts.discovery import Machine, Reach
from jobs.models import AuditEntry, Plugin, Queue
from jobs.util.errors import ConflictError
from plugins.kubernetes import suggestions
from plugins.values import EngineInfo, Gpu, HostInfo, Suggestion
from tests.support.api import Api, ok
from tests.support.records import DOCKER, make_plugin, make_queue, make_user


def machine(name="one", cpu=8, memory_gb=32, gpus=(), warning=""):
    return Machine(name, cpu and int(cpu * 1000), memory_gb and int(memory_gb * GIB), list(gpus), "", warning)


@pytest.fixture
def found(db, monkeypatch):
    """By a plugin's class, what the workers answer."""
    answers = {}
    monkeypatch.setattr(starter, "discover", lambda plugin: answers.get(plugin.class_name, [Reach("no answer.")]))
    return answers


@pytest.mark.parametrize(
    ("machines", "total", "default"),
    [
        ([machine(gpus=["A100"] * 2), machine(cpu=64, memory_gb=512)], (72, 544, 2), (1, 4)),
        ([machine(cpu=10, memory_gb=7.67)], (10, 7.6, 0), (1, 2)),
        ([machine(cpu=2, memory_gb=24)], (2, 24, 0), (1, 6)),
        ([machine(cpu=0.94, memory_gb=1)], (0.94, 1, 0), (0.94, 0.5)),
        ([machine(warning="its GPUs could not be read")], (8, 32), (1, 4)),
        ([machine(), machine(cpu=None, memory_gb=None)], (), (1, 2)),
    ],
)
def test_the_queue_is_as_large_as_the_machines(machines, total, default):
    limits = limits_for(machines)
    assert tuple(limits.get("maximum_allowed_resources", {}).values()) == total
    assert tuple(limits["default_resources"].values()) == default


def test_an_engine_counts_once_and_a_second_run_keeps_an_edit(found):
    first = Reach(identity="a", version="28.1", machines=[machine(gpus=["A100", "A100"])])
    found["DockerPlugin"] = [first, first, Reach("it is down"), Reach(identity="b", machines=[machine("two")])]
    admin = Api(make_user(is_superuser=True))
    preview = ok(admin.post("/init?dry_run=true", {}))
    assert (preview["created"], Plugin.objects.count(), Queue.objects.count()) == (False, 0, 0)

    made = ok(admin.post("/init", {}))
    assert (made["created"], made["document"]) == (True, preview["document"])
    assert "Host one has 8 CPU, 32 GiB of memory, 2 GPUs (A100)." in made["notes"]
    assert Queue.objects.get().maximum_allowed_resources == {"cpu": 16, "memory_gb": 64, "nvidia_gpu": 2}
    assert {"plugin", "queue"} <= set(AuditEntry.objects.values_list("target_type", flat=True))
    assert {each["result"] for each in ok(admin.post("/apply", made["document"]))["records"]} == {"unchanged"}

    Queue.objects.update(attributes={"allowed_images": ["ours/*"]})
    again = ok(admin.post("/init", {}))
    assert not again["created"]
    assert (
        again["document"]["queues"][0]["attributes"] == Queue.objects.get().attributes == {"allowed_images": ["ours/*"]}
    )


def test_a_registered_plugin_is_used_as_it_is(found):
    found["DockerPlugin"] = [Reach(machines=[machine()])]
    plugin = make_plugin(name="ours", **DOCKER, attributes={"pids_limit": 99})
    assert list(starter.set_up().document) == ["queues"]
    assert (Queue.objects.get().plugin, Plugin.objects.get().attributes) == (plugin, {"pids_limit": 99})


def test_a_cluster_comes_second_with_its_storage_and_a_free_name(found):
    make_plugin(name="kubernetes")
    needs = {
        "plugin_attributes": {"helper_image": "busybox:1"},
        "queue_attributes": {"workspace_storage_class": "fast"},
    }
    found["KubernetesPlugin"] = [Reach(machines=[machine()], suggestion=Suggestion(**needs))]
    starter.set_up()
    queue = Queue.objects.get()
    assert (queue.plugin.name, queue.attributes["workspace_storage_class"]) == ("kubernetes-2", "fast")
    assert queue.plugin.attributes == needs["plugin_attributes"]


def test_a_queue_that_appears_during_the_search_is_not_overwritten(db, monkeypatch):
    def discover(plugin):
        make_queue(make_plugin(name="theirs", **DOCKER), name="default", description="theirs")
        return [Reach(machines=[machine()])]

    monkeypatch.setattr(starter, "discover", discover)
    with pytest.raises(ConflictError, match="Try again"):
        starter.set_up()
    assert (Queue.objects.get().description, Plugin.objects.get().name) == ("theirs", "theirs")


def test_with_no_runtime_or_no_worker_it_says_what_to_do(found):
    with pytest.raises(ConflictError, match=r"\(docker: no answer; kubernetes: no answer\)\. Start Docker"):
        starter.set_up()
    found["DockerPlugin"] = []
    with pytest.raises(ConflictError, match="Start `resman worker`"):
        starter.set_up()
    assert not Plugin.objects.exists()


def test_a_worker_waits_for_gpus_that_are_still_being_looked_for(monkeypatch):
    monkeypatch.setattr(discovery, "POLL_SECONDS", 0)
    hosts = iter([HostInfo(name="one", warning="looking"), HostInfo(name="one", gpus=(Gpu(id="0", name="L4"),))])
    engine = SimpleNamespace(close=lambda: None, suggest_setup=Suggestion)
    engine.describe = lambda: EngineInfo(identity="a", hosts=(next(hosts),))
    assert [(each.gpus, each.warning) for each in discovery._try_engine(engine).machines] == [(["L4"], "")]


@pytest.mark.parametrize(
    ("names", "default", "chosen", "advice"),
    [("ab", "b", None, ""), ("a", "", "a", ""), ("ab", "", None, "to a or b."), ("", "", None, "no storage class")],
)
def test_workspaces_get_the_clusters_only_storage_class(names, default, chosen, advice):
    marks = {default: {"annotations": {suggestions.DEFAULT_MARK: "true"}}}
    cluster = SimpleNamespace(
        items=lambda path: [{"metadata": {"name": name, **marks.get(name, {})}} for name in names]
    )
    suggested = suggestions.suggest_setup(cluster, [], "busybox:1.37")
    assert suggested.queue_attributes.get("workspace_storage_class") == chosen
    assert [advice in each for each in suggested.advice] == ([True] if advice else [])


@pytest.mark.parametrize(
    ("tags", "chosen"),
    [
        (["1.36 1.28", "1.36 1.28"], "busybox:1.36"),
        (["1.36 1.37", "1.36"], None),
        (["1.36", ""], None),
        (["1.28"], None),
    ],
)
def test_helper_pods_get_a_recent_busybox_that_every_node_holds(tags, chosen):
    images = [tuple(f"docker.io/library/busybox:{tag}" for tag in each.split()) for each in tags]
    nodes = [HostInfo(name="node", images=each) for each in images]
    suggested = suggestions.suggest_setup(SimpleNamespace(items=lambda path: []), nodes, "busybox:1.37")
    assert suggested.plugin_attributes.get("helper_image") == chosen
