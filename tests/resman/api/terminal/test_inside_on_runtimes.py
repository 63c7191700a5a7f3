"""Interactive jobs, forwarded ports and SSH through web, on each container runtime."""

import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from jobs.models import Job
from resman.local.ports import free_port
from tests.support.flows import flow_queue
from tests.support.inside import Laptop, await_line, exchange
from tests.support.records import make_user
from tests.support.relay import Relay
from tests.support.sessions import PATIENCE

DATA = random.Random(1).randbytes(3 * 1024**2)


@pytest.fixture
def laptop(runtime_queue, worker_service, server, tmp_path):
    with Relay(server) as relay:
        laptop = Laptop(relay.url, make_user(), tmp_path)
        laptop.network, laptop.env["RESMAN_QUEUE"] = relay, flow_queue(runtime_queue.plugin).name
        yield laptop


def test_a_shell_survives_a_broken_connection_and_is_reached_from_outside(laptop, runtime_queue, monkeypatch):
    with laptop.screen("run", "--image", "busybox:lab", "--name", "box", "-it", "-p", "0:8000", "--", "sh") as screen:
        screen.expect("# ")
        screen.type("echo size $(stty size); printf 'a%.0s' $(seq 20000); echo\n")
        screen.expect("size 31 101")
        laptop.network.sever()
        screen.expect("connected again")
        screen.resize(12, 77)
        screen.type("httpd -p 127.0.0.1:8000 -h /tmp; nc -ll -p 9000 -e sh -c 'wc -c; cat /tmp/data' & ")
        screen.type('until [ "$(stty size)" = "12 77" ]; do sleep 0.1; done; echo resized-$((1+1))\n')
        screen.expect("resized-2")

        (laptop.folder / "data").write_bytes(DATA)
        for source, target in (("data", "box.resman:/tmp/"), ("box.resman:/tmp/data", "back")):
            done = laptop.run(*laptop.openssh("scp"), "-s", "-p", source, target)
            assert (done.returncode, done.stderr) == (0, b"")
        assert (laptop.folder / "back").read_bytes() == DATA

        local = int(screen.output.partition(b"forwarding 127.0.0.1:")[2].split()[0])
        tunnel = f"{(by_ssh := free_port())}:localhost:8000"
        with laptop.started(*laptop.openssh("ssh"), "-L", tunnel, "box.resman", "echo ready >&2; cat") as ssh:
            await_line(ssh, "ready")
            with ThreadPoolExecutor() as pool:
                urls = [f"http://127.0.0.1:{port}/data" for port in (local, local, local, by_ssh)]
                assert all(pool.map(lambda url: httpx.get(url, trust_env=False, timeout=60).content == DATA, urls))
        with laptop.client.port_forward("box", 8001) as unused, pytest.raises(ConnectionResetError):
            exchange(unused.local_port, b"")
        assert exchange(local, b"GET /data HTTP/1.0\r\n\r\n").endswith(DATA)  # to a close that is no reset
        with laptop.client.port_forward("box", 9000) as counter:
            if runtime_queue.plugin.class_name == "DockerPlugin":
                is_whole = exchange(counter.local_port, DATA) == b"%d\n%b" % (len(DATA), DATA)
                assert is_whole
            else:  # Kubernetes cannot close half of a connection, and silence must not pass for an empty answer
                monkeypatch.setattr("plugins.kubernetes.channels.AWAITED_LINGER_SECONDS", 1)
                monkeypatch.setattr("plugins.kubernetes.channels.ANSWERED_LINGER_SECONDS", 1)
                with pytest.raises(ConnectionResetError):
                    exchange(counter.local_port, b"request")

        screen.type("exit 7\n")
        assert screen.process.wait(PATIENCE) == 7
    assert Job.objects.get(name="box").attempts.get().exit_code == 7
    log = b"".join(laptop.client.logs("box"))
    assert all(text in log for text in (b"size 31 101", b"a" * 20000, b"resized-2"))


def test_piped_bytes_pass_unchanged_and_early_output_comes_once(laptop):
    def run(words, stdin):
        done = laptop.resman("run", "--image", "busybox:lab", "-i", "--", *words, stdin=stdin)
        return done.returncode, done.stdout

    cases = [
        (["cat"], DATA, (0, DATA)),
        (["awk", 'BEGIN { print "first"; fflush() } { print }'], b"second\n", (0, b"first\nsecond\n")),
        (["echo", "gone"], b"", (0, b"gone\n")),
    ]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda case: run(*case[:2]), cases)) == [case[2] for case in cases]
