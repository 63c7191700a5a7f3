"""One upgrade for each release, with every runtime that is at hand. The tests then look at its parts."""

from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

import psycopg
import pytest

from resman.local.ports import LOOPBACK, free_port
from tests.support.cluster import new_namespace
from tests.support.commands import Up
from tests.support.engine import removing_containers
from tests.support.issuer import serving_issuer
from tests.support.workspaces import new_storage
from tests.upgrade import reading, runtimes
from tests.upgrade.api import Api
from tests.upgrade.outside import Outside, serving_outside
from tests.upgrade.records import Records
from tests.upgrade.releases import RELEASES
from tests.upgrade.workload import ENDING_MEANWHILE, Workload


@dataclass
class Upgrade:
    old: Up
    new: Up
    api: Api  # with the token that the old release issued
    outside: Outside
    records: Records
    workloads: dict[str, Workload]
    before: dict  # replies by path
    after: dict
    unread_routes: set[str]  # of the old release
    empty_tables: set[str]  # of the old release


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.version)
def upgrade(request, tmp_path_factory):
    release, folder = request.param, tmp_path_factory.mktemp("upgrade")
    program = release.program()
    docker_lab, cluster = _if_at_hand(request, "docker_lab"), _if_at_hand(request, "kubernetes_lab")
    with ExitStack() as cleanup:
        runtimes_cleanup = cleanup.enter_context(ExitStack())
        outside = cleanup.enter_context(serving_outside(docker_lab.host_ip if docker_lab else LOOPBACK))
        issuer = cleanup.enter_context(serving_issuer())
        cleanup.callback(_print_logs, folder / "data")
        options = folder / "data", "--port", str(free_port())
        settings = {
            "RESMAN_ALLOW_PROCESS_PLUGIN": "1",
            "RESMAN_OUTBOUND_ALLOWED_NETWORKS": outside.host,
            "RESMAN_OIDC_ISSUER": issuer.url,
            "RESMAN_OIDC_REQUIRED_CLAIMS": '{"sub": "7"}',  # an upgrade step
        }

        with Up(*options, program=program, **settings) as old:
            api = cleanup.enter_context(closing(Api(old.env["RESMAN_URL"], old.env["RESMAN_TOKEN"])))
            used = list(_runtimes(old, docker_lab, cluster, runtimes_cleanup))
            records = Records(api, release, used, outside, issuer, idle=runtimes.Process("idle", folder / "idle"))
            workloads = {runtime.name: Workload(records, runtime) for runtime in used}
            for workload in workloads.values():
                workload.settle()
            records.settle()
            paths = reading.paths_to_read(api, records, workloads.values())
            before = reading.read(api, paths)
            unread_routes, empty_tables = reading.unread_routes(api.get("/openapi.json"), paths), _empty_tables(old)
            assert old.stop() == 0

        for workload in workloads.values():
            workload.end_some_meanwhile()

        with Up(*options, **settings) as new:
            for workload in workloads.values():  # by then the new worker has taken up every engine
                for name in ENDING_MEANWHILE:
                    api.ended(workload[name])
            after = reading.read(api, paths)
            yield Upgrade(old, new, api, outside, records, workloads, before, after, unread_routes, empty_tables)


@pytest.fixture(params=["process", "docker", "kubernetes"])
def jobs(request, upgrade):
    """Each runtime's workload in turn."""
    if request.param != "process":
        request.getfixturevalue(f"{request.param}_lab")
    return upgrade.workloads[request.param]


def _if_at_hand(request, lab):
    with suppress(pytest.skip.Exception):
        return request.getfixturevalue(lab)


def _runtimes(up, docker_lab, cluster, cleanup):
    yield runtimes.Process("process", up.folder / "process")
    if docker_lab:
        [[key]] = _query(up, "SELECT key FROM jobs_installation")
        image = cleanup.enter_context(_pushed_image(docker_lab, f"upgrade-{key}"))
        cleanup.enter_context(removing_containers(docker_lab, key=key))
        yield runtimes.Docker(docker_lab, key, image)
    if cluster:
        namespace, storage = map(cleanup.enter_context, (new_namespace(cluster), new_storage(cluster)))
        yield runtimes.Kubernetes(cluster, namespace, storage)


@contextmanager
def _pushed_image(lab, name):
    repository = f"{lab.registry}/{name}"
    lab.client.api.tag(lab.image, repository, "1")
    try:
        lab.client.api.push(repository, "1")
        yield f"{repository}:1"
    finally:
        lab.client.api.remove_image(f"{repository}:1")


def _query(up, statement):
    with psycopg.connect(up.env["RESMAN_DATABASE_URL"]) as connection:
        return connection.execute(statement).fetchall()


def _empty_tables(up):
    tables = _query(up, "SELECT tablename FROM pg_tables WHERE tablename ~ '^(jobs|accounts)_'")
    return {table for [table] in tables if not _query(up, f"SELECT 1 FROM {table} LIMIT 1")}


def _print_logs(folder):
    for name in ("web.log", "worker.log"):
        with suppress(FileNotFoundError):
            lines = (folder / name).read_text().splitlines()
            print(*(line for line in lines if " INFO uvicorn" not in line), sep="\n")
