"""Transfers under slow readers, dying workers and absent storage, on the process runtime."""

import random
from contextlib import ExitStack, closing
from datetime import timedelta
from threading import Event

import httpx
import pytest
from django.db.models import F

from jobs.execution import transfer_turns, transfer_worker, workspace_manager
from jobs.execution.launching import AWAITING_STORAGE
from jobs.execution.transfer_turns import Turns
from jobs.hosts.liveness import seconds_ago
from jobs.models import Attempt, Blob, BlobContent, Transfer, TransferPart
from jobs.storage import BlobLostError
from jobs.workspaces import downloading, relaying
from jobs.workspaces.downloading import Download
from jobs.workspaces.transfers import sweep_transfers
from jobs.workspaces.uploading import Upload
from plugins.errors import UnreachableError
from plugins.process.workspaces import Folders
from tests.support.api import ok, refused
from tests.support.engine import await_job, output_of, run_script, running_worker
from tests.support.records import make_job, make_plugin, make_queue, make_user
from tests.support.tars import tar_of, tree_of
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]

MIB = 1024**2
LARGE = random.Random(1).randbytes(3 * MIB)


@pytest.fixture
def queue(folder_storage, quick_timers, monkeypatch, tmp_path):
    monkeypatch.setattr(workspace_manager, "LOOK_SECONDS", 0.05)
    return make_queue(make_plugin(attributes={"state_dir": str(tmp_path / "state")}))


def job_with(queue, script="true"):
    return await_job(run_script(queue, f'cd "$RESMAN_WORKSPACE"; {script}', workspace=True))


def child_of(job, script):
    return run_script(job.queue, f'cd "$RESMAN_WORKSPACE"; {script}', owner=job.owner, parent_job_id=job.pk)


def sent(job, path, content):
    """An upload whose client does not wait for it."""
    upload = Upload(job, path, 0)
    upload.add(content)
    upload.finish()
    return upload


def read_all(download):
    blocks = []
    while block := wait_for(lambda: [each] if (each := download.read()) is not None else None, "a block")[0]:
        blocks.append(block)
    return b"".join(blocks)


class BreakingRuntime:
    """Copies one file of an archive in and fails, as a runtime without drafts would, until it is mended."""

    def __init__(self, monkeypatch):
        self.tries, self.is_mended, unpack = 0, False, Folders.unpack

        def breaking(folders, workload, blocks):
            if self.is_mended:
                return unpack(folders, workload, blocks)
            next(iter(blocks))
            unpack(folders, workload, [tar_of({"a": b"half"})])
            self.tries += 1
            raise UnreachableError("the engine went away")

        monkeypatch.setattr(Folders, "unpack", breaking)


def test_an_upload_that_broke_off_is_redone_before_later_ones_and_before_any_container(queue, http, monkeypatch):
    runtime = BreakingRuntime(monkeypatch)
    with running_worker("first"):
        job = job_with(queue)
        reply = http.put(f"/jobs/{job.pk}/archive", content=tar_of({"a": b"whole ", "b": b"older"}))
        assert (refused(reply), "will be copied in" in reply.text) == (503, True)
        later, child = sent(job, "b", b"newer"), child_of(job, "cat a")
        wait_for(child.attempts.filter(message__contains="the engine went away").exists, "the child to wait")
        assert not later.poll()
    Transfer.objects.filter(is_archive=True).update(wanted_at=seconds_ago(3600))
    sweep_transfers()
    runtime.is_mended = True
    with running_worker("second"):
        assert output_of(await_job(child)) == b"whole "
        wait_for(later.poll, "the later upload")
        assert http.get(f"/jobs/{job.pk}/files/b").content == b"newer"


def test_what_a_killed_worker_left_is_redone_if_it_is_an_upload_and_else_ended(queue, worker_service):
    job = job_with(queue)
    Transfer.objects.create(workspace=job.workspace, kind="download", state="working", path="a")
    wait_for(Transfer.objects.filter(state="failed", message="its worker stopped").exists, "the download to end")
    wait_for(sent(job, "b", b"whole").poll, "the upload")
    assert await_job(child_of(job, "echo half > b")).status == "succeeded"
    Transfer.objects.filter(path="b").update(state="working")
    assert output_of(await_job(child_of(job, "cat b"))) == b"whole"


def test_while_storage_is_away_requests_get_503_and_a_job_waits(queue, folder_storage, worker_service, http):
    job = run_script(queue, 'cat "$RESMAN_WORKSPACE/a"', workspace=True, hold=True)
    ok(http.put(f"/jobs/{job.pk}/archive", content=tar_of({"a": b"kept"})))
    with folder_storage.away():
        replies = http.get(f"/jobs/{job.pk}/archive"), http.put(f"/jobs/{job.pk}/files/b", content=b"x")
        assert [refused(each) for each in replies] == [503, 503]
        ok(http.post(f"/jobs/{job.pk}/release"))
        wait_for(job.attempts.filter(message=AWAITING_STORAGE).exists, "the job to wait")
    assert output_of(await_job(job)) == b"kept"


