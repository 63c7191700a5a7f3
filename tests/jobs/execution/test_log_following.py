"""How a running container's output is followed."""

import hashlib
import random
from dataclasses import replace
from queue import Empty, SimpleQueue
from threading import Event

import pytest
from django.db import OperationalError

from jobs import control, logs
from jobs.execution import log_collector, log_followers
from jobs.execution.assignments import load_assignments
from jobs.execution.log_collector import CatchingUpError, LogCollector
from jobs.execution.log_masker import LogMasker
from jobs.logs import STDERR, STDOUT
from jobs.logs.writing import spans_of
from plugins.kubernetes.engine import KubernetesEngine
from plugins.values import Phase
from tests.support.engine import (
    await_job,
    await_output,
    containers_of,
    log_of,
    remove_container,
    run_script,
    running_worker,
)
from tests.support.logs import chunk_of, live_attempt
from tests.support.simulated import fresh
from tests.support.waiting import wait_for

SECRET = b"correct-horse"


class OnceOnlyEngine:
    """Gives each chunk once, whatever the cursor."""

    def __init__(self):
        self.chunks, self.follows = SimpleQueue(), 0

    def logs(self, container_id, cursor):
        while not self.chunks.empty():
            yield self.chunks.get()

    def follow_logs(self, container_id, cursor, stop):
        self.follows += 1
        while not stop.is_set():
            try:
                chunk = self.chunks.get(timeout=0.01)
            except Empty:
                chunk = chunk_of(cursor=cursor)
            cursor = chunk.cursor
            yield chunk


def end_following(collector):
    try:
        collector.end_following()
    except CatchingUpError as error:
        error.following.exception(60)


@pytest.fixture
def followed(transactional_db, monkeypatch):
    """Makes a live attempt with its engine and collector."""
    monkeypatch.setattr(log_collector, "STORE_SECONDS", 0)
    collectors = []

    def make():
        [assignment], engine = load_assignments([live_attempt().pk]), OnceOnlyEngine()
        collectors.append(LogCollector(engine, assignment))
        return assignment.attempt, engine, collectors[-1]

    yield make
    for collector in collectors:
        collector.abandon()
        end_following(collector)


def test_a_follower_outlasts_the_database_with_what_it_has_read(followed, monkeypatch):
    attempt, engine, collector = followed()
    failures, changed = [OperationalError()], logs.writing.wakeups.changed

    def fail_once(**ids):
        if failures:
            raise failures.pop()
        changed(**ids)

    monkeypatch.setattr(logs.writing.wakeups, "changed", fail_once)
    collector.follow(attempt)
    engine.chunks.put(chunk_of((STDOUT, 1, b"one\nhalf"), cursor="1"))
    wait_for(lambda: log_of(attempt) == b"one\nhalf", "the output")
    end_following(collector)
    engine.chunks.put(chunk_of((STDOUT, 2, b" done"), cursor="2"))
    collector.collect(attempt, to_the_end=True)
    assert (logs.read(attempt.pk, 0).data, engine.follows, failures) == (b"one\nhalf done", 1, [])
    assert collector.follow(attempt) is None


@pytest.mark.parametrize("followers", [0, 1])
def test_a_long_final_read_goes_to_a_follower_if_one_is_to_be_had(followed, settings, monkeypatch, followers):
    monkeypatch.setattr(log_collector, "LONG_READ_BYTES", 10)
    monkeypatch.setattr(log_collector, "BEHIND_SECONDS", 0)
    settings.RESMAN_FOLLOWED_LOGS, (attempt, engine, collector) = followers, followed()
    for number in range(9):
        engine.chunks.put(chunk_of((STDOUT, 1, b"%d\nhalf" % number), cursor=str(number)))
    collector.end_following()
    if followers:
        with pytest.raises(CatchingUpError) as raised:
            collector.collect(attempt, to_the_end=True)
        assert (raised.value.following.exception(60), engine.chunks.empty()) == (None, True)
    collector.collect(attempt, to_the_end=True)
    assert logs.read(attempt.pk, 0).data == b"".join(b"%d\nhalf" % number for number in range(9))


def test_unfinished_text_is_written_at_a_bounded_rate(followed, monkeypatch):
    monkeypatch.setattr(log_collector, "STORE_SECONDS", 3600)
    attempt, engine, collector = followed()
    for percent in range(100):
        engine.chunks.put(chunk_of(unfinished=[(STDERR, b"\r%d%%" % percent, False)]))
    collector.follow(attempt)
    wait_for(engine.chunks.empty, "all to be read")
    assert fresh(attempt).log_version == 1


def test_past_the_limit_a_container_that_prints_takes_the_place_of_one_that_is_silent(followed, settings, monkeypatch):
    settings.RESMAN_FOLLOWED_LOGS = 1
    (first, _, silent), (second, engine, other) = followed(), followed()
    following = silent.follow(first)
    assert other.follow(second) is None
    monkeypatch.setattr(log_followers, "DISPLACE_SECONDS", 0)
    other.collect(second, to_the_end=False)
    assert other.follow(second) is None
    engine.chunks.put(chunk_of((STDOUT, 1, b"news\n"), cursor="1"))
    other.collect(second, to_the_end=False)
    assert other.follow(second)
    assert following.result(60) is False


