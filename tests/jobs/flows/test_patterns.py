from itertools import repeat

import pytest
from hypothesis import given, settings, strategies

from jobs.flows import results
from jobs.flows.definition import parse
from jobs.flows.patterns import compile_pattern
from tests.support.flows import definition, run_op


def extract(lines, **patterns):
    return results.extract(parse(definition(run_op("a", results=patterns))).ops[0].results, lines)


def test_each_line_gives_its_first_match_and_then_the_groups():
    lines = ["loss=1 loss=2\r\n", "nothing\n", "loss=3!\0"]
    assert extract(iter(lines), loss=r"loss=(\d)(!)?", rest="(?<=3!).*", end="2$", none="accuracy") == {
        "loss": ["loss=1", "1", "", "loss=3!", "3", "!"],
        "rest": ["\ufffd"],
        "end": ["2"],
        "none": [],
    }


def test_either_stream_is_all_output():
    patterns = {stream: {"regex": "a", "logType": [stream]} for stream in ("stderr", "stdin")}
    assert extract(["a"], **patterns) == {"stderr": ["a"], "stdin": []}


def test_a_pattern_that_fails_spoils_only_its_own_key(monkeypatch):
    monkeypatch.setattr(results, "SECONDS_PER_PATTERN", 0.05)
    found = extract(["a" * 5000 + "!?"], slow=r"^(a|aa|a+)*\1!$", broken="\\", fine="!")
    assert found == {
        "slow": "Error: The pattern took more than 0.05 s",
        "broken": "Error: Invalid regular expression: it ends in a backslash",
        "fine": ["!"],
    }


def test_reading_ends_once_there_are_too_many_matches():
    assert extract(repeat("a" * 10_000), all=".*") == {"all": "Error: The matches have more than 1,048,576 characters"}


@pytest.mark.parametrize(
    ("pattern", "text", "match"),
    [
        (r"(?<=a+: ).*", "aaa: b", "b"),
        (r"(?<word>\w)\k<word>", "abb", "bb"),
        (r"(a)|\1b", "b", "b"),
        (r"\d+", "\u0661 2", "2"),
        (r"\w+", "\xe9a", "a"),
        (r"a\sb[^\S]", "a\xa0b\u3000", "a\xa0b\u3000"),
        (r".+", "a\rb", "a"),
        (r"[^]+", "a\rb", "a\rb"),
        (r"a[]|b", "ab", "b"),
        (r"a{,2}", "aa{,2}", "a{,2}"),
        (r"a{e<=1}", "b a{e<=1}", "a{e<=1}"),
        (r"\A\p{L}\Z", "Ap{L}Z", "Ap{L}Z"),
        (r"[[:alpha:]]", "b :]", ":]"),
        (r"[\w-.]+", " a-b.c ", "a-b.c"),
        (r"\cI\x41\u0042\103\/", "\tABC/", "\tABC/"),
        (r"\c+", "c \\cc", "\\cc"),
        (r"\ud83d\ude00", "a\U0001f600", "\U0001f600"),
    ],
)
def test_a_pattern_means_what_it_does_in_javascript(pattern, text, match):
    assert compile_pattern(pattern).search(text)[0] == match


@pytest.mark.parametrize(
    "pattern",
    [
        *("(", ")", "[a", "*a", "a**", "a++", "^*", "a{2,1}", "[b-a]", "(?i)a", "(?P<a>b)", "(?R)", "(?<=a)+"),
        *(r"(?<a>x)\k<b>", "(?<a>x)(?<a>y)", "a" * 2001, "(" * 33 + ")" * 33, "((a{999}){999}){999}"),
    ],
)
def test_a_broken_or_huge_pattern_is_refused(pattern):
    with pytest.raises(ValueError, match=r"Invalid regular expression|at most"):
        compile_pattern(pattern)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(strategies.text("ab1\\()[]{}?*+|^$.<>=!:,-kucxsW", max_size=12))
def test_any_text_is_a_pattern_or_is_refused_in_words(source):
    try:
        assert compile_pattern(source).groups <= source.count("(")
    except ValueError as error:
        assert str(error).startswith("Invalid regular expression: ")  # noqa: PT017 - either outcome is right
