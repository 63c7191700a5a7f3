import random
import struct

from plugins.conformance import IDLE, eventually
from plugins.docker.logs import PIECE_BYTES, STDERR, STDOUT, LogReader, parse_records

WAIT_FOR_SIGTERM = "trap 'go=1' TERM; echo ready; until [ $go ]; do sleep 0.05; done"
FLOOD = "for i in $(seq 3000); do printf '%01000d\\n' $i; done"  # 3 MB


def numbers(chunks):
    return [int(line) for line in b"".join(chunk.data for chunk in chunks).splitlines()]


def test_rotation_since_the_cursor_is_marked_as_a_gap(connect):
    harness = connect(log_buffer_mb=1)
    container_id = harness.start(f"{WAIT_FOR_SIGTERM}; {FLOOD}")
    [ready] = eventually(lambda: list(harness.engine.logs(container_id, "")), "the first line")
    harness.engine.stop(container_id, force=False)
    harness.wait(container_id)
    for cursor in (ready.cursor, ""):
        chunks = list(harness.engine.logs(container_id, cursor))
        assert [chunk.after_gap for chunk in chunks] == [True] + [False] * (len(chunks) - 1)
        kept = numbers(chunks)
        assert 1 < kept[0] < 2200
        assert kept == list(range(kept[0], 3001))


def test_rotation_that_loses_nothing_is_no_gap(connect):
    harness = connect(log_buffer_mb=5)
    chunks = list(harness.engine.logs(harness.run(FLOOD).id, ""))
    assert numbers(chunks) == list(range(1, 3001))
    assert not any(chunk.after_gap for chunk in chunks)


def test_lines_around_the_engines_piece_size_come_whole(harness):
    lengths = [PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 2 * PIECE_BYTES, 3]
    state = harness.run("for n; do head -c $n /dev/zero; echo; done", arguments=tuple(map(str, lengths)))
    assert [len(line) for line in harness.output(state.id).split(b"\n")] == [*lengths, 0]


def test_progress_bar_goes_on_after_later_lines_of_the_other_stream(harness):
    bar = f"head -c {PIECE_BYTES} /dev/zero >&2"
    container_id = harness.start(f"{bar}; sleep 2.1; {WAIT_FOR_SIGTERM}; {bar}; {IDLE}")
    harness.wait_for_output(container_id, b"ready")
    [first] = harness.engine.logs(container_id, "")
    harness.engine.stop(container_id, force=False)
    assert eventually(lambda: harness.output(container_id, first.cursor), "more of the bar") == bytes(PIECE_BYTES)


def stamp(tick):
    return b"2030-01-01T00:%02d:%02d.%09dZ" % (tick // 600, tick // 10 % 60, tick % 10)


def test_any_interleaving_read_at_any_moments_comes_once_and_in_order():
    rng = random.Random(1)
    for _ in range(200):
        records, clock, times, mid_line = [], 10, {STDOUT: 0, STDERR: 0}, {STDOUT: False, STDERR: False}
        for number in range(30):
            stream = rng.choice((STDOUT, STDERR))
            clock += rng.choice((0, 0, 1, 30))
            if not mid_line[stream]:
                times[stream] = max(times[stream], clock - rng.choice((0, 5)))
            mid_line[stream] = rng.random() < 0.3
            data = b"%0*d" % (PIECE_BYTES, number) if mid_line[stream] else b"%d\n" % number
            records.append((stream, times[stream], data))
        output, cursor = b"", ""
        for end in [*sorted(rng.sample(range(30), 8)), 30]:
            reader = LogReader(cursor, restore_newlines=False)
            since = (reader.since - 1893456000) * 10
            sent = [(stream, stamp(tick), data) for stream, tick, data in records[:end] if tick >= since]
            tail = [(stream, stamp(tick), data) for stream, tick, data in records[:end][-6:]]
            sent = tail if reader.resumes_within(tail) else sent
            for chunk in reader.chunks(sent, lambda: False):
                assert not chunk.after_gap
                output, cursor = output + chunk.data, chunk.cursor
        whole = output == b"".join(data for _, _, data in records)
        assert whole


def test_frames_may_be_split_anywhere():
    records = [(STDOUT, stamp(1), b"one\n"), (STDERR, stamp(2), b""), (STDOUT, stamp(3), b"\xff two")]
    wire = b"".join(
        struct.pack(">BxxxL", stream, len(time) + 1 + len(data)) + time + b" " + data for stream, time, data in records
    )
    for cut in range(len(wire)):
        assert list(parse_records([wire[:cut], wire[cut:]])) == records
