from collections import Counter

import pytest

from scripts.docs import commands, settings
from scripts.docs.pages import generated_pages

# resman sets these for jobs, or writes them to the `env` file of `resman up`. They configure nothing.
OUTPUTS = {
    "RESMAN_ADMIN_PASSWORD",
    "RESMAN_ADMIN_USER",
    "RESMAN_ATTEMPT",
    "RESMAN_JOB_ID",
    "RESMAN_PEERS",
    "RESMAN_PROCESS_ID",
    "RESMAN_RESULT_FILE",
    "RESMAN_QUEUE_ID",
    "RESMAN_REPLICA_COUNT",
    "RESMAN_REPLICA_INDEX",
    "RESMAN_STORAGES",
    "RESMAN_STORE_TOKEN",
    "RESMAN_STORE_URL",
    "RESMAN_WORKSPACE",
}


def test_the_generated_pages_are_current():
    for path, text in generated_pages().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is out of date. Run `make docs`."


def test_every_setting_is_declared_exactly_once():
    mentions = settings.mentions()
    declarations = Counter(each.name for each in mentions if each.meaning)
    undeclared = {(each.name, str(each.path)) for each in mentions if each.name not in {*declarations, *OUTPUTS}}
    assert not undeclared, "Put a `#:` comment that says what it means above the line that reads it."
    assert [name for name, count in declarations.items() if count > 1] == []


def test_every_command_and_option_has_help():
    found = commands.all_commands()
    assert {"resman run", "resman flow run", "resman manage token issue"} <= {each.name for each in found}
    assert [each.name for each in found if not each.help] == []
    assert [(each.name, option) for each in found for option, meaning in each.options if not meaning] == []


@pytest.mark.parametrize(
    ("name", "code", "default"),
    [
        ("RESMAN_A", 'A = environment.required("RESMAN_A")', "Required"),
        ("RESMAN_A", 'A = environment.flag("RESMAN_A")', "`0`"),
        ("RESMAN_A", 'A = environment.flag("RESMAN_A", default=True)', "`1`"),
        ("RESMAN_A", 'A = environment.number(\n    "RESMAN_A", 100_000, least=0\n)', "`100000`"),
        ("RESMAN_A_BYTES", 'A = environment.number("RESMAN_A_BYTES", 500 * 1024**3)', "500 GiB"),
        ("RESMAN_A_BYTES", 'A = environment.number("RESMAN_A_BYTES", 0, least=0)', "`0`"),
        ("RESMAN_A", 'NAME = "RESMAN_A"', ""),
    ],
)
def test_a_declaration_has_the_default_that_the_code_uses(tmp_path, name, code, default):
    path = tmp_path / "module.py"
    path.write_text(f'# --- Title\n#: One\n#: sentence.\n{code}\n# An ordinary comment.\nB = read("RESMAN_B", 1)\n')
    assert [(each.name, each.section, each.default, each.meaning) for each in settings.mentions_in(path, "")] == [
        (name, "Title", default, "One sentence."),
        ("RESMAN_B", "Title", "", ""),
    ]


def test_a_default_that_cannot_be_read_is_refused_by_name(tmp_path):
    path = tmp_path / "module.py"
    path.write_text('#: A sentence.\nA = environment.number("RESMAN_A", 2 * LIMIT)\n')
    with pytest.raises(ValueError, match=r"default of RESMAN_A as a literal, and not as 2 \* LIMIT"):
        list(settings.mentions_in(path, ""))
