import json

import pytest

from jobs import catalogue
from jobs.models import Step
from plugins.values import Mount
from tests.support.records import DOCKER, make_application, make_job, make_plugin, make_queue, make_runtime_config
from tests.support.refusals import refused
from tests.support.stand_in_plugin import STAND_IN

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("stand_in_installed")]

ANY_IMAGE = {"attributes": {"allowed_images": ["*"]}}


def workload(*, plugin=None, queue=None, application=None, config=None, **request):
    queue = make_queue(make_plugin(**STAND_IN | (plugin or {})), **queue or {})
    application = make_application(**application or {})
    make_runtime_config(queue, application, **{"attributes": {"image": "a:1"}} | (config or {}))
    return Step.objects.get(job=make_job(queue=queue, application=application, **request)).workload


def test_later_environments_win():
    layers = ["queue", "grandparent", "parent", "application", "config", "job"]
    env = {layer: dict.fromkeys(layers[index:], layer) for index, layer in enumerate(layers)}
    parent = make_application(env=env["parent"], parent=make_application(env=env["grandparent"]))
    resolved = workload(
        queue={"env": env["queue"] | {"NVIDIA_VISIBLE_DEVICES": "all"}},
        application={"env": env["application"], "parent": parent},
        config={"env": env["config"]},
        env=env["job"] | {"RESMAN_STORAGES": "mine"},
    )
    assert resolved.env == {layer: layer for layer in layers} | {"RESMAN_STORAGES": "[]"}


def test_the_command_is_the_nearest_one():
    parent = make_application(attributes={"kpis": []}, parent=make_application(attributes={"command": ["eldest"]}))
    application = {"parent": parent, "attributes": {"command": ["application"]}}
    config = {"attributes": {"image": "a:1", "command": ["config"]}}
    assert workload().command == ()
    assert workload(application={"parent": parent}).command == ("eldest",)
    assert workload(application=application).command == ("application",)
    assert workload(application=application, config=config).command == ("config",)
    assert workload(queue=ANY_IMAGE, config=config, attributes={"command": ["job"]}).command == ("job",)


def test_arguments_and_the_grace_period_pass_unchanged():
    arguments = ["$HOME", "a b", "", "é\n"]
    resolved = workload(arguments=arguments, stop_grace_seconds=0)
    assert (resolved.arguments, resolved.stop_grace_seconds) == (tuple(arguments), 0)
    assert workload().stop_grace_seconds == 10


def test_all_strings_together_must_fit_exec():
    with refused("arguments", saying="the most is 1,048,576"):
        workload(queue={"env": {"A": "a" * 100_000}}, arguments=["a" * 100_000] * 10)


@pytest.mark.parametrize(
    ("attributes", "policy"),
    [
        ({"image": "a"}, "always"),
        ({"image": "a:latest"}, "always"),
        ({"image": "localhost:5000/a"}, "always"),
        ({"image": "a:1"}, "if_missing"),
        ({"image": "a@sha256:" + "0" * 64}, "if_missing"),
        ({"image": "a", "pull_policy": "IfNotPresent"}, "if_missing"),
        ({"image": "a", "pull_policy": "NEVER"}, "never"),
        ({"image": "a:1", "pull_policy": "Always"}, "always"),
    ],
)
def test_the_pull_policy(attributes, policy):
    assert workload(config={"attributes": attributes}).pull_policy == policy


def test_the_working_directory():
    own = {"attributes": {"image": "a:1", "working_dir": "/own"}}
    assert workload().working_dir == "/jobs"
    assert workload(config=own).working_dir == "/own"
    assert workload(config={"attributes": {"image": "a:1", "working_dir": ""}}).working_dir == ""
    assert workload(queue=ANY_IMAGE, config=own, attributes={"image": "b"}).working_dir == ""


def test_shared_memory_is_half_the_memory_unless_named():
    config = {"attributes": {"image": "a:1", "shm_size_gb": 3}}
    assert workload().shm_bytes is None
    assert workload(resources_requested={"memory_gb": 4}).shm_bytes == 2 * 1024**3
    assert workload(config=config, resources_requested={"memory_gb": 4}).shm_bytes == 3 * 1024**3
    assert workload(config=config, attributes={"shm_size_gb": 1}).shm_bytes == 1024**3


def test_mounts_and_storages():
    storages = [{"source": "sets", "path": "/sets", "read_only": True, "kind": "nfs"}, {"bucket": "b"}, "é"]
    resolved = workload(
        queue={"storages": storages, "attributes": {"mount": {"cache": "/cache", "old": "/data/"}}},
        config={"attributes": {"mount": {"new": {"path": "/data", "read_only": True}}}},
    )
    assert set(resolved.mounts) == {
        Mount(source="sets", path="/sets", read_only=True),
        Mount(source="cache", path="/cache"),
        Mount(source="new", path="/data", read_only=True),
    }
    assert json.loads(resolved.env["RESMAN_STORAGES"]) == storages


def test_docker_judges_host_paths_and_needs_an_image():
    plugin = DOCKER | {"attributes": {"allowed_host_paths": ["/srv"]}}
    assert workload(plugin=plugin, queue={"attributes": {"mount": {"/srv/a": "/a"}}}).mounts[0].source == "/srv/a"
    with refused("mounts", saying="allowed_host_paths"):
        workload(plugin=plugin, queue={"attributes": {"mount": {"/srv/../opt": "/a"}}})
    with refused("image", saying="image"):
        workload(plugin=plugin, config={"attributes": None})


def test_the_network_and_ports():
    resolved = workload(config={"attributes": {"network": "team", "ports": [80, 81, 80]}, "service_port": 82})
    assert (resolved.network, resolved.ports) == ("team", (80, 81, 82))
    assert workload(queue={"attributes": {"network": "team"}}).network == "team"


def test_a_job_picks_nothing_of_the_host():
    grabs = {"mount": {"data": "/a"}, "network": "host", "ports": [22], "namespace": "other"}
    queue = {"attributes": {"namespace": "team"}}
    for key, value in (grabs | {"working_dir": "/", "allowed_images": ["*"]}).items():
        with refused("attributes", key, saying="has no effect on a job"):
            workload(queue=queue, attributes={key: value})
    resolved = workload(queue=queue, attributes={"privileged": True})
    assert resolved == workload(queue=queue)
    assert resolved.scope == "team"


def test_a_job_names_an_image_or_a_command_only_where_the_image_is_allowed():
    queue = {"attributes": {"allowed_images": ["team/*"]}}
    assert workload(queue=queue, attributes={"image": "team/b:1"}).image == "team/b:1"
    with refused("attributes", "image", saying="(none)"):
        workload(attributes={"image": "a:1"})
    with refused("attributes", "image", saying="(team/*)"):
        workload(queue=queue, attributes={"image": "other/b"})
    with refused("attributes", "command", saying="(a:1)"):
        workload(queue=queue, attributes={"command": ["sh"]})


def test_a_later_edit_does_not_change_a_job():
    job = make_job(queue=make_queue(env={"A": "before"}))
    job.queue.env = {"A": "after"}
    catalogue.save(job.queue)
    assert Step.objects.get().workload.env["A"] == "before"