def test_the_wait_for_storage_is_not_held_against_a_start(queue, folder_storage, monkeypatch):
    job, create, failures = run_script(queue, "true", workspace=True), Folders.create, []
    sent(job, "a", b"kept")
    with folder_storage.away(), running_worker("first"):
        wait_for(job.attempts.filter(message=AWAITING_STORAGE).exists, "the job to wait")
    Attempt.objects.update(created_at=F("created_at") - timedelta(days=1))

    def failing_once(folders, workload):
        if not failures:
            failures.append(UnreachableError("a hiccup"))
            raise failures[0]
        create(folders, workload)

    monkeypatch.setattr(Folders, "create", failing_once)
    with running_worker("second"):
        assert (await_job(job).status, len(failures)) == ("succeeded", 1)


def test_an_upload_of_which_nothing_was_copied_fails_whole(queue, folder_storage, worker_service, monkeypatch):
    job, gate, write = job_with(queue), Event(), Folders.write
    monkeypatch.setattr(Folders, "write", lambda *arguments: gate.wait(60) and write(*arguments))
    sent(job, "a", b"x")
    with folder_storage.away():
        gate.set()
        wait_for(Transfer.objects.filter(state="failed", message__contains="Storage").exists, "the upload to fail")
    assert output_of(await_job(child_of(job, "ls -A"))) == b""


def test_readers_who_read_nothing_hold_no_turn(queue, worker_service, http):
    job = job_with(queue, f"head -c {MIB} /dev/zero > large; echo small > small")
    with ExitStack() as stack:
        for _ in range(transfer_turns.TRANSFERS_AT_ONCE + 1):
            stack.enter_context(closing(Download(job, "", job.owner_id, is_archive=True)))
        wait_for(lambda: not Transfer.objects.exclude(state="done").exists(), "the worker to have run ahead")
        assert tree_of(http.get(f"/jobs/{job.pk}/archive?path=small").content) == {"small": b"small\n"}
    wait_for(lambda: not Blob.objects.filter(size__gt=1000).exists(), "their parts to be deleted")


def test_past_a_user_s_limit_a_download_waits_for_its_reader_without_a_turn(queue, settings, monkeypatch):
    monkeypatch.setattr(transfer_turns, "TRANSFERS_AT_ONCE", 1)
    monkeypatch.setattr(transfer_worker.BLOCKS, "total", MIB // 4)
    monkeypatch.setattr(relaying, "WINDOW_BYTES", MIB)
    monkeypatch.setattr(downloading, "DROP_BYTES", MIB // 4)
    with running_worker():
        job = job_with(queue)
        wait_for(sent(job, "large", LARGE).poll, "the upload")
        settings.RESMAN_UPLOAD_BYTES_PER_USER = 1
        with closing(Download(job, "large", job.owner_id)) as slow:
            wait_for(slow.poll, "the file to be open")
            with closing(Download(job, "large", make_user().pk, start=-5)) as other:
                assert read_all(other) == LARGE[-5:]
            assert MIB <= Transfer.objects.get(kind="download").moved <= 2 * MIB
            assert read_all(slow) == LARGE
            assert TransferPart.objects.filter(transfer__kind="download").count() <= 2


def test_a_download_that_breaks_off_is_no_whole_reply(queue, worker_service, http, monkeypatch):
    job, has_begun, pack = job_with(queue, f"head -c {MIB} /dev/zero > a"), Event(), Folders.pack

    def breaking(blocks):
        yield from blocks
        has_begun.wait(60)
        raise UnreachableError("the engine went away")

    def packing(*arguments):
        with pack(*arguments) as blocks:
            return closing(breaking(list(blocks)))

    monkeypatch.setattr(Folders, "pack", packing)
    with http.stream("GET", f"/jobs/{job.pk}/archive") as reply:
        has_begun.set()
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()


@pytest.mark.parametrize("read_bytes", [4, 100])
@pytest.mark.parametrize("block_bytes", [3, 100])
def test_no_byte_of_a_damaged_part_is_given_out(monkeypatch, read_bytes, block_bytes):
    monkeypatch.setattr("jobs.storage.blobs.LOCAL_READ_BYTES", read_bytes)
    job = make_job(workspace=True, hold=True)
    sent(job, "a", b"0123456789")
    download = Download(job, "a", job.owner_id, start=1)
    assert b"".join(iter(lambda: download.read(block_bytes), b"")) == b"123456789"
    BlobContent.objects.update(data=b"01234X6789")
    for start in (0, 5):
        with pytest.raises(BlobLostError):
            Download(job, "a", job.owner_id, start=start).read(block_bytes)


def test_busy_users_leave_turns_for_others():
    turns, begun = Turns(), {}
    for user in range(1, 5):
        begun[user] = turns.choose((100 * user + number, user) for number in range(20))
        for transfer_id in begun[user]:
            turns.take(transfer_id, user)
    assert [len(each) for each in begun.values()] == [8, 4, 2, 1]
    assert turns.choose([(1, 1), (2, 4), (3, 5), (4, 6)]) == [3]
