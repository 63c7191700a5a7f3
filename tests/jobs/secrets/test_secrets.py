from io import StringIO

import pytest
from django.core import serializers
from django.core.management import CommandError, call_command
from django.test import Client

from jobs import catalogue, control
from jobs.catalogue import credentials
from jobs.execution.assignments import load_assignments
from jobs.execution.containers import container_spec
from jobs.models import Grant, Plugin, Secret, Webhook
from jobs.secrets import rotation
from jobs.util import crypto
from jobs.util.errors import InvalidError
from plugins.errors import CannotRunError
from tests.resman.admin.support import url
from tests.support.api import Api, faults, ok, start
from tests.support.records import (
    DOCKER,
    allow_any_image,
    make_application,
    make_job,
    make_plugin,
    make_queue,
    make_secret,
    make_user,
)

pytestmark = pytest.mark.django_db

LOGIN = {"server": "registry.test", "username": "ci", "password": "hunter2"}


def assignment_of(job):
    return load_assignments(attempt.pk for attempt in start(job))[0]


def secrets_of(job):
    spec = container_spec(assignment_of(job))
    return {name: spec.workload.env[name] for name in spec.secret_variables}


def test_a_value_goes_in_and_never_comes_out():
    api = Api(make_user())
    made = ok(api.post("/secrets", {"name": "key", "value": "hunter2"}))
    path = f"/secrets/{made['id']}"
    replies = [made, ok(api.put(path, {"name": "key", "value": "hunter3"})), ok(api.put(path, {"name": "key"}))]
    replies += [
        ok(api.get(path)),
        ok(api.get("/secrets", limit=10)),
        ok(api.post("/secrets", {"name": "r", "registry": LOGIN})),
    ]
    job = make_job(api.user, secret_env={"KEY": "key"})
    assignment = assignment_of(job)
    spec = container_spec(assignment)

    assert spec.workload.env["KEY"] == "hunter3"
    assert ok(api.get(f"/jobs/{job.pk}"))["secret_env"] == {"KEY": "key"}
    stored = serializers.serialize("json", [job, *job.steps.all(), *job.events.all(), *Secret.objects.all()])
    assert "hunter" not in f"{replies} {stored} {spec!r} {assignment!r}"
    assert api.post("/secrets", {"name": "key", "value": "x"}).status_code == 409
    assert faults(api.put(path, {"name": "renamed"})) == [["body", "name"]]

    assert api.delete(path).status_code == 204
    with pytest.raises(CannotRunError, match=r"the secret key \(for KEY\) has been deleted"):
        container_spec(assignment)


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({}, ["value"]),
        ({"value": "a\0"}, ["value"]),
        ({"value": "é" * 40_000}, ["value"]),
        ({"value": "a", "registry": LOGIN}, ["value"]),
        ({"value": "a", "shared": True}, ["shared"]),
        ({"value": "a", "name": "a b"}, ["name"]),
        ({"value": "a", "queue_id": 10**9}, ["queue_id"]),
        ({"registry": {**LOGIN, "server": "https://registry.test"}}, ["registry", "server"]),
    ],
)
def test_a_bad_secret_is_refused(fields, place):
    assert faults(Api(make_user()).post("/secrets", {"name": "key", **fields})) == [["body", *place]]


def test_who_sees_and_changes_a_secret():
    queue, operator, submitter, other = make_queue(), Api(make_user()), Api(make_user()), Api(make_user())
    Grant.objects.create(queue=queue, user=operator.user, role="operator")
    Grant.objects.create(queue=queue, user=submitter.user, role="submitter")
    body = {"name": "private", "queue_id": queue.pk, "value": "a"}
    assert [each.post("/secrets", body).status_code for each in (other, submitter, operator)] == [422, 403, 200]
    shared, own = make_secret(queue, "shared", shared=True), make_secret(other.user, "own")

    seen = [{each["name"] for each in ok(api.get("/secrets", limit=10))} for api in (operator, submitter, other)]
    assert seen == [{"private", "shared"}, {"shared"}, {"own"}]
    assert operator.delete(f"/secrets/{own.pk}").status_code == 404
    assert [each.delete(f"/secrets/{shared.pk}").status_code for each in (other, submitter, operator)] == [
        404,
        403,
        204,
    ]
    catalogue.delete(queue)
    assert list(Secret.objects.all()) == [own]


def test_an_operator_shares_only_a_value_that_they_know():
    queue, operator = make_queue(), Api(make_user())
    Grant.objects.create(queue=queue, user=operator.user, role="operator")
    path, body = f"/secrets/{make_secret(queue, 'key').pk}", {"name": "key", "shared": True}
    assert faults(operator.put(path, body)) == [["body", "shared"]]
    assert ok(operator.put(path, {**body, "value": "known"}))["shared"]
    assert ok(operator.put(path, body))["shared"]


@pytest.mark.parametrize("lent", ["your own secret key", "a token that acts as you"])
def test_a_rerun_gives_anothers_job_nothing_of_the_callers(lent, settings):
    settings.RESMAN_CONTAINER_API_URL = "http://resman.test"
    queue, application, operator, submitter = make_queue(), make_application(), Api(make_user()), Api(make_user())
    for api, role in ((operator, "operator"), (submitter, "submitter")):
        Grant.objects.create(queue=queue, user=api.user, role=role)
        make_secret(api.user, "key")
    job = make_job(submitter.user, queue, application, secret_env={"KEY": "key"} if "secret" in lent else {})
    if "token" in lent:
        config = queue.runtime_configs.get()
        config.attributes["api_access"] = True
        config.save()
    control.cancel([job.pk], "submitter")

    refused = operator.post(f"/jobs/{job.pk}/rerun", {})
    assert refused.status_code == 403
    assert lent in refused.json()["detail"]
    ok(submitter.post(f"/jobs/{job.pk}/rerun", {}))


