"""The Python client and the command line. They are in one file so that they share one `resman up`."""

import json
import os
import pty
import random
import re
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from resman.cli import main
from resman.client import (
    ApiError,
    AuthenticationError,
    Client,
    ConflictError,
    IncompleteCopyError,
    InvalidError,
    NotFoundError,
    ServerWarning,
    UnreachableError,
    WaitTimeoutError,
    waiting,
)
from resman.client.calls import PAGE
from resman.client.fetched import Brought, Ledger
from tests.support.commands import RESMAN, Up, plain_environment
from tests.support.relay import Relay
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

SH = ("run", "-q", "local", "--app", "shell")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        Up(tmp_path_factory.mktemp("up"), RESMAN_ALLOW_PROCESS_PLUGIN="1") as up,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in ("RESMAN_URL", "RESMAN_TOKEN"):
            patch.setenv(name, up.env[name])
        with Client() as client:
            plugin = {"name": "local", "module_name": "plugins.process", "class_name": "ProcessPlugin"}
            client.request("POST", "/plugins", json=plugin | {"attributes": {"cpu": 4}})
            queue = {"name": "local", "description": "", "plugin": "local", "maximum_allowed_resources": {"cpu": 4}}
            queue |= {"default_resources": {"cpu": 1}, "attributes": {"allowed_images": ["*"]}}
            client.request("POST", "/queues", json=queue)
            for name, command in {"shell": ["sh", "-c"], "absent": ["/no/such/program"]}.items():
                app = client.request("POST", "/applications", json={"name": name, "version": "1"})
                config = {"attributes": {"command": command}}
                client.request("POST", f"/app-runtime-config/1/application/{app}", json=config)
            yield client


@pytest.fixture
def relay(client):
    with Relay(client.url) as relay:
        yield relay
    assert relay.faults == []


def submit(client, name, script="true", **fields):
    return client.submit(name, queue="local", application="shell", arguments=[script], **fields)


def start(*arguments, url=None, stderr=subprocess.PIPE):
    env = plain_environment(RESMAN_URL=url or os.environ["RESMAN_URL"], RESMAN_TOKEN=os.environ["RESMAN_TOKEN"])
    return subprocess.Popen([*RESMAN, *arguments], env=env, stdout=subprocess.PIPE, stderr=stderr)


def finish(process):
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, (errors or b"").decode()


