"""A simulated restricted queue, with a marker of its own in each field that only some may read."""

from dataclasses import dataclass

from django.contrib.auth.models import Group
from django.db.models import Model
from django.test import Client

from jobs import control, models
from jobs.catalogue import grants
from jobs.flows import exposed_ports
from jobs.flows.building import resolve_launch
from jobs.state.admission import admit_waiting_jobs
from jobs.webhooks import subscriptions
from jobs.workspaces.uploading import Upload
from tests.resman.admin.support import as_a_browser_sends, url
from tests.resman.api.node.support import starts
from tests.support.flows import attempt_of, definition, flow_queue, make_flow, run_op
from tests.support.inputs import make_input
from tests.support.outputs import add_outputs
from tests.support.records import make_application, make_job, make_queue, make_runtime_config
from tests.support.schedules import add_schedule_rows

FILE = "data"
OP = "main"


@dataclass
class Marked:
    markers: dict[str, str]  # by field
    rows: list[Model]


class _Markers(dict):
    def __missing__(self, field):
        return self.setdefault(field, f"marker{len(self):02}x")


def mark_fields(world):
    """`world` is from `make_closed_queue`. Its stranger and its viewer get to view the queue on which a child runs."""
    mark, owner = _Markers(), world.users["owner"]
    queue = flow_queue(env={"OF_QUEUE": mark["queue env"]})
    for grant in world.queue.grants.all():
        grants.give(queue, grant.role, user=grant.user, group=grant.group)
    base = make_application(env={"OF_BASE": mark["inherited env"], "SET_ANEW": mark["overridden env"]})
    application = make_application(parent=base, env={"OF_APPLICATION": mark["application env"]})
    config = make_runtime_config(queue, application, env={"SET_ANEW": mark["config env"]})
    stored = make_input(owner, a=b"a")
    models.FileSet.objects.filter(pk=stored.pk).update(name=mark["input name"])
    job = make_job(owner, queue, application, env={"OF_JOB": mark["job env"]}, inputs=[{"id": stored.key}])
    flow, ended_flow = _flow(queue, owner, mark), _flow(queue, owner, mark, with_credentials=True)
    control.cancel([ended_flow.pk], by="a test")
    admit_waiting_jobs()
    resolve_launch(attempt_of(flow, OP))
    starts(flow, OP)
    [endpoint] = exposed_ports.endpoints_of(flow)
    mark["endpoint"] = endpoint.id.lower()

    webhook = models.Webhook(owner=owner)
    subscriptions.save(
        owner, webhook, url=f"https://hooks.test/{mark['webhook']}", secret=None, queue_id=None, statuses=[]
    )
    models.RunnerPool.objects.update(env={"OF_POOL": mark["pool env"]})
    rows = [queue, base, application, config, job, flow, ended_flow, flow.flow, ended_flow.flow]
    rows.append(make_job(owner, queue, application, params={"lr": [mark["param"]]}, hold=True))
    rows += add_schedule_rows(job, "marked", env={"OF_SCHEDULE": mark["schedule env"]})
    rows += [*job.steps.all(), *flow.steps.all(), stored]
    rows += [models.Exposure.objects.get(operation__flow=flow.pk), flow.flow.operations.get(), webhook]
    rows += [*_family(world, queue, mark), _grant_in_the_admin(world, queue, mark)]
    return Marked(dict(mark), rows)


def _flow(queue, owner, mark, with_credentials=False):
    """Credentials keep an operator from rerunning it, and so from reading its `env`."""
    env = {"OF_OP": mark["op env"], "BUILT": "a-%%global.variables.word%%"}
    defaults = {"env": {"OF_ALL": mark["global env"]}, "variables": {"word": mark["variable"]}}
    logistics = {}
    if with_credentials:
        env |= {"API_KEY": mark["credential"], "OF_OP": mark["env beside credentials"]}
        logistics["receive"] = {"type": "api", "args": {"endpoint": f"https://{mark['logistics']}.hooks.test/"}}
    op = run_op(OP, env=env, expose=80, execution={"group": OP})
    whole = definition(op, logistics=logistics, **{"global": defaults})
    return make_flow(queue, owner=owner, definition=whole, env={"OF_FLOW": mark["flow env"]})


def _family(world, queue, mark):
    """The parent is on hold, so its files are in the database and no worker need fetch them."""
    owner, other = world.users["owner"], make_queue(queue.plugin)
    grants.give(other, "submitter", user=owner)
    for name in ("stranger", "viewer"):
        grants.give(other, "viewer", user=world.users[name])
    parent = make_job(owner, queue, workspace=True, hold=True)
    for path in (FILE, mark["file name"]):
        upload = Upload(parent, path, 0)
        upload.add(mark["file content"].encode())
        upload.finish()
    child = make_job(owner, other, parent_job_id=parent.pk, hold=True)
    assert child.workspace_id == parent.workspace_id
    for job in (parent, child):
        add_outputs(job, {FILE: mark["output content"].encode(), f"out/{mark['output name']}": b""})
    transfer = parent.workspace.transfers.get(path=mark["file name"])
    return parent, child, parent.workspace, transfer, transfer.parts.get(), transfer.entries.get()


def _grant_in_the_admin(world, queue, mark):
    """Through the queue's page, so that its History has an entry."""
    group, client, page = Group.objects.create(name=mark["grant"]), Client(), url(models.Queue, "change", queue.pk)
    client.force_login(world.users["admin"])
    form = as_a_browser_sends(client.get(page))
    count = int(form["grants-INITIAL_FORMS"][0])
    form |= {"grants-TOTAL_FORMS": count + 1, f"grants-{count}-group": group.pk, f"grants-{count}-role": "viewer"}
    assert client.post(page, form).status_code == 302
    return queue.grants.get(group=group)
