"""What bounds uploads over HTTP, in the database and in memory."""

import pytest

from jobs.models import Transfer, TransferBlock
from resman.api.resources import file_streams
from tests.support.records import make_job
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def test_an_upload_past_its_owner_s_limit_is_a_413_that_leaves_nothing(http, settings):
    settings.RESMAN_UPLOAD_BYTES_PER_USER = 10
    job = make_job(workspace=True)
    for body in (b"x" * 11, iter([b"x" * 6] * 2)):
        reply = http.put(f"/jobs/{job.pk}/files/a", content=body)
        assert (reply.status_code, "RESMAN_UPLOAD_BYTES_PER_USER" in reply.text) == (413, True)
    assert not Transfer.objects.exists()


def test_uploads_in_parallel_gather_smaller_blocks(http, monkeypatch):
    monkeypatch.setattr(file_streams, "GATHERED_BYTES", 8)
    monkeypatch.setattr(file_streams, "LEAST_BLOCK_BYTES", 1)
    job = make_job(workspace=True)

    def put(name, *parts):
        return http.put(f"/jobs/{job.pk}/files/{name}", content=(part() for part in parts)).raise_for_status()

    def once_a_block_of(name, then):
        wait_for(TransferBlock.objects.filter(transfer__path=name).exists, f"a block of {name}")
        return then()

    def second():
        put("second", lambda: b"1234", lambda: once_a_block_of("second", lambda: b"5"))
        return b"9"

    put("first", lambda: b"12345678", lambda: once_a_block_of("first", second))
    assert http.get(f"/jobs/{job.pk}/files/second").content == b"12345"
