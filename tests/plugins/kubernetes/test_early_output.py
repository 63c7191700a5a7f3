import pytest

from plugins.kubernetes.interaction import before_overlap


@pytest.mark.parametrize(
    ("logged", "heard", "missed"),
    [
        (b"one\ntwo\n", b"", b"one\ntwo\n"),
        (b"one\ntwo\n", b"three\n", b"one\ntwo\n"),
        (b"one\ntwo\n", b"two\nthree\n", b"one\n"),
        (b"one\ntwo\n", b"ne\ntwo\n> ", b"o"),
        (b"one\ntwo\n", b"one\ntwo\n", b""),
        (b"a\nb\na\nc\n", b"a\nc\nd\n", b"a\nb\n"),
    ],
)
def test_what_the_attachment_has_heard_is_not_taken_from_the_log(logged, heard, missed):
    assert before_overlap(logged, heard) == missed
