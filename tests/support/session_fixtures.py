import pytest

from jobs import control
from resman.api.terminal import keepalive
from tests.support.api import serving
from tests.support.engine import await_job
from tests.support.flows import ANY_IMAGE
from tests.support.inside import Laptop
from tests.support.records import make_job, make_queue, make_runtime_config, make_user


@pytest.fixture
def job(worker_service, monkeypatch):
    """It runs as a process on this machine, until the test ends."""
    monkeypatch.setattr(keepalive, "RECHECK_SECONDS", 0.1)
    config = make_runtime_config(make_queue(attributes=ANY_IMAGE), attributes={"command": ["sleep", "300"]})
    job = make_job(make_user(is_staff=True), config.queue, config.application, env={"PLACE": "inside"})
    yield await_job(job, status="running")
    control.cancel([job.pk], "the test")
    await_job(job)


@pytest.fixture
def server(transactional_db, caplog):
    with serving() as origin:
        yield origin
    assert [each.getMessage() for each in caplog.get_records("call") if each.exc_info] == []


@pytest.fixture
def laptop(job, server, tmp_path):
    """That of the job's owner."""
    (folder := tmp_path / "laptop").mkdir()
    return Laptop(server, job.owner, folder)
