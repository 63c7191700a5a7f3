import pytest

from plugins.kubernetes.logs import read_chunks

ONE, TWO, THREE = (b"2030-01-01T00:00:0%d.000000000Z " % second for second in (1, 2, 3))


def read(log, cursor="", size=1000):
    return list(read_chunks(lambda since: (log[at : at + size] for at in range(0, len(log), size)), cursor))


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_growing_log_resumes_from_any_byte_though_times_repeat_and_go_back(size):
    log = TWO + b"a\n" + TWO + b"a\n" + ONE + b"\n" + TWO + THREE + b"b"
    for length in range(len(ONE) + 1, len(log) + 1):
        (first,) = read(log[:length], size=size)
        chunks = [first, *read(log, first.cursor, size)]
        assert b"".join(chunk.data for chunk in chunks) == b"a\na\n\n" + THREE + b"b"
        assert not any(chunk.after_gap for chunk in chunks)


def test_rotation_is_a_gap():
    (first,) = read(ONE + b"old\n")
    assert [(chunk.data, chunk.after_gap) for chunk in read(THREE + b"new\n", first.cursor)] == [(b"new\n", True)]


def test_the_kubelets_complaint_is_not_output():
    assert read(b"unable to retrieve container logs for containerd://0123") == []
