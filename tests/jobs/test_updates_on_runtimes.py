"""A job that is changed, through a real web process and worker."""

import pytest

from resman.accounts import tokens
from resman.client import Client
from tests.support.api import serving
from tests.support.records import make_queue, make_user

pytestmark = pytest.mark.slow

ANY_IMAGE = {"allowed_images": ["*"]}


@pytest.mark.parametrize("workspace_queue", ["kubernetes"], indirect=True)
def test_a_job_moves_from_docker_to_kubernetes_with_its_files(
    workspace_queue, docker_plugin, kubernetes_lab, worker_service, tmp_path
):
    workspace_queue.attributes |= ANY_IMAGE
    workspace_queue.save()
    first = make_queue(docker_plugin, attributes=ANY_IMAGE)
    (folder := tmp_path / "project").mkdir()
    (folder / "sent").write_text("sent ")
    script = 'cat sent uploaded; test -n "$KUBERNETES_SERVICE_HOST"'
    with serving() as origin, Client(origin, tokens.issue(make_user(), "test")[1]) as client:
        runs = {"image": kubernetes_lab.image, "command": ["sh", "-c", script], "workdir": folder}
        job = client.submit("moved", queue=first.pk, hold=True, **runs)
        client.upload(job, b"uploaded", "uploaded")
        client.update(job, queue=workspace_queue.pk, memory_gb=0.125, hold=False)
        assert client.wait(job, 120).succeeded
        assert b"".join(client.logs(job)).strip() == b"sent uploaded"