def resman(*arguments, code=0, **options):
    """In this process, which is quicker. `run` and `logs` need one of their own."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    if result.stderr.startswith("Error"):
        assert result.stderr.count("\n") == 1
    return result.output


def test_pages_are_not_shifted_by_inserts(client):
    body = {"name": "paged", "queue_id": 1, "application_id": 1, "hold": True}
    ids = client.submit_batch([body] * (PAGE + 5))
    jobs = client.jobs("name eq 'paged' or id eq 0", newest_first=True)
    first = next(jobs)
    late = submit(client, "paged", hold=True)
    assert [first.id, *(job.id for job in jobs)] == ids[::-1]
    assert [job.id for job in client.jobs("name eq 'paged'")] == [*ids, late.id]


def test_a_submission_whose_reply_is_lost_makes_one_job(client, relay):
    relay.cut("POST", after=0)
    relay.answer("POST", 503)
    relay.answer("POST", 429)
    job = submit(Client(relay.url), "o'nce", hold=True)
    assert client.job("o'nce", unique=True).id == job.id
    assert sum(line.startswith("POST") for line in relay.requests) == 4


def test_what_is_unsafe_or_hopeless_is_not_sent_again(relay):
    relay.cut("POST", after=0)
    relay.answer("GET", 503, retry_after=3600)
    with pytest.raises(UnreachableError):
        Client(relay.url).request("POST", "/applications", json={"name": "single", "version": "1"})
    with pytest.raises(ApiError, match="answered 503"):
        Client(relay.url).job(1)
    assert len(relay.requests) == 2


def test_errors_are_exceptions(client):
    with pytest.raises(AuthenticationError):
        Client(token="resman_wrong").job(1)
    with pytest.raises(NotFoundError, match="queues include: local"):
        client.queue("remote")
    with pytest.raises(InvalidError) as invalid:
        submit(client, "none", replica_count=0)
    assert [problem.location for problem in invalid.value.problems] == [("body", "replica_count")]
    with pytest.raises(InvalidError):
        client.upload(1, b"", "../cancel")
    with pytest.raises(WaitTimeoutError) as timeout:
        client.wait(submit(client, "held", hold=True), timeout=0.01)
    assert timeout.value.job.status == "pending"


def test_a_command_runs_and_no_option_displaces_another(client):
    queue = {"name": "any", "description": "", "plugin": "local", "attributes": {"allowed_images": ["*"]}}
    client.request("POST", "/queues", json=queue)
    options = {"attributes": {"own": 1}, "resources_requested": {"memory_gb": 0.5}, "cpu": 0.25}
    job = client.submit("x", queue="any", image="busybox:lab", command=["echo", "hi"], arguments=["you"], **options)
    assert b"".join(client.logs(client.wait(job))) == b"hi you\n"
    assert (job.resources.cpu, job.resources.memory_gb, job.attributes["own"]) == (0.25, 0.5, 1)
    assert options == {"attributes": {"own": 1}, "resources_requested": {"memory_gb": 0.5}, "cpu": 0.25}


def test_a_mistaken_argument_raises_before_anything_is_stored(relay):
    client = Client(relay.url)
    for mistake, message in [
        ({"timeout": 3}, "Did you mean timeout_seconds?"),
        ({"replicas": 2}, "Did you mean replica_count?"),
        ({"depend_on": []}, "Did you mean depends_on?"),
        ({"cmd": ["true"]}, "Did you mean command?"),
        ({"gpu": 1}, "Did you mean gpus?"),
        ({"queue_id": 2}, "Did you mean queue?"),
        ({"command": "echo hi"}, "not one string"),
        ({"command": ["a"], "attributes": {"command": ["b"]}}, "command is given twice"),
        ({"cpu": 1, "resources_requested": {"cpu": 2}}, "cpu is given twice"),
        ({"application_id": 2}, "application_id is given twice"),
    ]:
        with pytest.raises(TypeError) as raised:
            client.submit("x", queue=1, application=1, **mistake)
        assert message in str(raised.value)
    with pytest.raises(TypeError, match="Did you mean memory_gb"):
        client.submit_flow("x", queue=1, definition={}, memory=1)
    assert relay.requests == []


def test_a_query_in_the_path_is_not_dropped(client):
    with pytest.raises(InvalidError, match="Did you mean filter_exp"):
        next(client.iterate("/queues?filter=id eq 0"))
    assert client.request("GET", "/queues?filter_exp=id eq 0", params={"limit": 5}) == []


def test_the_server_s_warnings_point_at_the_caller(client):
    queue = {"name": "unshared", "description": "", "plugin": "local", "borrowing_limit": {"cpu": 1}}
    queue["lending_limit"] = {"cpu": 1}
    texts = [f"{field} has no effect without a cohort" for field in ("borrowing_limit", "lending_limit")]
    with pytest.warns(ServerWarning) as caught:
        client.request("POST", "/queues", json=queue)
    assert [(str(each.message), each.filename) for each in caught] == [(text, __file__) for text in texts]

    heard = []
    Client(on_warning=heard.append).request("PUT", "/queues", json=queue)
    assert heard == texts


def test_a_command_shows_each_warning_once_on_standard_error(relay):
    relay.warn("Mind this, please")
    code, output, errors = finish(start(*SH, "--", "echo hi", url=relay.url))
    assert (code, output) == (0, b"hi\n"), errors
    assert [line for line in errors.splitlines() if not line.startswith("resman: ")] == ["Warning: Mind this, please"]


def test_files_go_in_and_out_despite_dropped_connections(client, relay, tmp_path):
    content = random.Random(1).randbytes(1_500_000)
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/a #?%.bin").write_bytes(content)
    job = submit(client, "files", 'cd "$RESMAN_WORKSPACE" && cp -r in out', workspace=True, hold=True)
    relay.cut("PUT", after=0)
    relay.cut("/archive?path=out", after=100_000)
    through = {"env": {"RESMAN_URL": relay.url}}
    resman("cp", tmp_path / "in", "files:in", **through)
    resman("release", "files")
    assert "succeeded" in resman("wait", "files")
    resman("cp", "files:out", tmp_path / "got", **through)
    resman("cp", f"{job.id}:out/deep/a #?%.bin", tmp_path / "got")
    assert [path.read_bytes() for path in (tmp_path / "got").rglob("*") if path.is_file()] == [content] * 2
    assert "No such file" in resman("cp", tmp_path / "absent", "files:", code=1)
    assert "absent" in resman("cp", "files:absent", tmp_path, code=1)

    again = client.rerun(job, hold=True)
    resman("cp", f"{again.id}:in", tmp_path / "given")
    assert (again.hold, [path.read_bytes() for path in (tmp_path / "given").rglob("*.bin")]) == (True, [content])
    client.cancel(again)


def test_run_relays_every_byte_of_every_attempt_across_dropped_connections(client, relay, tmp_path):
    content = random.Random(2).randbytes(1_200_000)
    (tmp_path / "data").write_bytes(content)
    for after in (0, 500, 1_500_000, 1_500_000):  # before the reply, inside a line, and after whole lines
        relay.cut("/logs", after)
    options = [
        "--cpu",
        "500m",
        "--memory",
        "512Mi",
        "--retries",
        "1",
        "--timeout",
        "2m",
        "-l",
        "a=b",
        "--name",
        "bytes",
    ]
    process = start(*SH, *options, "-e", f"FILE={tmp_path / 'data'}", "--", 'cat "$FILE"; exit 7', url=relay.url)
    code, output, errors = finish(process)
    assert (code, output == content * 2) == (7, True), errors
    job = client.job("bytes")
    assert (job.resources.cpu, job.resources.memory_gb, job.timeout_seconds, job.labels) == (0.5, 0.5, 120, {"a": "b"})

    reader = start("logs", "bytes")
    assert reader.stdout.read(10) == content[:10]
    reader.stdout.close()
    assert (reader.stderr.read(), reader.wait()) == (b"", 141)


def test_run_keeps_the_streams_apart_and_all_of_a_large_output(client, tmp_path):
    script = f"printf '\\r5%%' >&2; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo >&2; seq 6000000"
    process = start(*SH, "--name", "large", "--", script)
    shown = b""
    while not shown.endswith(b"\r5%"):
        assert process.poll() is None, shown
        shown += os.read(process.stderr.fileno(), 1000)
    (tmp_path / "go").touch()
    code, output, errors = finish(process)
    is_whole = output == subprocess.check_output(["seq", "6000000"])
    assert (code, errors, is_whole) == (0, "\n", True)
    code, output, _ = finish(start("logs", "large", "--stream", "stderr", "--since", "1h", "--timestamps"))
    assert (code, re.sub(rb"[0-9]", b"0", output)) == (0, b"0000-00-00T00:00:00.000Z \r0%\n")


def test_missing_output_is_told_and_fails_the_command_unless_the_job_did(client):
    # The job leaves a segment of output that does not join the first, as a full disk would.
    lose = "echo first; until [ -s ../output/0 ]; do sleep 0.02; done; echo kept > ../output/100"
    runs = [start(*SH, "--name", f"gap{code}", "--", f"{lose}; exit {code}") for code in (0, 3)]
    outcomes = [*map(finish, runs), finish(start("logs", "gap0"))]
    assert [(code, output) for code, output, _ in outcomes] == [(each, b"first\nkept\n") for each in (125, 3, 1)]
    assert all("resman: output is missing: the runtime dropped" in errors for _, _, errors in outcomes)
    assert outcomes[0][2].endswith("succeeded, but not all of its output could be shown\n")


def test_a_secret_reaches_the_job_and_rm_cleans_it(client):
    client.request("POST", "/secrets", json={"name": "key", "value": "sesame"})
    process = start(*SH, "--name", "tidy", "--rm", "--secret", "KEY=key", "--", 'test "$KEY" = sesame')
    code, _, errors = finish(process)
    assert code == 0, errors
    wait_for(lambda: client.job("tidy").cleaned, "the job to be cleaned")


def test_replicas_are_prefixed_and_the_first_failure_gives_the_code(client):
    script = 'printf "a\\nb"; [ "$RESMAN_REPLICA_INDEX" = 0 ] || exit 5'
    code, output, _ = finish(start(*SH, "--replicas", "2", "--name", "gang", "--", script))
    assert (code, sorted(output.splitlines())) == (5, [b"[0] a", b"[0] b", b"[1] a", b"[1] b"])
    assert finish(start("logs", "-f", "gang", "--replica", "1", "--tail", "1"))[:2] == (0, b"b")


def test_a_refusal_names_the_flag_of_its_field(client):
    code, _, errors = finish(start(*SH, "--priority", "9" * 12, "--replicas", "9" * 12, "--", "true"))
    assert (code, re.findall(r"(--\w+): Input should be", errors)) == (125, ["--priority", "--replicas"])


def test_a_large_array_gets_a_bar_and_all_its_logs(client):
    terminal, stderr = pty.openpty()
    array = ["--replicas", "33", "--parallelism", "16", "--cpu", "250m"]
    code, output, _ = finish(start(*SH, *array, "--", "echo $RESMAN_REPLICA_INDEX", stderr=stderr))
    assert (code, set(output.decode().splitlines())) == (0, {f"[{n}] {n}" for n in range(33)})
    os.write(stderr, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(terminal, 65536)
    os.close(stderr)
    os.close(terminal)
    assert b"33/33 done, 0 failed" in shown


def test_a_second_job_says_why_it_waits_and_signals_cancel(client):
    first = start(*SH, "--cpu", "4", "--name", "first", "--", "echo up; exec sleep 300")
    assert first.stdout.readline() == b"up\n"
    second = start(*SH, "--name", "second", "--", "true")
    assert any(b"free in queue local" in line for line in second.stderr)
    assert "free in queue local" in resman("describe", "second")
    assert "4/4" in resman("queues")
    resman("wait", "second", "--timeout", "0.01", code=123)
    for process, name, how in [(second, "second", signal.SIGTERM), (first, "first", signal.SIGINT)]:
        process.send_signal(how)
        assert finish(process)[0] == 128 + how
        assert client.job(name).reason_code == "cancelled"


def test_a_job_is_changed_once_although_the_reply_is_lost_and_rerun_with_changes(client, relay):
    script = 'test "$RESMAN_REPLICA_INDEX" = 0 || { echo again; exit 3; }'
    job = submit(client, "changed", script, hold=True, timeout_seconds=3600, replica_count=2, parallelism=2)
    relay.cut("PATCH", after=0)
    said = resman("update", job.id, "--timeout", "+4h", "--cpu", "500m", env={"RESMAN_URL": relay.url})
    assert said == "Changed by admin: CPU from 1 to 0.5; timeout from 3600 s to 18000 s.\n"
    assert "already has that" in resman("update", job.id, "--hold")
    assert "--cpu: 1 replica needs 9 CPU" in resman("update", job.id, "--cpu", "9", code=1)
    assert "such as +4h" in resman("update", job.id, "--timeout", "+-1", code=2)
    assert json.loads(resman("update", job.id, "--timeout", "-1h", "--release", "--json"))["timeout_seconds"] == 14400
    client.wait(job)

    code, output, errors = finish(start("rerun", "changed", "--failed", "--memory", "2Gi"))
    assert (code, output) == (3, b"[1] again\n"), errors
    again = client.job("changed")
    assert (again.rerun_of, again.resources.cpu, again.resources.memory_gb) == (job.id, 0.5, 2)


def test_many_jobs_are_waited_for_with_few_requests(client, relay, monkeypatch):
    monkeypatch.setattr(waiting, "IDS_AT_ONCE", 20)
    ids = client.submit_batch([{"name": "many", "queue_id": 1, "application_id": 1, "hold": True}] * 30)[::-1]
    with Client(relay.url) as counted:
        with pytest.raises(WaitTimeoutError) as late:
            counted.wait(ids, 0.05)
        assert [job.id for job in late.value.jobs] == ids
        assert len(relay.requests) <= 6
        with pytest.raises(NotFoundError, match="no job 999999"):
            counted.wait([*ids, 999_999])
    assert resman("wait", *ids[:2], "--timeout", "0.05", code=123).count("pending") == 2
    client.cancel_matching("name eq 'many'")
    last = submit(client, "last")
    assert [job.succeeded for job in client.wait(iter(["last", *ids, last]))] == [True, *[False] * 30, True]
    assert client.wait([]) == []


def test_other_endings_have_their_codes(client):
    slow = submit(client, "slow", "exec sleep 300", timeout_seconds=1)
    unstartable = client.submit("unstartable", queue=1, application="absent:1")
    dependent = submit(client, "dependent", depends_on=[{"job_id": unstartable.id}])
    for job, code in [(slow, 124), (unstartable, 126), (dependent, 125)]:
        assert json.loads(resman("wait", job.id, "--json", code=code))[0]["status"] == "failed"
    assert "local" in resman("usage")
    client.request("POST", "/queues", json={"name": "closed", "description": "", "plugin": "local"})
    code, output, errors = finish(start("run", "-q", "closed", "--image", "busybox", "echo", "-n"))
    assert (code, output, errors.count("\n")) == (125, b"", 1)
    assert "an administrator adds the image" in errors


def test_a_shared_name_reads_the_newest_and_changes_nothing(client):
    older = submit(client, "twin", hold=True, labels={"it's": "\x1b[2J"})
    newer = int(finish(start(*SH, "--name", "twin", "--hold", "--detach", "--", "\x1b]0;title\x07"))[1])
    assert json.loads(resman("describe", "twin", "--json"))["id"] == newer
    assert "Several jobs" in resman("clean", older.id, "twin", code=1)
    with pytest.raises(ConflictError):
        client.cancel("twin")
    assert not client.job(older).ended
    assert "\\x1b]0;title\\x07" in resman("describe", "twin")
    assert [job["id"] for job in json.loads(resman("jobs", "-l", "it's=\x1b[2J", "--json"))] == [older.id]
    resman("cancel", older.id)
    resman("wait", older.id, code=130)
    table = resman("jobs", "-q", "local", "--name", "twin", "-s", "pending", "-s", "running")
    assert [line.split()[:3] for line in table.splitlines()] == [["ID", "NAME", "QUEUE"], [str(newer), "twin", "local"]]


def test_login_keeps_a_private_token_for_its_own_server(client, relay, tmp_path):
    secret = resman("token", "create", "laptop", "--days", "1", "--queue", "local", "--read-only")
    fresh = {"RESMAN_URL": None, "RESMAN_TOKEN": None, "XDG_CONFIG_HOME": str(tmp_path)}
    resman("login", client.url, input="resman_wrong\n", env=fresh, code=1)
    assert "resman login" in resman("jobs", env=fresh, code=1)
    assert secret.strip() not in resman("login", f"{client.url}/", input=secret, env=fresh)
    assert stat.S_IMODE((tmp_path / "resman/login.json").stat().st_mode) == 0o600
    assert "local" in resman("queues", env=fresh)
    resman("queues", env=fresh | {"RESMAN_URL": relay.url}, code=1)
    assert relay.requests == []
    assert "laptop" in resman("token", "list")
    resman("token", "revoke", "laptop")
    resman("queues", env=fresh, code=1)


def test_revoking_at_a_terminal_asks_before_it_locks_others_out(client, monkeypatch):
    client.request("POST", "/users", json={"username": "dependant"})
    as_issuer = {"RESMAN_TOKEN": resman("token", "create", "issuer").strip()}
    as_child = {"RESMAN_TOKEN": resman("token", "create", "child", env=as_issuer).strip()}
    assert "Warning: " in resman("token", "create", "given", "--user", "dependant", env=as_child)
    monkeypatch.setattr("resman.cli.account.is_at_terminal", lambda: True)
    assert "dependant" in resman("token", "revoke", "issuer", input="n\n", code=1)
    assert "given" in resman("token", "list")
    assert "given (of dependant)" in resman("token", "revoke", "issuer", input="y\n")
    assert "given" not in resman("token", "list")


def test_a_saved_login_follows_its_tokens_rotation(client, tmp_path):
    old = resman("token", "create", "desk").strip()
    fresh = {"RESMAN_URL": None, "RESMAN_TOKEN": None, "XDG_CONFIG_HOME": str(tmp_path)}
    resman("login", client.url, input=old, env=fresh)
    resman("token", "create", "nightly", env=fresh)
    for which in (["nightly"], []):
        assert "resman_" in resman("token", "rotate", *which, env=fresh)
        assert "nightly" in resman("token", "list", env=fresh)
    resman("queues", env={"RESMAN_TOKEN": old}, code=1)


@pytest.mark.parametrize(
    ("typed", "offered"), [("ru", ["run"]), ("run -q l", ["local"]), ("run --app sh", ["shell", "shell:1"])]
)
def test_the_shell_completes_names(client, typed, offered):
    env = {"_RESMAN_COMPLETE": "bash_complete", "COMP_WORDS": f"resman {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert resman(prog_name="resman", env=env).split() == [f"plain,{name}" for name in offered]
    assert "_RESMAN_COMPLETE" in resman("completion", "zsh")


def test_outputs_are_fetched_listed_and_deleted(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = 'cd "$RESMAN_WORKSPACE"; mkdir -p out/$RESMAN_REPLICA_INDEX; echo new > out/$RESMAN_REPLICA_INDEX/a'
    options = ("--name", "kept", "--replicas", "2", "--rm", "--output", "out/{replica}")
    assert finish(start(*SH, *options, "--", script))[0] == 0
    wait_for(lambda: client.job("kept").cleaned, "the workspace to go")
    assert "out/{replica} (2 files, 8 B)" in resman("describe", "kept")
    assert re.findall(r"^out/\S+", resman("outputs", "kept", "--list"), re.MULTILINE) == ["out/0/a", "out/1/a"]

    def fetched(folder="."):
        return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).glob("out/*/*")}

    resman("outputs", "kept")
    resman("outputs", "kept")  # what is the same is no complaint
    Path("out/0/a").write_text("mine")
    Path("out/1/a").unlink()
    assert "out/0/a" in resman("outputs", "kept", code=1)
    assert fetched() == {"out/0/a": "mine", "out/1/a": "new\n"}
    resman("outputs", "kept", "--force")
    assert fetched() == {"out/0/a": "new\n", "out/1/a": "new\n"}
    for number, choice in enumerate((["out/1/a"], ["out/1/"], ["--replica", "1"])):
        resman("outputs", "kept", *choice, "--to", number)
        assert fetched(str(number)) == {"out/1/a": "new\n"}

    resman("outputs", "kept", "--delete", "--list", code=2)
    resman("outputs", "kept", "--delete")
    assert "were deleted" in resman("outputs", "kept", code=1)


def test_a_folder_is_edited_and_run_again_and_no_local_file_is_lost(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(script, *options, code=0):
        Path("train.sh").write_text(script)
        Path("train.sh").chmod(0o755)
        result = finish(start(*SH, "--name", "loop", "--workdir", ".", "--output", "out", *options, "--", "./train.sh"))
        assert result[0] == code, result
        return result[2], client.job("loop").id

    def results():
        return {str(path.relative_to("out")): path.read_text() for path in Path("out").rglob("*") if path.is_file()}

    _, first = run("mkdir out && echo 1 | tee out/a out/b > out/old")
    Path("out/b").write_text("edited")
    said, second = run("mkdir out && echo 2 | tee out/a > out/b; exit 3", code=3)
    assert results() == {"a": "2\n", "b": "2\n", "b.~1~": "edited", "old": "1\n"}
    for words in (
        f"Replaced 1 file of job {first}",
        "is now out/b.~1~",
        f"not from job {second}: 1 file of job {first}",
    ):
        assert words in said
    assert "not stored" in run("true", code=125)[0]  # the local results did not pass for its own

    client.outputs(second).delete()
    run("mkdir out && echo 3 > out/a")
    assert (results()["a"], results()["a.~1~"]) == ("3\n", "2\n")  # which was the only copy
    assert "Replaced 1 file" in resman("outputs", first, "out/a")

    Path("out").rename("earlier")
    run("echo file > out")
    run("mkdir out && echo $RESMAN_REPLICA_INDEX > out/a", "--replicas", "2", "--parallelism", "2")
    assert results() == {"0/a": "0\n", "1/a": "1\n"}

    script = "mkdir out && echo new > out/a; [ $RESMAN_REPLICA_INDEX = 0 ] || [ -e tried ]"
    run(script, "--replicas", "2", "--parallelism", "2", code=1)
    Path("tried").touch()
    code, _, said = finish(start("rerun", "loop", "--failed", "--workdir", "."))
    assert (code, "Still in" in said) == (0, False)  # replica 0's results belong to it
    assert "--output: Name a file or a folder" in run("true", "--output", ".", code=125)[0]


def test_outputs_respect_the_local_folders_that_they_meet(client, tmp_path, monkeypatch):
    for folder in ("disk", "elsewhere", "project/private", "project/.git/hooks"):
        (tmp_path / folder).mkdir(mode=0o700, parents=True)
    monkeypatch.chdir(tmp_path / "project")
    Path("out").symlink_to(tmp_path / "disk")
    Path(".git/HEAD").touch()

    def run(script, *outputs):
        return finish(
            start(*SH, "--name", "met", "--workdir", ".", *(f"--output={it}" for it in outputs), "--", script)
        )

    script = f"ln -s {tmp_path}/elsewhere out/latest; echo 1 | tee out/a > private/b"
    assert run(script, "out", "private/b")[0] == 0
    assert run("mkdir out/latest out/a out/.git; echo 2 | tee out/a/b out/.git/HEAD > out/latest/b", "out")[0] == 0
    assert {(tmp_path / "disk" / path).read_text() for path in ("a/b", "latest/b", ".git/HEAD")} == {"2\n"}
    assert [stat.S_IMODE(Path(each).stat().st_mode) for each in ("out", "private")] == [0o700, 0o700]
    assert not any((tmp_path / "elsewhere").iterdir())

    code, _, said = run("mkdir -p .git/hooks; echo 3 > .git/hooks/pre-commit", ".git/hooks")
    assert (code, "a repository of yours" in said, list(Path(".git/hooks").iterdir())) == (125, True, [])
    with pytest.raises(IncompleteCopyError, match="a repository of yours"):
        client.outputs("met").download(replace=True)
    assert "stay links: out." in finish(start("rerun", "met", "--detach", "--workdir", "."))[2]


def test_two_fetches_into_one_folder_take_turns(client, tmp_path):
    job = client.wait(submit(client, "turns", "echo 1 > a", workdir=True, outputs=["a"]))
    with ThreadPoolExecutor(1) as pool:
        with Ledger.in_turn(tmp_path) as first:
            second = pool.submit(client.outputs(job).update, tmp_path)
            waiter = f"-> FLOCK  ADVISORY  WRITE {os.getpid()} "
            wait_for(lambda: waiter in Path("/proc/locks").read_text(), "the second to wait")
            first.files["other"] = Brought(0, 0, 0, 0)
        second.result()
    assert Ledger(tmp_path).files.keys() == {"a", "other"}


def test_the_rerun_of_another_users_job_writes_nothing_here(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client.request("POST", "/users", json={"username": "colleague"})
    token = resman("token", "create", "theirs", "--user", "colleague").split()[-1]
    with Client(client.url, token) as theirs:
        fields = {"workdir": True, "outputs": ["note"], "arguments": ["echo theirs > note"]}
        theirs.wait(theirs.submit("theirs", queue="local", application="shell", **fields))
    for _ in range(2):  # the second is of a job of one's own
        code, _, errors = finish(start("rerun", "theirs"))
        assert (code, "another user's work" in errors, list(tmp_path.iterdir())) == (0, True, [])


def test_a_job_from_python_records_its_commit(client, tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "first"], ["rev-parse", "HEAD"]):
        head = subprocess.run([*git, *words], check=True, capture_output=True, text=True).stdout.strip()
    (tmp_path / "new").write_text("text")
    (tmp_path / "data").symlink_to("/on/this/machine/only")
    (tmp_path / ".resman").mkdir()
    given = {"workdir": tmp_path, "inputs": [(tmp_path / "new", "data/rows")], "arguments": ["ls -A . data; exit 1"]}
    job = client.wait(client.submit("committed", queue="local", application="shell", **given))
    assert b"".join(client.logs(job)).split() == [b".:", b"data", b"new", b"data:", b"rows"]
    assert f"{head} (with uncommitted changes)" in resman("describe", client.rerun(job).id)


def test_an_output_that_is_not_stored_fails_the_run_and_the_fetch(client, tmp_path):
    code, _, errors = finish(start(*SH, "--name", "unkept", "--output", "out", "--", "true"))
    assert (code, "its output 'out' was not stored: it does not exist" in errors) == (125, True)
    assert "it does not exist" in resman("outputs", "unkept", "--to", tmp_path, code=1).lower()
