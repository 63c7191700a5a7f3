"""The commands for users, groups, grants, the catalogue, webhooks and pools, and the client's calls under them."""

import json

from django.contrib.auth.models import User

from jobs.models import Job, Plugin, Queue, RunnerPool, RuntimeConfig, Webhook
from jobs.util import crypto
from jobs.webhooks import signing
from tests.support.api import exits, start
from tests.support.pools import pool_queue
from tests.support.records import make_application, make_job, make_queue, make_runtime_config, make_user


def test_users_and_groups(by_admin, as_user):
    by_admin("groups", "create", "vision")
    assert "There is no group named vison" in by_admin("users", "create", "ada", "-g", "vison", code=1).stderr
    made = by_admin.json("users", "create", "ada", "--email", "ada@example.org", "--staff", "-g", "vision")
    assert (made["groups"], made["staff"], made["administrator"]) == (["vision"], True, False)
    by_admin("users", "create", "007")
    assert "exists" in by_admin("users", "create", "007", code=1).stderr
    changed = by_admin.json("users", "update", "ada", "--no-staff")
    assert (changed["email"], changed["staff"]) == ("ada@example.org", False)
    assert "last administrator" in by_admin("users", "update", "admin", "--no-administrator", code=1).stderr
    assert by_admin.json("users") == by_admin.json("users", "list")
    assert [it["USER"] for it in by_admin.table("users", "--filter", "not administrator")] == ["ada", "007"]

    assert by_admin.json("groups", "add", "vision", "007", "admin")["members"] == ["007", "ada", "admin"]
    assert "There is no user 'nobody'" in by_admin("groups", "remove", "vision", "ada", "nobody", code=1).stderr
    by_admin("groups", "remove", "vision", "admin")
    by_admin("groups", "rename", "vision", "sight")
    assert by_admin.table("groups") == [{"GROUP": "sight", "MEMBERS": "007,ada"}]
    assert by_admin.completions("groups", "add", "sight", "ad") == ["ada", "admin"]
    assert by_admin.completions("groups", "de") == ["delete"]
    [left] = by_admin.table("audit", "--actor", "admin", "--since", "1h", "--filter", "action eq 'leave'")
    assert (left["NAME"], left["CHANGES"]) == ("admin", 'group: "vision" -> null')

    ada = as_user(User.objects.get(username="ada"))
    assert ada.facts("whoami") == {"User": "ada", "Address": ada.env["RESMAN_URL"], "Groups": "sight"}
    assert "administrator" in ada("users", code=1).stderr
    make_job(ada.user, name="train")
    assert "Give --yes" in by_admin("users", "deactivate", "ada", code=1).stderr
    assert Job.objects.get().is_live
    assert "Ended jobs (1): train" in by_admin("users", "deactivate", "ada", "--yes").stderr
    assert by_admin.json("users", "activate", "ada")["active"]
    by_admin("groups", "delete", "sight")
    assert by_admin.json("groups") == []


def test_a_grant_keeps_the_limits_that_are_not_given(by_admin, as_user):
    make_queue(name="gpu")
    make_queue(name="cpu")
    ada, grant = as_user(make_user("ada")), ("grants", "add", "gpu", "submitter", "--user", "ada")
    by_admin("grants", "add", "gpu", "viewer", code=2)
    assert "gpu is now restricted" in by_admin(*grant, "--cpu", "8", "--gpu-hours", "0", "--replicas", "3").stderr
    assert by_admin(*grant, "--gpu", "2").stderr == ""
    [row] = by_admin.table("grants")
    assert list(row.values()) == ["gpu", "ada", "-", "submitter", "8 CPU, 2 GPU, 3 replicas, 0 GPU-hours a month"]
    cleared = by_admin.json(*grant, "--clear-limits", "--memory", "2Gi")
    assert (cleared["maximum_resources_per_owner"], cleared["monthly_budget_per_owner"]) == ({"memory_gb": 2}, None)

    assert ada.facts("whoami")["Roles"] == "submitter of gpu, submitter of cpu"
    assert ada.json("grants") == []
    ada("grants", "-q", "gpu", code=1)
    assert "no grant for group vision" in by_admin("grants", "remove", "gpu", "--group", "vision", code=1).stderr
    assert "stays restricted" in by_admin("grants", "remove", "gpu", "--user", "ada").stderr
    assert [it["NAME"] for it in ada.table("queues")] == ["cpu"]


