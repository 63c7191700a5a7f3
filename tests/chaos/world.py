"""An installation of its own to break: PostgreSQL, Redis, a Docker engine, a namespace, three workers and two webs."""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import yaml
from kubernetes import client, config

from plugins.docker import marks
from resman.local.child import Child
from resman.local.ports import LOOPBACK, free_port
from resman.local.postgres import Postgres
from resman.local.redis import Redis
from resman.local.services import RESMAN, is_ready
from tests.chaos.wires import Echo, Line
from tests.chaos.witnesses import DockerEvents, Marks, PodEvents
from tests.support.lab import ExtraDockerLab, LabError, run_lab
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
WORKERS, WEBS = 3, 2
VOLUME_SIZE = "1Gi"
SET_UP = """
import django
django.setup()
from resman.local import database
database.migrate()
print(database.ensure_administrator("admin", None, ""))
database.disconnect()
"""


def pid_of(child):
    return int((child.folder / f"{child.name}.pid").read_text())


class Process(Child):
    def __init__(self, name, folder, command, env, port=None):
        super().__init__(name, folder)
        self.port, self._command, self._env = port, command, env

    def launch(self):
        self.spawn(self._command, env=self._env, cwd=ROOT)

    def answers(self):
        return is_ready(self.port)


class World:
    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        self.marks = Marks(folder / "marks")
        self.storage = folder / "storage"
        self.name = f"chaos-{secrets.token_hex(3)}"

    def start_runtimes(self):
        variables = run_lab("env")
        if "KUBECONFIG" not in variables:
            raise LabError("the lab runs without Kubernetes")
        self._cleanup.callback(run_lab, "engine-down", self.name)
        self.engine = ExtraDockerLab(self.name, registry=None)
        self._cleanup.callback(self.engine.client.close)
        self.docker_events = self._follow(DockerEvents(self.engine.client))

        self.core = client.CoreV1Api(config.new_client_from_config(variables["KUBECONFIG"]))
        self.core.create_namespace({"metadata": {"name": self.name}})
        self._cleanup.callback(self.core.delete_namespace, self.name)
        self._cleanup.callback(self.core.delete_collection_namespaced_pod, self.name, grace_period_seconds=0)
        wait_for(lambda: self.core.list_namespaced_service_account(self.name).items, "the service account")
        self.pod_events = self._follow(PodEvents(self.core, self.name))

        kubeconfig = yaml.safe_load(Path(variables["KUBECONFIG"]).read_text())
        cluster = kubeconfig["clusters"][0]["cluster"]
        server = urlsplit(cluster["server"])
        self.cluster_line = Line((server.hostname, server.port))
        self._cleanup.callback(self.cluster_line.close)
        cluster |= {"server": f"https://{LOOPBACK}:{self.cluster_line.port}", "tls-server-name": server.hostname}
        self.kubeconfig = json.dumps(kubeconfig)

    def start_resman(self, settings, patches):
        self.postgres = Postgres(self.folder, free_port(), secrets.token_hex(16))
        self.postgres.stop_signal = signal.SIGQUIT  # no checkpoint, so every start is a recovery from the log
        self._start(self.postgres).wait_until_ready()
        self.redis = self._start(Redis(self.folder, free_port(), secrets.token_hex(16)))
        self.echo = self._follow(Echo(self.redis.url))
        env = {name: value for name, value in os.environ.items() if not name.startswith("RESMAN_")} | {
            "PYTHONPATH": str(ROOT),
            "DJANGO_SETTINGS_MODULE": "resman.settings",
            "RESMAN_DATABASE_URL": self.postgres.url,
            "RESMAN_REDIS_URL": self.redis.url,
            "RESMAN_SECRET_KEY": secrets.token_urlsafe(50),
            "RESMAN_STORAGE_URL": self.storage.as_uri(),
            **settings,
        }
        self.token = subprocess.check_output([sys.executable, "-c", SET_UP], env=env, text=True).strip()
        worker = [sys.executable, "-m", "tests.chaos.worker", *patches] if patches else [*RESMAN, "worker"]
        self.workers = [self._start(Process(f"worker-{n}", self.folder, worker, env)) for n in range(WORKERS)]
        self.webs = []
        for number in range(WEBS):
            command = [*RESMAN, "web", "--port", str(port := free_port())]
            self.webs.append(self._start(Process(f"web-{number}", self.folder, command, env, port)))
            self.webs[-1].wait_until_ready()

    def add_volume(self):
        """For one more workspace on the cluster, which has no provisioner."""
        name = f"{self.name}-{secrets.token_hex(4)}"
        spec = {
            "capacity": {"storage": VOLUME_SIZE},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.name,
            "hostPath": {"path": str(self.folder / "volumes" / name), "type": "DirectoryOrCreate"},
        }
        self.core.create_persistent_volume({"metadata": {"name": name}, "spec": spec})
        self._cleanup.callback(self.core.delete_persistent_volume, name)

    def leases(self):
        """The worker that holds each duty."""
        with psycopg.connect(self.postgres.url) as connection:
            rows = connection.execute("SELECT duty, holder FROM jobs_lease WHERE expires_at > now()").fetchall()
        return {duty: each for duty, holder in rows for each in self.workers if f"(pid {pid_of(each)})" in holder}

    @contextmanager
    def outputs_held_back(self, job_ids, engine_id):
        """Wait until one of the jobs stores an output on the engine. Its worker cannot record that until the end."""
        due = """
            SELECT 1 FROM jobs_output AS output JOIN jobs_attempt AS attempt ON attempt.id = attempt_id
            WHERE output.job_id = ANY(%s) AND engine_id = %s FOR UPDATE OF output
        """
        with psycopg.connect(self.postgres.url) as connection:
            wait_for(lambda: connection.execute(due, [list(job_ids), engine_id]).fetchall(), "an output", 180)
            yield

    def leftovers(self):
        engine, core = self.engine.client.api, self.core
        volumes = engine.volumes()["Volumes"] or ()  # the installation's mark is one, and stays for good
        in_cluster = (
            core.list_namespaced_pod,
            core.list_namespaced_service,
            core.list_namespaced_secret,
            core.list_namespaced_persistent_volume_claim,
        )
        return [
            *(f"container {each['Names']}" for each in engine.containers(all=True)),
            *(f"network {each['Name']}" for each in engine.networks(filters={"type": "custom"})),
            *(f"volume {each['Name']}" for each in volumes if marks.TEXT_LABEL not in (each["Labels"] or {})),
            *(f"{type(each).__name__} {each.metadata.name}" for read in in_cluster for each in read(self.name).items),
        ]

    def crashes(self):
        return [f"{each.name} {ending}" for each in (*self.workers, *self.webs) if (ending := each.ending())]

    def unexpected_errors(self):
        logs = [each.log_path.read_text() for each in (*self.workers, *self.webs)]
        return [line for log in logs for line in log.splitlines() if "unexpected error" in line]

    def _start(self, child):
        self._cleanup.callback(child.stop)
        child.start()
        return child

    def _follow(self, thread):
        self._cleanup.callback(thread.stopping.set)
        thread.start()
        return thread


@contextmanager
def running_world(folder, settings, patches):
    with ExitStack() as cleanup:
        world = World(folder, cleanup)
        world.start_runtimes()
        world.start_resman(settings, patches)
        yield world
        for process in (*world.workers, *world.webs):
            process.ask_to_stop()
