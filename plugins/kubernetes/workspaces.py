"""Workspaces as claims. Files pass through shell commands in a helper Pod, which holds nothing but the claim."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from plugins import archives
from plugins.archives import Entry
from plugins.errors import CannotRunError, RefusedError, UnreachableError
from plugins.kubernetes import states
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.execution import Execution, execute
from plugins.kubernetes.helpers import Helpers
from plugins.kubernetes.image_users import ImageUsers
from plugins.kubernetes.manifests import INSTALLATION_LABEL, MAIN, access_mode, collection
from plugins.kubernetes.refusals import create_error
from plugins.shell import Shell, scripts
from plugins.values import HostChoice, Workload
from plugins.workspaces import LABEL, OWNER_LABEL, FileInfo, Workspaces, own_errors_kept

DEFAULT_SIZE = "10Gi"
REMOVAL_SECONDS = 30
MAX_REMEMBERED = 10_000
OPEN_TO_ALL = "[ $(id -u) != 0 ] && [ -w . ] || chmod a+rwx ."
LIST_TOP = """
ls -A > /dev/null
ls -A | head -n 2
"""
LOST_AND_FOUND = "lost+found"  # which a new disk comes with, for root alone
# Kubernetes does not tell the id of an image's user. So where that is not root, the top folder gets a group that says
# so, and every user may then do with an upload what its owner may.
MARK_GROUP = 65533
OPEN_UPLOADS = f"chgrp {MARK_GROUP} .; hand_over ."


class PodShell(Shell):
    remove_old_drafts = scripts.REMOVE_UNUSED_DRAFTS  # at once, since the repeated upload may need the room
    hand_over = f"""
        [ $(stat -c %g .) != {MARK_GROUP} ] ||
            find "$@" -path ./{LOST_AND_FOUND} -prune -o -user 0 ! -type l -exec chmod go+u {{}} + 2> /dev/null || true
    """


class Claims(Workspaces):
    def __init__(self, client: Client, helper_image: str, installation: str) -> None:
        self._client, self._installation = client, installation
        self._helpers = Helpers(client, helper_image, installation)
        self._image_users = ImageUsers(client, installation)
        # What this worker knows to need no `open_for`: those it made that have no archive yet, and those it opened.
        self._unfilled: set[str] = set()
        self._opened: set[str] = set()

    def create(self, workload: Workload) -> None:
        name, options = workload.workspace, workload.options
        claim = {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "labels": {OWNER_LABEL: self._installation, LABEL: name}},
            "spec": {
                "accessModes": [access_mode(workload)],
                "storageClassName": options.get("workspace_storage_class"),
                "resources": {"requests": {"storage": options.get("workspace_size", DEFAULT_SIZE)}},
            },
        }
        if not self._claim(workload):
            try:
                self._client.call("POST", self._claims(workload.scope), claim)
                _remember(self._unfilled, name)
            except ApiError as error:
                if not self._claim(workload):
                    raise create_error(error) from None
        try:
            self._shell(workload).run(OPEN_TO_ALL)
        except RefusedError as error:
            raise CannotRunError(f"the workspace's volume cannot be made writable: {error}") from None

    def open_for(self, workload: Workload, hosts: HostChoice, *, may_wait: bool = True) -> None:
        """See that the user of a job's image can use what was uploaded. May raise `MustWaitError`."""
        if not self._may_shut_out(workload) or not (claim := self._claim(workload)):
            return
        if not self._image_users.is_root(workload, hosts, claim, may_wait=may_wait):
            self._open(workload)

    def write(self, workload: Workload, path: str, size: int, blocks: Iterable[bytes]) -> None:
        with own_errors_kept(blocks) as guarded:
            self._shell(workload).write(path, size, guarded)

    def unpack(self, workload: Workload, archive: Iterable[bytes]) -> None:
        self._unfilled.discard(workload.workspace)
        self._open_for_live_pods(workload)  # first, so that a running job never meets a file that is closed to it
        with own_errors_kept(archive) as blocks:
            self._shell(workload).unpack(blocks)
        self._open_for_live_pods(workload)  # one may have been on its way

    def read(self, workload: Workload, path: str) -> AbstractContextManager[tuple[int, Iterator[bytes]]]:
        return self.read_range(workload, path)

    def read_range(
        self, workload: Workload, path: str, start: int = 0, end: int | None = None
    ) -> AbstractContextManager[tuple[int, Iterator[bytes]]]:
        return self._shell(workload).read_range(path, start, end)

    @contextmanager
    def pack(self, workload: Workload, path: str) -> Iterator[Iterator[bytes]]:
        with self._shell(workload).members(path) as members:
            yield archives.write(member for member in members if path or member[0].path != LOST_AND_FOUND)

    def entries(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        with closing(self._shell(workload).entries(path)) as found:
            yield from (entry for entry in found if path or entry.path != LOST_AND_FOUND)

    def tree(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        return self._shell(workload).tree(path)

    def files(self, workload: Workload, path: str) -> Generator[FileInfo, None, None]:
        return self._shell(workload).files(path)

    def delete(self, workload: Workload, paths: Iterable[str]) -> None:
        self._shell(workload).delete(paths)

    def is_empty(self, workload: Workload) -> bool:
        return self._shell(workload).run(LIST_TOP).decode(errors="replace") in ("", f"{LOST_AND_FOUND}\n")

    def names(self, scope: str) -> Sequence[str]:
        try:
            claims = self._client.items(self._claims(scope), labelSelector=f"{OWNER_LABEL}={self._installation}")
            return [claim["metadata"]["name"] for claim in claims]
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:  # the rights on claims are optional
                raise
            return []

    def remove(self, scope: str, name: str) -> None:
        self._unfilled.discard(name)
        self._opened.discard(name)
        if name not in self.names(scope):
            return
        path, give_up_at = f"{self._claims(scope)}/{name}", time.monotonic() + REMOVAL_SECONDS
        while claim := self._client.find(path):
            if time.monotonic() > give_up_at:
                raise UnreachableError(f"the claim {name} is still there: a Pod or a finalizer holds it")
            if not claim["metadata"].get("deletionTimestamp"):
                self._client.delete(path, claim["metadata"]["uid"])
            self._helpers.remove(self._namespace(scope), name)
            time.sleep(0.2)

    def close(self) -> None:
        self._helpers.close()

    def _namespace(self, scope: str) -> str:
        return scope or self._client.connection.namespace

    def _claims(self, scope: str) -> str:
        return collection(self._namespace(scope), "persistentvolumeclaims")

    def _may_shut_out(self, workload: Workload) -> bool:
        """With `run_as_user`, the helper is the job's own user."""
        name = workload.workspace
        return bool(name) and not (
            workload.options.get("run_as_user") or name in self._unfilled or name in self._opened
        )

    def _open(self, workload: Workload) -> None:
        with suppress(RefusedError):  # then the volume does not keep owners either
            self._shell(workload).run(OPEN_UPLOADS)
        _remember(self._opened, workload.workspace)

    def _open_for_live_pods(self, workload: Workload) -> None:
        for pod in self._live_pods(workload) if self._may_shut_out(workload) else ():
            image = next(each["image"] for each in pod["spec"]["containers"] if each["name"] == MAIN)
            hosts = HostChoice(only=(node,) if (node := pod["spec"].get("nodeName")) else None)
            self.open_for(replace(workload, image=image), hosts, may_wait=False)

    def _live_pods(self, workload: Workload) -> list[Json]:
        pods = collection(self._namespace(workload.scope), "pods")
        labels = f"{INSTALLATION_LABEL}={self._installation},{LABEL}={workload.workspace}"
        return [pod for pod in self._client.items(pods, labelSelector=labels) if not states.has_finished(pod)]

    def _claim(self, workload: Workload) -> Json | None:
        try:
            claim = self._client.find(f"{self._claims(workload.scope)}/{workload.workspace}")
        except ApiError as error:
            raise CannotRunError(str(error)) from None
        return None if claim is None or claim["metadata"].get("deletionTimestamp") else claim

    def _shell(self, workload: Workload) -> Shell:
        return PodShell(partial(self._execute, workload))

    @contextmanager
    def _execute(self, workload: Workload, command: Sequence[str], stdin: bool) -> Iterator[Execution]:
        if not self._claim(workload):
            raise CannotRunError(f"the workspace's claim {workload.workspace} was deleted")
        with (
            self._helpers.running(self._namespace(workload.scope), workload) as pod,
            execute(self._client.connection, pod, MAIN, command, stdin=stdin) as execution,
        ):
            yield execution


def _remember(names: set[str], name: str) -> None:
    """Forgetting one only costs time."""
    if len(names) >= MAX_REMEMBERED:
        names.clear()
    names.add(name)
