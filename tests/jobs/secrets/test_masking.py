"""The masker alone. The properties are tried on seeded random output."""

import json
import random
import re

import pytest

from jobs.flows import credentials
from jobs.secrets import masking
from jobs.secrets.masking import RECORD_BYTES, Masker, mask_text, patterns_of

KEY = "-----BEGIN KEY-----\n  MIIEvQIBADANBgkq\n  hkiG9w0BAQEFAASC\n-----END KEY-----\n"


def masked(values, *pieces):
    """Each piece goes to a new masker, as after a crash."""
    patterns, progress, shown = patterns_of(values), None, b""
    for piece in pieces:
        masker = Masker(patterns, progress)
        shown, progress = shown + masker.feed(piece), masker.progress
    masker = Masker(patterns, progress)
    shown += masker.flush()
    assert len(shown) + masker.progress.saved_bytes == sum(map(len, pieces))
    return shown


def cut_up(chance, data, most):
    places = sorted(chance.choices(range(len(data) + 1), k=chance.randrange(most)))
    return [data[start:end] for start, end in zip([0, *places], [*places, len(data)], strict=True)]


def masked_by_brute_force(patterns, data):
    marked = bytearray(data)
    for pattern in patterns:
        for start in range(len(data)):
            if data.startswith(pattern, start):
                marked[start : start + len(pattern)] = re.sub(rb"[^\r\n]", b"\0", pattern)
    return re.sub(rb"\0+", b"***", marked)


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_secrets_are_masked_wherever_the_reads_end(seed):
    """So few letters make secrets overlap, repeat, and begin one another."""
    chance = random.Random(seed)
    for _ in range(200):
        letters = chance.choice(["ab", "aab\n", "abcé \n", "aaab\r\n"])
        values = ["".join(chance.choices(letters, k=chance.randint(1, 14))) for _ in range(chance.randint(1, 4))]
        parts = [*values, *(each[:-1] for each in values), *(each.replace("\n", "\r\n") for each in values), *letters]
        data = "".join(chance.choices(parts, k=chance.randrange(20))).encode()
        shown = masked(values, *cut_up(chance, data, 30))
        assert shown == masked_by_brute_force(patterns_of(values), data), (values, data)
        assert not [each for each in values if len(each.strip()) >= 4 and each.strip().encode() in shown]


@pytest.mark.parametrize("seed", range(5))
def test_a_secret_that_the_runtime_cuts_around_the_other_stream_is_masked(seed):
    chance = random.Random(seed)
    for _ in range(20):
        secret = chance.randbytes(chance.choice([10, 40, 20_000])).hex()
        line = b"." * (RECORD_BYTES - chance.randrange(20)) + secret.encode() + b".\n"
        records = [line[start : start + RECORD_BYTES] for start in range(0, len(line), RECORD_BYTES)]
        shown = masked([secret], *cut_up(chance, b"WARN\n".join(records), 5))
        assert not re.search(rb"[0-9a-f]{4}", shown)
        assert (shown.count(b"WARN\n"), shown.count(b".")) == (len(records) - 1, line.count(b"."))


@pytest.mark.parametrize(
    ("value", "printed", "shown"),
    [
        (KEY, KEY, "***\n  ***\n  ***\n***\n"),
        (KEY, KEY.replace("\n", "\r\n"), "***\r\n  ***\r\n  ***\r\n***\r\n"),
        (KEY.replace("\n", "\r\n"), KEY.replace("\n", "\nlog\n"), "***\nlog\n  ***\nlog\n  ***\nlog\n***\nlog\n"),
        ('{\n"pin": 1234\n}', '{\n"pin": 1234\n}\n{\n}\n', "***\n***\n***\n{\n}\n"),
        ('say  "é"', json.dumps('say  "é"') + ' say "é"', '"***" ***'),
        ("hunter2\n", "hunter hunter2!\nhunt", "hunter ***!\nhunt"),
        ("abc", "abc", "abc"),
    ],
)
def test_what_a_value_becomes(value, printed, shown):
    assert mask_text(patterns_of([value]), printed) == shown


def test_only_what_may_begin_a_secret_is_held_back():
    masker = Masker(patterns_of(["hunter2", KEY]))
    assert masker.feed(b"step 1\nstep 2: hunt") == b"step 1\nstep 2: "
    assert masker.release() == b""
    assert masker.feed(b"ing\n-----BEGIN KEY-----\n") == b"hunting\n***\n"


def test_a_pause_shows_finished_lines_and_a_few_letters_and_what_follows_is_still_masked():
    masker = Masker(patterns_of(["hunter2", "{\nabcdef\n}"]))
    assert (masker.feed(b"{\n"), masker.release()) == (b"", b"{\n")
    assert (masker.feed(b"ah"), masker.release()) == (b"a", b"h")
    assert masker.feed(b"unter2.") == b"***."


def test_a_value_that_repeats_itself_is_searched_for_a_bounded_number_of_times():
    class Counted(bytes):
        searches = 0

        def find(self, *arguments):
            self.searches += 1
            return super().find(*arguments)

    text = Counted(b"a" * 200_000)
    assert list(masking._spans(text, b"a" * 60_000)) == [(0, len(text))]
    assert text.searches == 3


def test_what_is_kept_between_reads_does_not_grow():
    masker = Masker(patterns_of(["a" * 99 + "b"]))
    for _ in range(50):
        masker.feed(b"a" * 10_000)
    assert len(masker.progress.context) == 99
    assert len(masker.progress.rests) <= masking.RESTS_KEPT


def test_a_definitions_credentials_are_told_from_its_settings():
    env = {"HF_TOKEN": "hf_abc", "MAX_TOKENS": "4096", "TOKENIZER": "bert-base", "DB": "postgres://me:s3cret@db/x"}
    ops = [{"args": {"env": env, "cmd": ["git", "clone", "https://ghp_abc@example.org/a"]}}, {"args": {}}]
    definition = {"global": {"variables": {"API_KEY": "sk-abc", "USE_AUTH": "true"}}, "ops": ops}
    assert credentials.in_definition(definition) == {"hf_abc", "s3cret", "ghp_abc", "sk-abc"}
