"""The tests that a plugin's own suite inherits."""

import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from threading import Event
from typing import Any

import pytest

from plugins.base import Plugin
from plugins.channels import TerminalSize
from plugins.conformance.folders import FolderConformance
from plugins.conformance.harness import IDLE, Harness, drain, eventually
from plugins.conformance.logs import LogConformance, following
from plugins.conformance.results import ResultConformance
from plugins.errors import CannotRunError, NotMeasurableError, RefusedError
from plugins.values import Failure, Interaction, Phase, Resources, Sighting, Volume, Workload
from plugins.workspaces import LinkError, Workspaces

MIB = 1024**2
AWKWARD_TEXTS = ("$$", "$(HOME)", "$HOME", "two  words ", "", "naïve 日本語 🙂", "a\nb", "'\"\\", "a=b", "*")


class EngineConformance(FolderConformance, LogConformance, ResultConformance):
    """Subclass this as `Test...`, and supply the `plugin` fixture."""

    reports_out_of_memory = True  # turn off where a memory limit is not held by killing
    keeps_crlf = True  # turn off where the runtime itself stores CR LF as LF
    kills_within_grace = True  # turn off where nothing brings SIGKILL before the grace period ends
    executes = True  # turn off where `Engine.execute` is not offered

    @pytest.fixture
    def workload(self) -> Workload:
        """What each test's workload is made from: the place to name an image."""
        return Workload()

    @pytest.fixture
    def queue_attributes(self) -> Mapping[str, Any]:
        return {}

    @pytest.fixture
    def harness(self, plugin: Plugin, workload: Workload, queue_attributes: Mapping[str, Any]) -> Iterator[Harness]:
        with closing(Harness(plugin, workload, queue_attributes)) as harness:
            yield harness

    @pytest.fixture
    def flow_harness(self, harness: Harness) -> Harness:
        if not harness.plugin.runs_flows:
            pytest.skip("this runtime runs no flows")
        return harness

    @pytest.fixture
    def idle(self, harness: Harness) -> str:
        """A running container to execute commands in."""
        if not self.executes:
            pytest.skip("this runtime runs no commands inside a job")
        container_id = harness.start(f"echo job > own-file; echo ready; {IDLE}", env={"GREETING": "hello"})
        harness.wait_for_output(container_id, b"ready")
        return harness.wait(container_id, Phase.RUNNING).id

    def test_identity_is_the_same_from_every_worker(self, harness: Harness) -> None:
        info = harness.engine.describe()
        with closing(harness.new_engine()) as other:
            assert (other.name, other.describe().identity) == (harness.engine.name, info.identity)
        assert info.identity
        assert info.hosts
        assert len({host.name for host in info.hosts if host.name}) == len(info.hosts)

    def test_create_does_not_start(self, harness: Harness) -> None:
        spec = harness.spec("echo ran")
        container_id = harness.create(spec)
        state = harness.state(container_id)
        assert (state.id, state.phase, state.exit_code) == (container_id, Phase.CREATED, None)
        assert harness.listed() == {container_id: Sighting(id=container_id, name=spec.name, phase=Phase.CREATED)}
        assert harness.output(container_id) == b""

    def test_the_live_list_leaves_out_only_what_has_ended(self, harness: Harness) -> None:
        created, running, ended = harness.create(harness.spec("true")), harness.start(IDLE), harness.start("true")
        harness.wait(running, Phase.RUNNING)
        harness.wait(ended)
        eventually(lambda: harness.listed(live_only=True).keys() == {created, running}, "a list of the live ones")
        assert harness.listed().keys() == {created, running, ended}

    def test_racing_creates_make_one_container(self, harness: Harness) -> None:
        with ThreadPoolExecutor(4) as pool:
            ids = set(pool.map(harness.create, [harness.spec("true")] * 4))
        assert len(ids) == 1
        assert set(harness.listed()) == ids

    def test_creating_an_ended_container_again_does_not_rerun_it(self, harness: Harness) -> None:
        spec = harness.spec("echo once")
        container_id = harness.create(spec)
        harness.engine.start(container_id)
        harness.wait(container_id)
        assert harness.create(spec) == container_id
        assert (harness.state(container_id).phase, harness.output(container_id)) == (Phase.ENDED, b"once\n")

    def test_an_id_is_never_used_again(self, harness: Harness) -> None:
        spec = harness.spec("true")
        first = harness.create(spec)
        harness.engine.remove(first)
        assert harness.create(spec) != first
        assert harness.engine.inspect(first) is None

    @pytest.mark.parametrize("code", [0, 3, 127, 137])
    def test_exit_code_is_reported_as_it_is(self, harness: Harness, code: int) -> None:
        state = harness.run(f"exit {code}")
        assert (state.exit_code, state.failure) == (code, None)
        assert state.started_at is not None
        assert state.finished_at is not None
        assert state.started_at.tzinfo is not None
        assert state.started_at <= state.finished_at

    def test_missing_executable_is_a_failed_start_that_names_it(self, harness: Harness) -> None:
        try:
            state = harness.run("", command=("no-such-program",))
            failure, message = state.failure, state.message
        except CannotRunError as error:
            failure, message = error.failure, str(error)
        assert failure == Failure.START_FAILED
        assert "no-such-program" in message

    def test_arguments_and_environment_arrive_unchanged(self, harness: Harness) -> None:
        env = {f"TEXT_{number}": text for number, text in enumerate(AWKWARD_TEXTS)}
        variables = " ".join(f'"${{{name}-unset}}"' for name in env)
        state = harness.run(f'printf "[%s]\\n" "$@" {variables}', arguments=AWKWARD_TEXTS, env=env)
        assert harness.output(state.id).decode() == "".join(f"[{text}]\n" for text in AWKWARD_TEXTS * 2)

    def test_logs_keep_any_bytes(self, harness: Harness) -> None:
        state = harness.run(r"printf '\000\377\376\303\n\r\n\nno\rnewline'")
        written = b"\x00\xff\xfe\xc3\n\r\n\nno\rnewline"
        assert harness.output(state.id) == (written if self.keeps_crlf else written.replace(b"\r\n", b"\n"))

    def test_logs_hold_both_streams(self, harness: Harness) -> None:
        state = harness.run("echo out; echo err >&2")
        assert sorted(harness.output(state.id).splitlines()) == [b"err", b"out"]

    def test_every_cursor_resumes_exactly(self, harness: Harness) -> None:
        state = harness.run(r"seq 5000; head -c 2500000 /dev/zero | tr '\000' x; echo; seq 5000")
        numbers = b"".join(b"%d\n" % number for number in range(1, 5001))
        rest = numbers + b"x" * 2_500_000 + b"\n" + numbers
        for chunk in list(harness.engine.logs(state.id, "")):
            assert len(chunk.data) <= MIB
            assert not chunk.after_gap
            assert rest.startswith(chunk.data)
            rest = rest[len(chunk.data) :]
            resumes_exactly = harness.output(state.id, chunk.cursor) == rest  # too long for pytest to compare
            assert resumes_exactly
        assert not rest

    def test_logs_read_while_running_have_no_repeat_or_loss(self, harness: Harness) -> None:
        container_id = harness.start("for i in $(seq 20); do seq -w 100 | sed s/^/$i-/; echo e$i >&2; sleep 0.03; done")
        data, cursor = bytearray(), ""

        def collect() -> bool:
            nonlocal cursor
            ended = harness.state(container_id).phase == Phase.ENDED
            for chunk in harness.engine.logs(container_id, cursor):
                assert not chunk.after_gap
                data.extend(chunk.data)
                cursor = chunk.cursor
            return ended

        eventually(collect, "the end")
        expected = [f"{i}-{j:03}" for i in range(1, 21) for j in range(1, 101)] + [f"e{i}" for i in range(1, 21)]
        assert sorted(data.decode().splitlines()) == sorted(expected)

    def test_another_worker_takes_over_after_close(self, harness: Harness) -> None:
        container_id = harness.start(f"echo ready; {IDLE}")
        harness.wait_for_output(container_id, b"ready")
        harness.engine.close()
        harness.engine = harness.new_engine()
        assert harness.wait(container_id, Phase.RUNNING).exit_code is None
        assert harness.listed()[container_id].phase == Phase.RUNNING
        assert harness.output(container_id) == b"ready\n"

    def test_stop_sends_sigterm_and_leaves_the_evidence(self, harness: Harness) -> None:
        container_id = harness.start(f"trap 'echo bye; exit 7' TERM; echo ready; {IDLE}")
        harness.wait_for_output(container_id, b"ready")
        harness.engine.stop(container_id, force=False)
        assert harness.wait(container_id).exit_code == 7
        for force in (False, True):
            harness.engine.stop(container_id, force=force)
        assert harness.state(container_id).exit_code == 7
        assert harness.output(container_id).endswith(b"bye\n")
        assert harness.listed()[container_id].phase == Phase.ENDED

    def test_forced_stop_kills_what_outlives_sigterm(self, harness: Harness) -> None:
        grace = 600 if self.kills_within_grace else 3
        container_id = harness.start(f"trap 'echo staying' TERM; echo ready; {IDLE}", stop_grace_seconds=grace)
        harness.wait_for_output(container_id, b"ready")
        harness.engine.stop(container_id, force=False)
        harness.wait_for_output(container_id, b"staying")
        harness.engine.stop(container_id, force=True)
        state = harness.wait(container_id)
        assert (state.exit_code, state.failure) == (137, None)
        assert b"staying" in harness.output(container_id)

    def test_removed_container_is_gone_for_every_call(self, harness: Harness) -> None:
        container_id = harness.start(f"echo ready; {IDLE}")
        harness.wait_for_output(container_id, b"ready")
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(harness.engine.remove, [container_id] * 3))
        harness.engine.remove(container_id)
        harness.engine.stop(container_id, force=True)
        assert harness.engine.inspect(container_id) is None
        assert harness.output(container_id) == b""
        assert harness.listed() == {}

    def test_removed_container_can_never_run(self, harness: Harness) -> None:
        container_id = harness.create(harness.spec(IDLE))
        harness.engine.remove(container_id)
        with suppress(CannotRunError):
            harness.engine.start(container_id)
        assert harness.engine.inspect(container_id) is None

    def test_installations_do_not_see_each_other(self, harness: Harness) -> None:
        container_id = harness.start(f"echo ready; {IDLE}")
        harness.wait_for_output(container_id, b"ready")
        with closing(Harness(harness.plugin, harness.workload, harness.queue_attributes)) as other:
            assert other.listed() == {}
            assert other.engine.inspect(container_id) is None
            assert other.output(container_id) == b""
            other.engine.stop(container_id, force=True)
            other.engine.remove(container_id)
        assert harness.state(container_id).phase == Phase.RUNNING

    def test_usage_is_of_running_containers_only(self, harness: Harness) -> None:
        created, running = harness.create(harness.spec("true")), harness.start(IDLE)
        harness.wait(running, Phase.RUNNING)
        try:
            measured = eventually(lambda: next(filter(None, harness.engine.usage([created, running])), None), "usage")
        except NotMeasurableError as error:
            pytest.skip(str(error))
        assert measured.keys() == {running}
        assert measured[running].memory_bytes > 0

    def test_watch_reports_an_ending_and_obeys_stop(self, harness: Harness) -> None:
        stop = Event()
        seen: list[Sighting] = []
        names: dict[str, str] = {}

        def watch() -> None:
            while not stop.is_set():
                for sighting in harness.engine.watch(harness.scope, stop):
                    seen.append(sighting)

        def an_ending_is_seen() -> list[Sighting]:
            # A watch may miss what happens as it begins, so containers run until one is reported.
            spec = harness.spec("sleep 0.2")
            container_id = harness.create(spec)
            names[container_id] = spec.name
            harness.engine.start(container_id)
            harness.wait(container_id)
            return [sighting for sighting in list(seen) if sighting.phase == Phase.ENDED]

        pool = ThreadPoolExecutor(1)
        watcher = pool.submit(watch)
        try:
            eventually(an_ending_is_seen, "the watch to report an ending")
        finally:
            stop.set()
            pool.shutdown(wait=False)
        watcher.result(timeout=20)
        assert {(sighting.id, sighting.name) for sighting in seen} <= set(names.items())

    def test_a_workspace_is_shared_and_follows_no_link(self, harness: Harness) -> None:
        workspaces = harness.engine.workspaces
        if workspaces is None or not self.provisions_workspaces:
            pytest.skip("this runtime makes no workspaces")
        spec = harness.spec('cd "$RESMAN_WORKSPACE" && cp in/a b && ln -s /etc/passwd link')
        workload = replace(spec.workload, workspace=f"{spec.name}-ws")
        try:
            workspaces.create(workload)
            assert workspaces.is_empty(workload) or type(workspaces).is_empty is Workspaces.is_empty
            workspaces.write(workload, "in/a", 3, [b"\xff\0", b"\n"])
            assert not workspaces.is_empty(workload)
            container_id = harness.create(replace(spec, workload=workload))
            harness.engine.start(container_id)
            harness.wait(container_id)
            harness.engine.remove(container_id)
            assert {each.path for each in workspaces.files(workload, "")} == {"in/a", "b"}
            with workspaces.read(workload, "b") as (size, blocks):
                assert (size, b"".join(blocks)) == (3, b"\xff\0\n")
            with pytest.raises(LinkError), workspaces.read(workload, "link"):
                pass
        finally:
            workspaces.remove(workload.scope, workload.workspace)
        assert not workspaces.names(workload.scope)

    def test_memory_hog_ends_out_of_memory(self, harness: Harness) -> None:
        if not self.reports_out_of_memory:
            pytest.skip("this runtime does not report out-of-memory kills")
        # Bounded at 256 MiB, in case the limit does not hold.
        state = harness.run("x=x; for i in $(seq 28); do x=$x$x; done", resources=Resources(memory_bytes=32 * MIB))
        assert state.failure == Failure.OUT_OF_MEMORY
        assert state.exit_code != 0

    def test_a_command_runs_beside_the_jobs_own(self, harness: Harness, idle: str) -> None:
        script = 'cat own-file; printf "[%s]" "$GREETING" "$@"; echo wrong >&2; exit 5'
        with closing(harness.engine.execute(idle, ["sh", "-c", script, "sh", *AWKWARD_TEXTS], None)) as session:
            output, errors = drain(session)
            assert output.decode() == "job\n" + "".join(f"[{text}]" for text in ("hello", *AWKWARD_TEXTS))
            assert (errors, session.exit_code()) == (b"wrong\n", 5)
        assert harness.output(idle) == b"ready\n"

    def test_a_command_reads_any_bytes_to_their_end(self, harness: Harness, idle: str) -> None:
        data = bytes(range(256)) * 8192
        with ThreadPoolExecutor(1) as pool, closing(harness.engine.execute(idle, ["cat"], None)) as session:
            received = pool.submit(drain, session)
            session.send(data)
            session.end_input()
            came_back_whole = received.result() == (data, b"")  # too long for pytest to compare
            assert came_back_whole
            assert session.exit_code() == 0

    def test_an_interactive_command_gives_its_client_all_its_output(self, harness: Harness) -> None:
        if not harness.plugin.takes_input:
            pytest.skip("this runtime gives jobs no input")
        container_id = harness.start("printf early; cat; echo wrong >&2; exit 4", interactive=Interaction.PIPE)
        harness.wait(container_id, Phase.RUNNING)
        list(islice(following(harness, container_id), 2))  # to follow its log must not end its input
        with closing(harness.engine.attach(container_id, None, is_first=True)) as session:
            session.send(b"\n\0late")
            session.end_input()
            assert drain(session) == (b"early\n\0late", b"wrong\n")
        assert harness.wait(container_id).exit_code == 4

    def test_a_terminal_has_a_size_that_can_change(self, harness: Harness, idle: str) -> None:
        script = 'for size in "30 100" "40 120"; do until [ "$(stty size)" = "$size" ]; do sleep 0.05; done; '
        script += 'echo "is $size"; done; read word; echo "got $word"; exit 3'
        with closing(harness.engine.execute(idle, ["sh", "-c", script], TerminalSize(100, 30))) as session:
            drain(session, until=b"is 30 100")
            session.resize(TerminalSize(120, 40))
            drain(session, until=b"is 40 120")
            session.send(b"this\r")
            assert b"got this\r\n" in drain(session)[0]
            assert session.exit_code() == 3

    def test_closing_a_session_wakes_its_reader(self, harness: Harness, idle: str) -> None:
        with ThreadPoolExecutor(1) as pool, closing(harness.engine.execute(idle, ["cat"], None)) as session:
            session.send(b"there\n")
            drain(session, until=b"there")
            rest = pool.submit(drain, session)
            session.close()
            assert rest.result(timeout=20) == (b"", b"")
        assert harness.state(idle).phase == Phase.RUNNING

    def test_a_session_ends_with_its_container_and_none_begins_after(self, harness: Harness, idle: str) -> None:
        with closing(harness.new_engine()) as other, closing(other.execute(idle, ["cat"], None)) as session:
            with closing(harness.plugin.engines(secrets.token_hex(4))[0]) as stranger, pytest.raises(RefusedError):
                stranger.execute(idle, ["true"], None)
            harness.engine.stop(idle, force=False)
            harness.engine.remove(idle)
            drain(session)
        with pytest.raises(RefusedError):
            harness.engine.execute(idle, ["true"], None)
        with pytest.raises(RefusedError):
            harness.engine.execute(harness.run("true").id, ["true"], None)

    def test_names_resolve_within_a_job_only(self, flow_harness: Harness) -> None:
        harness, link = flow_harness, flow_harness.link("a", "0", "server", "db")
        address = harness.state(harness.serve(link, "ours")).ip_address
        harness.serve(harness.link("b", "0", "server", "other"), "theirs")
        script = 'for name; do until timeout 3 wget -qO- "http://$name:8080/name" 2>/dev/null; do sleep 0.2; done; done'
        script += "; timeout 3 wget -qO- http://other:8080/name 2>/dev/null"
        client = harness.start_linked(
            harness.link("a", "1"), script, arguments=(link.host_name, *link.aliases, address)
        )
        harness.wait(client)
        assert harness.output(client) == b"ours\n" * 4

    def test_a_port_is_reached_without_being_published(self, flow_harness: Harness) -> None:
        harness = flow_harness
        server = harness.serve(harness.link("a", "0"), "ours")

        def get(path: bytes) -> bytes:
            with closing(harness.engine.connect(server, 8080)) as channel:
                channel.send(b"GET /%s HTTP/1.0\r\n\r\n" % path)
                return drain(channel)[0].partition(b"\r\n\r\n")[2]

        with ThreadPoolExecutor(4) as pool:
            big, *names = pool.map(get, [b"big", b"name", b"name", b"name"])
        came_whole = big == b"".join(b"%d\n" % number for number in range(1, 300_001))
        assert came_whole
        assert names == [b"ours\n"] * 3
        assert harness.state(server).endpoints == ()
        with suppress(RefusedError), closing(harness.engine.connect(server, 8081)) as channel:
            assert drain(channel)[0] == b""

    def test_volumes_are_shared_at_any_path_and_may_be_read_only(self, flow_harness: Harness) -> None:
        harness, workspaces = flow_harness, flow_harness.engine.workspaces
        if workspaces is None or not self.provisions_workspaces:
            pytest.skip("this runtime makes no workspaces")
        name = f"resman-{harness.installation}-volume"
        workload = replace(harness.spec("true").workload, workspace=name)
        try:
            workspaces.create(workload)
            harness.run("echo kept > /data/in/file", volumes=(Volume(name=name, path="/data/in"),))
            volumes = (Volume(name=name, path="/other", read_only=True),)
            reader = harness.run("cat /other/file; touch /other/new 2>/dev/null || echo refused", volumes=volumes)
            assert harness.output(reader.id) == b"kept\nrefused\n"
        finally:
            for container_id in harness.listed():
                harness.engine.remove(container_id)
            workspaces.remove(workload.scope, name)
