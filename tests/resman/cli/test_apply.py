import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from jobs import catalogue
from jobs.catalogue import credentials
from jobs.models import Application, Plugin, Queue, RuntimeConfig
from resman.accounts import tokens
from resman.cli import main
from resman.cli.catalogue_files import CatalogueFiles
from resman.client import yaml_files
from tests.support.api import Api, faults, serving
from tests.support.records import make_user

TEAM = """\
x-small: &small {cpu: 1, memory_gb: 0.5}
runtime_configs:
  - application: {name: train, version: 1.10}
    queue: cpu
    attributes: {image: "busybox:1.37", command: [sleep, 010]}
applications:
  - name: train
    version: 1.10
    parent: {name: base, version: 1}
    env: {PORT: 8080, DEBUG: true, COUNTRY: NO, WORD: é大😀}
    attributes: {solver_settings: {text: "1e3", number: 1e-5, day: 2024-01-01}}
  - {name: base, version: 1}
---
queues:
  - name: cpu
    plugin: docker
    maximum_resources: {<<: {cpu: 1, memory_gb: 2}, cpu: 4}
plugins:
  - name: docker
    module_name: plugins.docker
    class_name: DockerPlugin
    attributes:
      registries:
        registry.test: {username: ci, password: hunter2}
"""


@pytest.fixture
def resman(transactional_db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    token = tokens.issue(make_user("admin", is_superuser=True), "test")[1]
    with serving() as origin:
        runner = CliRunner(env={"RESMAN_URL": origin, "RESMAN_TOKEN": token})
        yield lambda *arguments, stdin=None: runner.invoke(main, arguments, input=stdin, catch_exceptions=False)


def read(content):
    files = CatalogueFiles()
    files.add("f", content if isinstance(content, bytes) else content.encode())
    return files


def test_a_no_break_space_in_a_valid_file_is_only_warned_of(resman):
    result = resman("apply", "-f", "-", "--dry-run", stdin=f"x-note: \xa0indented\n{TEAM.lstrip()}")
    assert result.exit_code == 0
    assert result.stderr.startswith("Warning: <stdin>:1: This line has a no-break space")


def test_apply_creates_then_changes_only_what_differs(resman):
    dry = resman("apply", "-f", "-", "--dry-run", stdin=TEAM)
    assert "5 created, 0 changed, 0 unchanged. This was a dry run" in dry.output
    assert not Plugin.objects.exists()

    first = resman("apply", "-f", "-", stdin=TEAM)
    assert '    credentials: "(hidden)"' in first.output
    config, plugin = RuntimeConfig.objects.get(), Plugin.objects.get()
    assert (str(config), str(config.application.parent)) == ("train:1.10 on cpu", "base:1")
    assert config.attributes["command"] == ["sleep", "010"]
    assert config.application.env == {"PORT": "8080", "DEBUG": "true", "COUNTRY": "NO", "WORD": "é大😀"}
    assert config.queue.maximum_resources == {"cpu": 4, "memory_gb": 2}

    Queue.objects.update(state="paused")
    second = resman("apply", "-f", "-", stdin=TEAM.replace("cpu: 4", "cpu: 8"))
    assert second.output == "~ queue cpu\n    maximum_resources.cpu: 4.0 -> 8.0\n0 created, 1 changed, 4 unchanged.\n"
    assert Queue.objects.get().state == "paused"
    assert Plugin.objects.get().updated_at == plugin.updated_at

    third = resman("apply", "-f", "-", stdin=TEAM.replace("hunter2", "hunter3"))
    assert "~ plugin docker" in third.output
    assert [*credentials.opened(Plugin.objects.get().encrypted_credentials).values()] == ["hunter3"]
    assert "hunter" not in dry.output + first.output + third.output


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_export_writes_what_apply_reads(resman, form):
    resman("apply", "-f", "-", stdin=TEAM)
    exported = resman("export", *form).stdout
    assert "hunter2" not in exported
    assert resman("apply", "-f", "-", stdin=exported).output == "0 created, 0 changed, 6 unchanged.\n"

    for record in (*Queue.objects.all(), *Application.objects.order_by("-id")):
        catalogue.delete(record)
    assert resman("apply", "-f", "-", stdin=exported).output.endswith("4 created, 0 changed, 2 unchanged.\n")
    assert resman("export", *form).stdout == exported


def test_a_grant_takes_a_name_of_digits_as_text(resman):
    make_user("007")
    grants = "---\ngrants:\n  - {queue: cpu, user: 007, role: submitter, monthly_budget_per_owner: {cpu_hours: 5}}\n"
    shown = resman("apply", "-f", "-", stdin=TEAM + grants).output
    assert '+ grant for user 007 on cpu\n    role: "submitter"\n    monthly_budget_per_owner.cpu_hours: 5.0\n' in shown
    assert resman("apply", "-f", "-", stdin=resman("export").stdout).output == "0 created, 0 changed, 8 unchanged.\n"


def test_users_and_groups_are_read_as_text_and_their_faults_have_lines(resman):
    people = "groups:\n  - {name: 2024, members: [007]}\nusers:\n  - username: 007\n    administrator: true\n"
    refusal = resman("apply", "-f", "-", stdin=f"{people}    password: hunter2\n").stderr
    assert refusal.startswith("<stdin>:6: password: Unknown key.")
    assert (refusal.count("\n"), "hunter2" in refusal) == (2, False)
    result = resman("apply", "-f", "-", stdin=people)
    assert result.stdout.startswith('+ user 007\n    administrator: true\n+ group 2024\n    members: ["007"]\n')
    assert result.stderr == "Warning: user 007: They become an administrator, who may see and do everything\n"
    assert resman("apply", "-f", "-", stdin=resman("export").stdout).output == "0 created, 0 changed, 3 unchanged.\n"


def test_every_fault_has_its_file_and_line_and_nothing_is_stored(resman, tmp_path):
    (tmp_path / "a.yaml").write_text(TEAM.replace("memory_gb: 2", "memory: 2").replace("queue: cpu", "queue: gpu"))
    (tmp_path / "b.yaml").write_text(
        "applications:\n  - {name: base, version: 1}\n  - {name: loop, version: 1, parent: {name: loop, version: 1}}\n"
        "queues:\n  - name: other\n    plugin: docker\n    backfill_seconds: -1\n    descripton: x\n  - name: third\n"
    )
    result = resman("apply", "-f", "a.yaml", "-f", "b.yaml")
    assert result.exit_code == 1
    assert result.stderr.splitlines() == [
        "a.yaml:4: queue: There is no queue named gpu",
        "a.yaml:17: maximum_resources.memory: Unknown key. Did you mean memory_gb?",
        "b.yaml:2: This application is declared twice",
        "b.yaml:3: parent: loop:1 would be its own ancestor",
        "b.yaml:7: backfill_seconds: Input should be greater than or equal to 0",
        "b.yaml:8: descripton: Unknown key. Did you mean description?",
        "b.yaml:9: plugin: Field required",
        "Error: Nothing was changed.",
    ]
    assert not Plugin.objects.exists()


def test_the_routes_are_for_administrators_and_refuse_a_misspelt_dry_run(db):
    submitter, admin = Api(make_user()), Api(make_user(is_superuser=True))
    assert [submitter.post("/apply", {}).status_code, submitter.get("/export").status_code] == [403, 403]
    assert faults(admin.post("/apply?dryrun=true", read(TEAM).body)) == [["query", "dryrun"]]
    assert faults(admin.post("/apply", {"queue": [], "plugins": [1]})) == [["body", "queue"], ["body", "plugins", 0]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    expected = read(TEAM).body
    for text in (TEAM, json.dumps(expected, indent="\t")):
        files = read(text.replace("\n", newline).encode(encoding))
        assert (files.faults, files.body) == ([], expected)


def test_text_that_looks_like_something_else_survives_writing():
    data = {
        "texts": ["1e3", "010", "09", "no", "~", "", "<<", "1.10", "a\nb\n", "\n a\n\n", "a \r\n", "\x85\u2028😀"],
        "numbers": [1e-7, 1e30],
    }
    for text in (yaml_files.write(data), json.dumps(data, ensure_ascii=False)):
        assert [each.data for each in yaml_files.read(text.encode(), lambda _: False)] == [data]


def test_a_script_is_written_line_by_line():
    assert yaml_files.write({"script": "cd data\nls\n"}) == "script: |\n  cd data\n  ls\n"


BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
REFUSED = {
    "f:3: The key name is already on line 2": "queues:\n- name: a\n  name: b\n",
    "f:1: queue: Unknown key": "queue: []",
    "f:1: Expected a mapping": "- a",
    "f:1: The file declares nothing": "# empty\n",
    "f:2: This line has a tab": "queues:\n\t- password: hunter2",
    "f:2: The file is neither UTF-8": "queues:\n- name: é".encode("latin-1"),
    "f:2: A control character": "queues:\n- name: \x01",
    "f:1: This tag is not supported": "queues: !hunter2",
    "an anchor holds itself": "x-a: &a {<<: *a}",
    "nested more than 64 deep": "[" * 600,
    "With its aliases expanded": BOMB,
    "f:1: The file is larger": b"#" * (yaml_files.MAX_BYTES + 1),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(words):
    (fault,) = read(REFUSED[words]).faults
    assert words in fault
    assert "hunter2" not in fault


def test_the_commands_import_no_django():
    code = "import sys, resman.cli.apply, resman.cli.catalogue_files; sys.exit('django' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
