import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from resman.client import JobFileError, Problem
from resman.client.job_files import keys
from resman.client.job_files.keys import json_schema
from resman.client.job_files.keywords import keyword_of
from resman.client.job_files.reading import JobFile
from resman.client.submissions import JobKeywords

TRAIN = """\
name: train
image: python:3.12
command: python train.py --lr $lr    # text goes to sh -c; a list does not
workdir: .
outputs: [out]
resources: {cpu: 4, memory: 16Gi, gpu: 1}
timeout: 4h
params: {lr: [0.01, 0.10, 1e-3], bs: [8, 016], mode: no}
"""
PIPELINE = """\
image: busybox
env: {A: 1, B: 2}
workdir: .
resources: {cpu: 1, memory: 1Gi}
steps:
  - name: prepare
    command: echo one
    outputs: data
  - name: train
    needs: prepare
    app: trainer
    env: {B: 3}
    workdir: null
    resources: {gpu: 2}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **overrides):
    Path("f.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return JobFile("f.yaml", **overrides)


def job(text, **overrides):
    [keywords] = read(f"image: a\n{text}", **overrides).jobs
    return {name: value for name, value in keywords.items() if name not in {"name", "image"}}


def faults(text):
    with pytest.raises(JobFileError) as raised:
        read(text)
    return raised.value.faults


def test_a_file_gives_the_keywords_of_submit():
    assert read(TRAIN).jobs == [
        {
            "name": "train",
            "image": "python:3.12",
            "command": ["sh", "-c", "python train.py --lr $lr"],
            "placeholders": False,
            "workdir": Path(),
            "outputs": ["out"],
            "cpu": 4,
            "memory_gb": 16,
            "gpus": 1,
            "timeout_seconds": 14400,
            "params": {"lr": ["0.01", "0.10", "1e-3"], "bs": ["8", "016"], "mode": ["no"]},
        }
    ]


def test_each_key_is_a_keyword_of_submit():
    named = [(name,) for name in keys.JobKeys.model_fields if name not in {"name", "resources", "params_from"}]
    named += [("resources", name) for name in keys.Resources.model_fields]
    assert {keyword_of(key) for key in named} <= JobKeywords.__annotations__.keys()


@pytest.mark.parametrize(
    "saved",
    [
        TRAIN.replace("\n", "\r\n").encode(),
        TRAIN.encode("utf-8-sig"),
        TRAIN.replace("\n", "\r\n").encode("utf-16"),
        f"# yaml-language-server: $schema=x\n---\n{TRAIN}\n...\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    assert read(saved).jobs == read(TRAIN).jobs


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("command: [run, 1.10, true, {lr}, '{a: b}']", {"command": ["run", "1.10", "true", "{lr}", "{a: b}"]}),
        ("command: |\n  a\n  b\n", {"command": ["sh", "-c", "a\nb\n"], "placeholders": False}),
        ("command: true", {"command": ["sh", "-c", "true"], "placeholders": False}),
        ("env: {A: 007, B: no, C: ''}", {"env": {"A": "007", "B": "no", "C": ""}}),
        ("hold: yes\nrm: True\nspare: false", {"hold": True, "auto_clean": True, "spare": False}),
        ("retries: 2\ngrace: 0\nqueue: 7", {"retry": {"max_attempts": 3}, "stop_grace_seconds": 0, "queue": 7}),
        ("require: {vram_gb: 80, name: A100}", {"requirements": {"vram_gb": 80, "name": "A100"}}),
        ("after: [3, first]\noutputs:", {"after": [3, "first"]}),
        ("x-small: &small {cpu: 500m}\nresources: *small", {"cpu": 0.5}),
    ],
)
def test_values(text, keywords):
    assert job(text) == keywords


def test_local_paths_are_relative_to_the_file():
    Path("project/src").mkdir(parents=True)
    Path("project/rows.csv").write_text("lr\n0.10\n")
    Path("project/train.yaml").write_text("image: a\nworkdir: src\ninputs: [rows.csv:in/]\nparams_from: rows.csv")
    [keywords] = JobFile("project/train.yaml").jobs
    assert keywords == {
        "name": "train",
        "image": "a",
        "workdir": Path("project/src"),
        "inputs": [("project/rows.csv", "in/")],
        "params": [{"lr": "0.10"}],
    }


@pytest.mark.parametrize(
    ("text", "overrides", "keywords"),
    [
        ("env: {A: 1, B: 2}", {"env": {"B": "3"}}, {"env": {"A": "1", "B": "3"}}),
        ("secrets: {A: s, B: t}", {"env": {"A": "1"}}, {"env": {"A": "1"}, "secret_env": {"B": "t"}}),
        ("params: {a: [1, 2], b: [3]}", {"params": {"a": ["9"]}}, {"params": {"a": ["9"], "b": ["3"]}}),
        ("params: {a: [1, 2]}", {"params": [{"c": "1"}]}, {"params": [{"a": "1", "c": "1"}, {"a": "2", "c": "1"}]}),
        ("params: {a: [1, 2]}\nparams_from: gone.csv", {"params": [{"a": "3"}]}, {"params": [{"a": "3"}]}),
        ("env: {a: 1, b: 2}", {"params": {"a": [8, 9]}}, {"env": {"b": "2"}, "params": {"a": ["8", "9"]}}),
        ("env: {a: 1}\nsecrets: {b: s}", {"params": [{"a": 8, "b": 9}]}, {"params": [{"a": "8", "b": "9"}]}),
        ("outputs: [a, b]", {"outputs": ["c"]}, {"outputs": ["c"]}),
        ("resources: {cpu: 4, gpu: 1}", {"gpus": 0}, {"cpu": 4, "gpus": 0}),
        ("command: echo $a", {"arguments": ["ls", "{a}"]}, {"command": ["ls", "{a}"]}),
        ("command: [a]\narguments: [b]", {"arguments": ["c"]}, {"command": ["a"], "arguments": ["c"]}),
        ("", {"arguments": ["c"]}, {"arguments": ["c"]}),
        ("workdir: gone", {"workdir": "here"}, {"workdir": "here"}),
    ],
)
def test_overrides(text, overrides, keywords):
    assert job(text, **overrides) == keywords


def test_each_row_is_combined_with_params():
    Path("rows.csv").write_text("a,b\n1,2\n1,3\n")
    assert job("params_from: rows.csv", params={"c": ["8", "9"]})["params"] == [
        {"a": "1", "b": b, "c": c} for b in "23" for c in "89"
    ]


def test_a_steps_param_takes_the_place_of_the_files_variable():
    jobs = read("image: a\nenv: {lr: 1}\nsteps: [{name: a}, {name: b, params: {lr: [2]}}]").jobs
    assert [(each.get("env"), each.get("params")) for each in jobs] == [({"lr": "1"}, None), (None, {"lr": ["2"]})]


def test_the_paths_of_a_piped_file_are_relative_to_the_current_folder():
    Path("f.yaml").write_text("image: a\nworkdir: .")
    with Path("f.yaml").open() as file:
        assert JobFile(f"/dev/fd/{file.fileno()}").jobs == [{"name": "job", "image": "a", "workdir": Path()}]


def test_an_image_and_an_application_replace_each_other():
    assert read("app: a", image="b").jobs == [{"name": "f", "image": "b"}]
    assert read("image: a", application="b", name="n").jobs == [{"name": "n", "application": "b"}]


def test_steps_take_the_files_keys_as_defaults_and_overrides_reach_each():
    file = read(PIPELINE, name="mine", cpu=8)
    assert (file.name, file.is_pipeline) == ("mine", True)
    assert file.jobs == [
        {
            "name": "prepare",
            "image": "busybox",
            "command": ["sh", "-c", "echo one"],
            "placeholders": False,
            "workdir": Path(),
            "outputs": ["data"],
            "env": {"A": "1", "B": "2"},
            "cpu": 8,
            "memory_gb": 1,
        },
        {
            "name": "train",
            "needs": ["prepare"],
            "application": "trainer",
            "env": {"A": "1", "B": "3"},
            "cpu": 8,
            "memory_gb": 1,
            "gpus": 2,
        },
    ]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "1: Expected the keys of a job"),
        ("- image: a", "1: Expected the keys of a job"),
        ("image: a\n---\nimage: b", "3: A file holds one job"),
        ("image: a\nimage: b", "2: The key image is already on line 1"),
        ("image: a\nenv:\n\tA: b", "3: This line has a tab"),
        ("command: ls", "1: Give an image or an app"),
        ("image: a\napp: b", "2: app: Give either image or app"),
        ("image: a\nouputs: [b]", "2: ouputs: Unknown key. Did you mean outputs?"),
        ("image: a\ngpu: 1", "2: gpu: Unknown key. Did you mean resources.gpu?"),
        ("image: a\nresources:\n  cpu: 1\n  memory: 16", "4: resources.memory: '16' is not an amount above 0"),
        ("image: a\nresources: 4", "2: resources: Expected keys with values"),
        ("image: a\nreplicas: many", "2: replicas: Input should be a valid integer"),
        ("image: a\nenv:\n  A:", "3: env.A: Expected a value"),
        ("image: a\nenv: [A=b]", "2: env: Expected keys with values"),
        ("image: a\nparams:\n  lr: 0.1,0.2", "3: params.lr: Write several as [a, b]"),
        ("image: a\ncommand:\n  - echo\n  - loss: 1", "4: command.1: Expected text. Put quotes"),
        ("image: a\ncommand: [a, --lr={lr}]", "2: while parsing a flow sequence"),
        ("image: a\ncommand: ls\narguments: [b]", "3: arguments: A command that is text takes no arguments"),
        ("image: a\nworkdir: gone", "2: workdir: There is no folder gone"),
        ("image: a\nworkdir: ~gone/a", "2: workdir: There is no folder ~gone/a"),
        ("image: a\nattributes:\n  image: b", "3: attributes.image: Give image as a key of its own"),
        ("image: a\ninputs: [gone]", "2: inputs: There is no file or folder 'gone'"),
        ("image: a\nparams_from: gone.csv", "2: params_from: gone.csv: No such file"),
        ("image: a\nsteps:\n  - name: a\n  - command: ls", "4: steps.1: name is missing"),
        ("steps:\n  - {name: a, image: a}\n  - name: b", "3: steps.1: Give an image or an app"),
        ("image: a\nsteps:\n  - name: a\n    need: b", "4: steps.0.need: Unknown key. Did you mean needs?"),
        ("image: a\ncommand: ls\nsteps:\n  - {name: a, arguments: [b]}", "4: steps.0.arguments: A command that is"),
    ],
)
def test_a_fault_is_named_with_its_line(text, fault):
    [found] = faults(text)
    assert found.startswith(f"f.yaml:{fault}")


def test_all_faults_are_named_in_the_order_of_the_file():
    assert [each.split(": ")[0] for each in faults("timeout: x\nimag: a\nhold: 7")] == [f"f.yaml:{n}" for n in "123"]


def test_braces_that_yaml_refuses_get_advice():
    assert faults("image: a\noutputs: [out/{replica}]")[0].endswith('with braces, as in ["--lr={lr}"]')


def test_a_placeholder_in_a_text_command_gets_a_warning():
    assert read("image: a\nparams: {lr: 1}\ncommand: run ${lr} {other}").warnings == []
    [warning] = read("image: a\nparams: {lr: 1}\ncommand: run {lr}").warnings
    assert warning.startswith("Warning: f.yaml:3: command: {lr} is not replaced")


@pytest.mark.parametrize(
    ("text", "overrides", "field", "place"),
    [
        (TRAIN, {}, ("resources_requested", "memory_gb"), "6: resources.memory"),
        (TRAIN, {}, ("attributes", "image"), "2: image"),
        (TRAIN, {}, ("outputs", 0), "5: outputs.0"),
        (TRAIN, {}, ("params", "bs", 1), "8: params.bs"),
        (TRAIN, {"timeout_seconds": 9}, ("timeout_seconds",), None),
        (TRAIN, {"params": {"bs": ["1"]}}, ("params", "bs"), None),
        (TRAIN, {"params": {"bs": ["1"]}}, ("params", "lr"), "8: params.lr"),
        (TRAIN, {}, ("priority",), None),
        (PIPELINE, {}, ("steps", 1, "resources_requested", "nvidia_gpu"), "14: steps.1.resources.gpu"),
        (PIPELINE, {}, ("steps", 1, "resources_requested", "cpu"), "4: resources.cpu"),
        (PIPELINE, {}, ("steps", 1, "env", "A"), "2: env.A"),
        (PIPELINE, {}, ("steps", 1, "needs", 0), "10: steps.1.needs"),
        (PIPELINE, {}, ("steps", 1, "priority"), "9: steps.1: priority"),
    ],
)
def test_the_servers_objection_is_traced_to_the_line_that_gave_the_value(text, overrides, field, place):
    assert read(text, **overrides).trace(Problem(("body", *field), "No")) == (place and f"f.yaml:{place}: No")


def test_the_schema_accepts_good_files_and_refuses_mistakes():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(json_schema())
    for text in (TRAIN, PIPELINE, "image: a\nx-a: 1\ncommand: [a, 1]\nresources: {cpu: 500m}\ntimeout: 90"):
        assert list(validator.iter_errors(yaml.safe_load(text))) == []
    for text in ("imag: a", "resources: {memory: 16}", "steps: [{command: ls}]", "hold: 3"):
        assert not validator.is_valid(yaml.safe_load(text))


def test_the_schema_and_the_reader_agree_on_each_key_and_kind_of_value():
    validator = jsonschema.Draft202012Validator(json_schema())
    values = [None, 0, 2, -1, 0.5, "", " ", "x", "a,b", "2h", "0s", "16GiB", "1.5 G", "500m", "stop", "1h30m"]
    values += [[], ["x", 1, True], [["x"]], [None], [{"lr": None}], [{"a": "b"}]]
    values += [{}, {"a": 1}, {"a": [1]}, {"image": "a"}]
    local = {"workdir", "inputs", "params_from"}  # only the reader sees the disk
    files = [{key: value} for key in keys.JobKeys.model_fields.keys() - local for value in values]
    files += [{"resources": {key: value}} for key in keys.Resources.model_fields for value in values]

    def is_read(file):
        try:
            return bool(JobFile(None, json.dumps(file).encode(), image="a"))
        except JobFileError:
            return False

    differing = [file for file in files if is_read(file) != validator.is_valid(file)]
    switches = sorted(key for key, field in keys.JobKeys.model_fields.items() if field.annotation == bool | None)
    assert sorted(differing, key=str) == [{key: 0} for key in switches]  # the reader also takes 0, 1, yes and no


def test_the_server_publishes_the_schema_to_anyone(client):
    assert json.loads(client.get("/api/job-file.schema.json").content) == json_schema()
