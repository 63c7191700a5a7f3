import subprocess
import sys
from datetime import UTC, datetime, timedelta

import click
import pytest
from click.testing import CliRunner

from resman.cli import COMMANDS_BY_TASK, inputs, main
from resman.cli.parameters import CPU, MEMORY, SECONDS, Moment
from resman.cli.run import run
from resman.printable import printable


def test_help_which_loads_every_command_imports_no_server():
    check = (
        "import sys, resman.cli; resman.cli.main(['--help'], standalone_mode=False);"
        "print(sorted({'django', 'celery', 'docker', 'jobs', 'plugins'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", check], text=True)
    assert "  describe " in output
    assert output.endswith("\n[]\n")


@pytest.mark.parametrize(
    ("kind", "text", "amount"),
    [(CPU, "500m", 0.5), (CPU, "1.5", 1.5), (MEMORY, "512Mi", 0.5), (MEMORY, "2g", 2), (SECONDS, "1.5h", 5400)],
)
def test_amounts_take_units(kind, text, amount):
    assert kind.convert(text, None, None) == amount


def test_a_moment_is_a_time_or_a_duration_before_now():
    before, moment = datetime.now(UTC), Moment().convert("10m", None, None)
    assert before <= moment + timedelta(minutes=10) <= datetime.now(UTC)
    assert Moment().convert("2030-01-31T14:00Z", None, None) == datetime(2030, 1, 31, 14, tzinfo=UTC)
    assert Moment().convert("2030-01-31 14:00", None, None) == datetime(2030, 1, 31, 14).astimezone()
    for text in ("", "yesterday", "1900000000", "-5m", "99999999999d", "0001-01-01T00:00+10:00"):
        with pytest.raises(click.BadParameter, match="neither a time"):
            Moment().convert(text, None, None)


@pytest.mark.parametrize(
    "option",
    ["--memory=512", "--cpu=nan", "--cpu=0", "--timeout=-1", "--label=x", "--env=NOT_SET", "--image=b", "--no"],
)
def test_a_wrong_option_is_named_in_one_line(option):
    result = CliRunner().invoke(main, ["run", "--queue=q", "--app=a", option])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert option.partition("=")[0] in result.stderr


def test_the_options_for_hosts_become_fields_of_the_job():
    words = ["-qq", "--require=vram_gb=80", "--require", "name=A100", "--reservation=7", "--spare"]
    given = run.make_context("run", words).params
    assert given["requirements"] == {"vram_gb": 80, "name": "A100"}
    assert (given["reservation_id"], given["spare"]) == (7, True)


def test_text_cannot_drive_the_terminal():
    assert printable("é 字\x1b[2J\x9b\r\n\u202e") == "é 字\\x1b[2J\\x9b\\r\\n\\u202e"


def test_an_input_is_a_local_path_and_perhaps_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "a:b"):
        (tmp_path / name).touch()

    found = inputs.sources(None, None, ["a", "a:", "a:c", "a:b", "a:b:c"])

    assert found == [("a", None), ("a", "."), ("a", "c"), ("a:b", None), ("a:b", "c")]
    for text in ("", ":a", "absent", "absent:a"):
        with pytest.raises(click.BadParameter, match="no file or folder"):
            inputs.sources(None, None, [text])


def test_help_lists_each_command_once_under_its_task():
    text = CliRunner().invoke(main, ["--help"]).output
    assert "..." not in text.partition("Options:")[2]
    lines = [line for line in text.splitlines() if not line.startswith("   ")]  # without the rest of a wrapped one
    for task, names in COMMANDS_BY_TASK.items():
        below = lines[lines.index(f"{task}:") + 1 :]
        assert [line.split()[0] for line in below[: len(names)]] == list(names)
    assert sorted(name for names in COMMANDS_BY_TASK.values() for name in names) == main.list_commands(None)


def test_a_mistyped_command_suggests_the_near_one():
    result = CliRunner().invoke(main, ["descibe", "7"])
    assert result.exit_code == 2
    assert "No such command 'descibe'. Did you mean 'describe'?" in result.stderr