def test_a_submitter_names_only_their_own_and_the_shared():
    queue, submitter = make_queue(), make_user()
    make_secret(submitter, "mine", "1")
    shared = make_secret(queue, "shared", "2", shared=True)
    make_secret(queue, "private")
    make_secret(make_user(), "theirs")
    make_secret(make_queue(), "elsewhere", shared=True)

    assignment = assignment_of(make_job(submitter, queue, secret_env={"A": "mine", "B": "shared"}))
    assert container_spec(assignment).workload.env.items() >= {"A": "1", "B": "2"}.items()
    for name in ("private", "theirs", "elsewhere"):
        with pytest.raises(InvalidError, match=f"secret_env.A: You have no secret named {name}"):
            make_job(submitter, queue, secret_env={"A": name})
    Secret.objects.filter(pk=shared.pk).update(shared=False)
    with pytest.raises(CannotRunError, match="is not shared"):
        container_spec(assignment)


def test_what_is_configured_comes_from_the_queue_in_layers():
    queue, submitter = make_queue(secret_env={"A": "key", "B": "key"}, env={"C": "plain"}), make_user()
    make_secret(submitter, "key", "the submitter's")
    with pytest.raises(InvalidError, match=f"queue_id: Queue {queue} has no secret named key"):
        make_job(submitter, queue)
    make_secret(queue, "key", "the queue's")
    job = make_job(submitter, queue, make_application(secret_env={"C": "key"}), env={"B": "plain"})
    assert secrets_of(job) == {"A": "the queue's", "C": "the queue's"}


@pytest.mark.parametrize("own", [{"attributes": {"command": ["env"]}}, {"workdir": True}])
def test_an_applications_secret_is_not_for_a_submitters_own_program(own):
    queue = make_queue(attributes={"allowed_images": ["*"]})
    make_secret(queue, "key")
    with pytest.raises(InvalidError, match="may not name their own image, command or workdir"):
        make_job(None, queue, make_application(secret_env={"A": "key"}), **own)


def test_a_workdir_is_only_for_an_image_in_which_submitters_may_run_what_they_like():
    queue = make_queue(make_plugin(**DOCKER), attributes={"allowed_images": ["python:*"]})
    with pytest.raises(InvalidError, match=r"its own workdir only where its image \(busybox:lab\) matches"):
        make_job(None, queue, workdir=True)
    assert make_job(None, allow_any_image(queue), workdir=True).workdir


def test_a_login_serves_only_as_a_login_to_its_registry():
    queue, submitter = make_queue(make_plugin(**DOCKER)), make_user()
    make_secret(submitter, "login", registry=LOGIN)
    with pytest.raises(InvalidError, match="is a registry login, not a value"):
        make_job(submitter, queue, secret_env={"A": "login"})
    with pytest.raises(InvalidError, match="busybox:lab is not from there"):
        make_job(submitter, queue, attributes={"registry_secret": "login"})


def test_a_put_that_knows_no_secrets_keeps_them():
    application, api = make_application(secret_env={"A": "key"}), Api(make_user(is_superuser=True))
    ok(api.put("/applications", {"name": application.name, "version": "1"}))
    assert ok(api.get(f"/applications/{application.pk}"))["secret_env"] == {"A": "key"}


def test_the_admin_takes_a_value_and_shows_none():
    client = Client()
    client.force_login(user := make_user(is_staff=True))
    refused = client.post(url(Secret, "add"), {"name": "a b", "value": "hunter2"})
    assert "made of letters" in refused.text
    assert client.post(url(Secret, "add"), {"name": "key", "value": "hunter2\r\nend"}).status_code == 302
    page = url(Secret, "change", Secret.objects.get(owner=user).pk)
    assert client.post(page, {}).status_code == 302
    assert crypto.decrypt(Secret.objects.get().encrypted_value) == "hunter2\nend"
    assert "hunter2" not in refused.text + client.get(page).text


def test_after_a_rotation_the_old_key_can_go(settings):
    settings.RESMAN_ENCRYPTION_KEYS = ["lost"]
    lost = make_secret(make_user(), "lost")
    settings.RESMAN_ENCRYPTION_KEYS = ["old"]
    job = make_job(make_secret(make_user(), "key", "1").owner, secret_env={"A": "key"})
    plugin = make_plugin(**DOCKER, attributes={"registries": {"registry.test": {"username": "ci", "password": "2"}}})
    Webhook.objects.create(
        owner=job.owner, encrypted_url=crypto.encrypt("https://hooks.test"), encrypted_secret=crypto.encrypt("3")
    )

    settings.RESMAN_ENCRYPTION_KEYS = ["new", "old"]
    with pytest.raises(CommandError, match=rf"secrets with the ids \[{lost.pk}\]"):
        call_command("rotate_keys", stdout=StringIO())
    settings.RESMAN_ENCRYPTION_KEYS = ["new"]

    rotated = Plugin.objects.get(pk=plugin.pk)
    assert secrets_of(job) == {"A": "1"}
    assert [*credentials.opened(rotated.encrypted_credentials).values()] == ["2"]
    assert rotated.updated_at == plugin.updated_at
    assert crypto.decrypt(Webhook.objects.get().encrypted_secret) == "3"
    assert crypto.decrypt(Webhook.objects.get().encrypted_url) == "https://hooks.test"


def test_no_encrypted_column_is_left_out_of_a_rotation():
    columns = {(model, each.name) for model in Secret._meta.apps.get_models() for each in model._meta.fields}
    encrypted = {(model, name) for model, name in columns if name.startswith("encrypted_")}
    assert encrypted == {(model, name) for model, name, _ in rotation.ENCRYPTED_COLUMNS}