def test_a_collector_that_was_overtaken_goes_on_from_what_is_stored(followed):
    attempt, engine, collector = followed()
    rival = logs.LogWriter(fresh(attempt))
    rival.add(chunk_of((STDOUT, 1, b"one\nhalf"), cursor="1"))
    rival.store()
    engine.chunks.put(chunk_of((STDOUT, 1, b"one\nhalf"), cursor="1"))
    assert collector.follow(attempt).exception(60)
    engine.chunks.put(chunk_of((STDOUT, 2, b" done\n"), cursor="2"))
    collector.collect(attempt, to_the_end=True)
    assert log_of(attempt) == b"one\nhalf done\n"


@pytest.mark.parametrize("seed", range(20))
def test_each_stream_is_masked_by_itself_and_what_is_shown_early_comes_again(seed):
    rng, words = random.Random(seed), [SECRET, b"correct", b"c", b" ", b"\n", b"\r"]
    left = {stream: b"".join(word + b"." for word in rng.choices(words, k=60)) for stream in (STDOUT, STDERR)}
    expected = {stream: text.replace(SECRET, b"***") for stream, text in left.items()}
    stored, progress = dict.fromkeys(left, b""), {}
    while any(left.values()):
        pieces = []
        for stream in rng.choices(list(left), k=rng.randint(1, 6)):
            size = rng.randint(1, 12)
            pieces.append((stream, 1, left[stream][:size]))
            left[stream] = left[stream][size:]
        early = [(stream, text[: rng.randint(0, 20)], True) for stream, text in left.items()]
        masker = LogMasker({SECRET}, progress, lambda: None)  # a new one each time, as after a takeover
        chunk, progress = masker.mask(chunk_of(*pieces, unfinished=early)), masker.progress
        for stream, _, data in spans_of(chunk):
            stored[stream] += data
        assert all(expected[line.stream].startswith(stored[line.stream] + line.data) for line in chunk.unfinished)
    assert stored == expected


@pytest.mark.parametrize(
    ("seen", "shown"),
    [(b"ct-horse 50%", b"*** 50%"), (b"rect-ho", b""), (b"50% correct-h", b"50% "), (b"a correct-horse b", b"a *** b")],
)
def test_text_that_begins_or_ends_inside_a_secret_shows_none_of_it(seen, shown):
    chunk = LogMasker({SECRET}, {}, lambda: None).mask(chunk_of(unfinished=[(STDERR, seen, False)]))
    assert chunk.unfinished == [(STDERR, shown, False)]


@pytest.mark.slow
def test_a_burst_after_a_silence_is_all_kept(runtime_queue, folder_storage, worker_service):
    script = "echo start; sleep 2; yes $(printf %0999d 7) | head -n 20000; sleep 1; printf end"
    attempt = await_job(run_script(runtime_queue, script)).attempts.get()
    expected = b"start\n" + b"%0999d\n" % 7 * 20_000 + b"end"
    assert hashlib.sha256(log_of(attempt)).digest() == hashlib.sha256(expected).digest()
    assert (attempt.log_missing, attempt.log_chunks.exclude(blob=None).exists()) == ([], True)


def test_a_container_that_someone_removes_leaves_a_log_that_says_so(docker_plugin, docker_lab, quick_timers):
    with running_worker("first"):
        job = run_script(docker_plugin, "echo hi; sleep 600")
        await_output(job, b"hi")
    remove_container(docker_lab, containers_of(docker_lab, job)[0]["Id"])
    with running_worker("second"):
        attempt = await_job(job).attempts.get()
    assert (log_of(attempt), attempt.log_missing) == (b"hi\n", ["lost"])


@pytest.mark.parametrize("ever_reports", [True, False])
def test_a_pod_that_is_cancelled_before_its_node_reports_keeps_its_log(
    kubernetes_queue, worker_service, monkeypatch, ever_reports
):
    inspect, has_printed = KubernetesEngine.inspect, Event()

    def lagging(engine, container_id):
        state = inspect(engine, container_id)
        if not state or (ever_reports and state.phase == Phase.ENDED):
            return state
        if state.phase == Phase.RUNNING and any(chunk.data for chunk in engine.logs(container_id, "")):
            has_printed.set()
        return replace(state, phase=Phase.STARTING, started_at=None, message="")

    monkeypatch.setattr(KubernetesEngine, "inspect", lagging)
    monkeypatch.setattr("jobs.execution.delays.LOOK_AGAIN_SECONDS", 0.5)
    monkeypatch.setattr("jobs.execution.delays.LATE_REPORT_SECONDS", 600 * ever_reports)
    job = run_script(kubernetes_queue, "echo hi; sleep 600")
    wait_for(has_printed.is_set, "the Pod to print")
    control.cancel([job.pk], "a test")
    attempt = await_job(job).attempts.get()
    assert (attempt.reason_code, log_of(attempt)) == ("cancelled", b"hi\n")
    assert attempt.log_missing == ([] if ever_reports else ["lost"])
