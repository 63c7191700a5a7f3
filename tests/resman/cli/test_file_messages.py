"""Mistakes that are hard to see get a message that names them, from `resman apply` and `resman flow` alike."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from resman.cli import main
from resman.cli.catalogue_files import CatalogueFiles
from resman.client import yaml_files
from tests.support.api import Api
from tests.support.records import PROCESS, make_user

EXAMPLES = Path(__file__).parents[3] / "examples"
FLOW, QUEUE = ((EXAMPLES / name).read_text() for name in ("flow.yaml", "gpu-queue.yaml"))


def flow_faults(text):
    return CliRunner().invoke(main, ["flow", "validate", "-"], input=text).stderr.splitlines()


def catalogue(text):
    files = CatalogueFiles()
    files.add("<stdin>", text.encode())
    return files


def catalogue_faults(text):
    files = catalogue(text)
    return files.warnings + files.faults


def data_of(text):
    return [each.data for each in yaml_files.read(text.encode(), lambda path: "cmd" in path)]


def as_json(text):
    return json.dumps(data_of(text)[0], indent=2)


def with_each(pattern, replacement, text):
    """The text with one match replaced at a time, and the line of that match."""
    matches = list(re.finditer(pattern, text, re.MULTILINE))
    assert matches
    for match in matches:
        changed = text[: match.start()] + match.expand(replacement) + text[match.end() :]
        yield changed, text.count("\n", 0, match.start()) + 1


both_commands = pytest.mark.parametrize(
    ("faults", "sample"), [(flow_faults, FLOW), (catalogue_faults, QUEUE)], ids=["flow", "apply"]
)


@both_commands
@pytest.mark.parametrize("spaces", [":\xa0", "\xa0: ", ": \xa0"], ids=ascii)
@pytest.mark.parametrize("form", [str, as_json])
def test_a_no_break_space_after_any_key(faults, sample, form, spaces):
    for text, line in with_each(r'^([ -]*"?\w+"?|[^#\n]*\{\w+): ', rf"\1{spaces}", form(sample)):
        first = faults(text)[0].removeprefix("Warning: ")
        assert first.startswith(f"<stdin>:{line}: This line has a no-break space"), text


@both_commands
def test_a_no_break_space_after_every_key(faults, sample):
    assert "This line has a no-break space" in faults(re.sub(r"(?m)^ *#.*\n", "", sample).replace(": ", ":\xa0"))[0]


def test_a_valid_flow_with_a_no_break_space_is_accepted_with_a_warning():
    text = f"meta:\n  note: \xa0indented\n{FLOW}"
    result = CliRunner().invoke(main, ["flow", "validate", "-"], input=text)
    assert (result.exit_code, result.stdout) == (0, "<stdin> is valid\n")
    assert result.stderr.startswith("Warning: <stdin>:2: This line has a no-break space")


@both_commands
@pytest.mark.parametrize(("place", "comment"), [("^", "// why: a, b\n"), ("$", " // why"), ("$", " /* why */")])
def test_a_comment_anywhere_in_json(faults, sample, place, comment):
    for text, line in with_each(place, comment, as_json(sample)):
        (fault,) = faults(text)
        assert fault.startswith(f"<stdin>:{line}: JSON has no comments"), text


def test_a_comment_in_json_after_a_trailing_comma():
    (fault,) = catalogue_faults('{"queues": [{"name": "a",},],\n"x-a": 1 // why\n}')
    assert fault.startswith("<stdin>:2: JSON has no comments")


@pytest.mark.parametrize("form", [str, as_json])
def test_a_quoted_number_in_a_flow(form):
    for text, line in with_each(r'((?:port|expose|expected_status)"?: )(\d+)', r'\1"\2"', form(FLOW)):
        (fault,) = flow_faults(text)
        assert re.fullmatch(rf"<stdin>:{line}: .*, but the quotes make it text. Remove them", fault)


def test_a_quoted_number_in_a_catalogue(db):
    admin = Api(make_user(is_superuser=True))
    for text, line in with_each(r"(\w: )(\d+)", r'\1"\2"', QUEUE):
        files = catalogue(text)
        problems = admin.post("/apply", files.body).json()["detail"]
        (fault,) = files.traced((tuple(each["loc"][1:]), each["msg"]) for each in problems)
        assert re.fullmatch(rf"<stdin>:{line}: .*, but the quotes make it text. Remove them", fault)


def test_a_quoted_number_in_a_plugins_attributes(db):
    plugin = {"name": "local", **PROCESS, "attributes": {"pids_limit": "100"}}
    (problem,) = Api(make_user(is_superuser=True)).post("/apply", {"plugins": [plugin]}).json()["detail"]
    assert problem["msg"].endswith("but the quotes make it text. Remove them")


def test_text_that_is_no_number_is_not_blamed_on_quotes():
    (fault,) = flow_faults(FLOW.replace("expected_status: 200", 'expected_status: "OK"'))
    assert fault.endswith("Input should be a valid integer")


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("a: Note:\xa0b\xa0!", [{"a": "Note:\xa0b\xa0!"}]),
        ("'a\xa0': '\xa0b'", [{"a\xa0": "\xa0b"}]),
        ("a: |\n  b:\xa0c", [{"a": "b:\xa0c"}]),
        ("cmd: [echo, Note:\xa0b]", [{"cmd": ["echo", "Note:\xa0b"]}]),
        ('{"a": "x // y", "b": http://c/d} # // e', [{"a": "x // y", "b": "http://c/d"}]),
        ("{\"a\": 'ls ./* // b'}", [{"a": "ls ./* // b"}]),
        ('{"a": 1}\n---\nb: [registry:5000/*]', [{"a": 1}, {"b": ["registry:5000/*"]}]),
        ("a: \xa0b\nc\xa0: [d:\xa0e]", [{"a": "\xa0b", "c\xa0": ["d:\xa0e"]}]),
        ('\ufeff\ufeff{\t"a": 1}', [{"a": 1}]),
        ("{a: //b/c}", [{"a": "//b/c"}]),
        ("\ufeffa: 1\r\n\ufeff---\rb: 2", [{"a": 1}, {"b": 2}]),
    ],
    ids=ascii,
)
def test_what_only_looks_like_such_a_mistake_still_reads(text, data):
    assert data_of(text) == data


def test_a_no_break_space_in_text_is_not_blamed_for_the_next_line():
    (fault,) = catalogue_faults("x-a: Note:\xa0b\n\tqueues: []")
    assert "no-break" not in fault