def test_the_catalogue_is_paused_and_deleted(by_admin):
    queue, application = make_queue(name="gpu"), make_application(name="train")
    [attempt] = start(make_job(make_user("ada"), queue, application))
    owners = {it["OWNER"]: it["REPLICAS"] for it in by_admin.table("queues", "usage", "gpu")}
    assert (owners["ada"], owners["(everyone)"].partition("/")[0]) == ("1", "1")
    by_admin("queues", "pause", "gpu", "absent", code=1)
    assert Queue.objects.get().state == "open"
    for command, state in {"pause": "paused", "drain": "draining", "resume": "open"}.items():
        by_admin("queues", command, "gpu")
        assert by_admin.json("queues")[0]["state"] == state
    by_admin("queues", "delete", "gpu", "--yes", code=1)  # it has a live job
    exits(attempt, 0)

    assert [it["NAME"] for it in by_admin.table("applications")] == ["train"]
    assert by_admin.facts("applications", "suggest", "train").keys() == {"Reason"}
    by_admin("applications", "delete", "train", "-q", "gpu", "--yes")
    assert (RuntimeConfig.objects.current().count(), len(by_admin.json("applications"))) == (0, 1)
    by_admin("applications", "delete", "train:1", "--yes")
    assert "with its secrets" in by_admin("queues", "delete", "gpu", code=1).stderr
    by_admin("queues", "delete", "gpu", "--yes")
    assert by_admin.json("applications") == by_admin.json("queues") == []
    spare = make_queue()
    by_admin("queues", "delete", spare.pk, "--yes")
    by_admin("plugins", "delete", "..", "--yes", code=1)
    by_admin("plugins", "delete", spare.plugin.name, "--yes")
    assert [it["NAME"] for it in by_admin.table("plugins")] == [Plugin.objects.current().get().name]


def test_a_webhook_keeps_what_an_update_leaves_out(by_admin, endpoint):
    queue, url = make_queue(name="gpu"), f"{endpoint.url}/200"
    secret = by_admin("webhooks", "create", "-", "-q", "gpu", "-s", "failed", stdin=f"{url}\n").stdout.strip()
    webhook = Webhook.objects.get()
    exits(*start(make_job(queue=queue)), 1)
    assert [(it["TYPE"], it["STATUS"]) for it in by_admin.table("webhooks", "deliveries", webhook.pk)] == [
        ("job.failed", "pending")
    ]
    by_admin("webhooks", "update", webhook.pk, "-s", "succeeded")
    assert list(by_admin.table("webhooks")[0].values())[1:] == ["admin", "gpu", "succeeded", url]
    assert crypto.decrypt(Webhook.objects.get().encrypted_secret) == secret

    other = signing.new_secret()
    changed = by_admin.json("webhooks", "update", webhook.pk, "--all-queues", "--secret-file", "-", stdin=f"{other}\n")
    assert (changed["queue_id"], changed["statuses"]) == (None, ["succeeded"])
    assert crypto.decrypt(Webhook.objects.get().encrypted_secret) == other
    by_admin("webhooks", "delete", webhook.pk)
    assert by_admin.json("webhooks") == []


def test_a_pool_keeps_what_a_change_leaves_out(by_admin):
    queue = pool_queue()
    make_runtime_config(queue, make_application(name="agent"))
    by_admin("stores", "create", "math")
    assert "A new pool needs --queue, --app and --max." in by_admin("pools", "set", "math", "--max", 2, code=2).stderr
    assert "no store" in by_admin("pools", "set", "maths", "--max", 2, code=1).stderr
    flags = ("-q", queue.name, "--app", "agent", "--max", 8, "--idle", "5m", "-e", "MODEL=small")
    by_admin("pools", "set", "math", *flags, "--", "--verbose", "a b")
    by_admin("pools", "set", "math", "--max", 0)
    facts = by_admin.facts("pools", "describe", "math")
    assert [facts[label] for label in ("Application", "Arguments", "Environment", "Runners", "Idle time")] == [
        *("agent:1", "--verbose 'a b'", "MODEL=small", "0, of 0 to 0", "300 s")
    ]
    assert [(it["STORE"], it["QUEUE"]) for it in by_admin.table("pools")] == [("math", queue.name)]
    by_admin("pools", "delete", "math")
    assert not RunnerPool.objects.exists()


def test_any_route_can_be_called(by_admin):
    made = json.loads(by_admin("api", "/groups", "-f", "-", stdin='{"name": "é"}'.encode("utf-16")).stdout)
    by_admin("api", f"/groups/{made['id']}", "-X", "patch", "-d", '{"add": ["admin"]}')
    assert json.loads(by_admin("api", "/groups?limit=5").stdout) == [made | {"name": "é", "members": ["admin"]}]
    assert by_admin("api", "/usage?format=csv").stdout.startswith("attempts,")
    assert "The body is not JSON" in by_admin("api", "/groups", "-d", "{name}", code=2).stderr
    assert json.loads(by_admin("api", "/api/resources/v1/me").stdout)["username"] == "admin"
    for no_route in (f"{by_admin.env['RESMAN_URL']}/groups", "//groups", "/groups\r"):
        by_admin("api", no_route, code=2)
    assert "There is no group 0" in by_admin("api", "/groups/0", code=1).stderr
