"""Workspaces as claims. Files pass through shell commands in a helper Pod, which holds nothing but the claim."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from itertools import chain

from plugins.errors import CannotRunError, RefusedError, UnreachableError
from plugins.kubernetes.client import ApiError, Client
from plugins.kubernetes.execution import Execution, execute
from plugins.kubernetes.helpers import Helpers
from plugins.kubernetes.manifests import MAIN, access_mode, collection
from plugins.kubernetes.refusals import create_error
from plugins.values import Workload
from plugins.workspaces import (
    LABEL,
    MOUNT_PATH,
    OWNER_LABEL,
    FileInfo,
    LinkError,
    NoSuchFileError,
    NotAFileError,
    Workspaces,
)

DEFAULT_SIZE = "10Gi"
REMOVAL_SECONDS = 30
REFUSALS = {10: NoSuchFileError, 11: LinkError, 12: NotAFileError}

# $1 is the path, and $2 the size of an upload. This enters its folder, and leaves its last part in $name.
ENTER = f"""
set -e; umask 0; cd {MOUNT_PATH}; name=$1
while [ "$name" != "${{name#*/}}" ]; do
    part=./${{name%%/*}}; name=${{name#*/}}
    [ ! -L "$part" ] || exit 11
    [ -z "$2" ] || [ -e "$part" ] || mkdir -p "$part"
    [ -e "$part" ] || exit 10
    [ -d "$part" ] || exit 12
    cd -P "$part"
done
name=./$name
[ ! -L "$name" ] || exit 11
"""
OPEN_TO_ALL = "[ $(id -u) != 0 ] && [ -w . ] || chmod a+rwx ."
WRITE = """
[ ! -e "$name" ] || [ -f "$name" ] || exit 12
draft=.upload-$$; trap 'rm -f $draft' EXIT; : > $draft
echo ready
[ "$2" = 0 ] || head -c "$2" > $draft
[ $(stat -c %s $draft) = "$2" ]
mv -f $draft "$name"
"""
READ = """
[ -e "$name" ] || exit 10
[ -f "$name" ] || exit 12
exec < "$name"
stat -c %s "$name"
cat
"""
# A name may hold a line break, but never two slashes.
LIST = """
[ -e "$name" ] || exit 10
find "$name" -type f -exec stat -c '%s %Y %n//' {} + || true
"""
LIST_TOP = """
ls -A > /dev/null
ls -A | head -n 2
"""


class Claims(Workspaces):
    def __init__(self, client: Client, helper_image: str, installation: str) -> None:
        self._client, self._installation = client, installation
        self._helpers = Helpers(client, helper_image, installation)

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
        if not self._exists(workload):
            try:
                self._client.call("POST", self._claims(workload.scope), claim)
            except ApiError as error:
                if not self._exists(workload):
                    raise create_error(error) from None
        try:
            with self._running(workload, OPEN_TO_ALL, "") as execution:
                _finish(execution, "")
        except RefusedError as error:
            raise CannotRunError(f"the workspace's volume cannot be made writable: {error}") from None

    def write(self, workload: Workload, path: str, size: int, blocks: Iterable[bytes]) -> None:
        with self._running(workload, WRITE, path, size) as execution:
            _first_line(execution, path)
            for block in blocks:
                execution.send(block)
            _finish(execution, path)

    @contextmanager
    def read(self, workload: Workload, path: str) -> Iterator[tuple[int, Iterator[bytes]]]:
        with self._running(workload, READ, path) as execution:
            size, rest = _first_line(execution, path)
            yield int(size), chain([rest], execution.output())

    def files(self, workload: Workload, path: str) -> Generator[FileInfo, None, None]:
        folder, rest = path.rpartition("/")[0], b""
        with self._running(workload, LIST, path) as execution:
            for block in execution.output():
                *records, rest = (rest + block).split(b"//\n")
                for record in records:
                    size, modified, name = record.decode(errors="replace").split(" ", 2)
                    yield FileInfo(f"{folder}/{name[1:].lstrip('/')}".lstrip("/"), int(size), int(modified))
            _finish(execution, path)

    def is_empty(self, workload: Workload) -> bool:
        with self._running(workload, LIST_TOP, "") as execution:
            names = b"".join(execution.output())
            _finish(execution, "")
        return names in (b"", b"lost+found\n")  # which a new disk comes with

    def names(self, scope: str) -> Sequence[str]:
        try:
            claims = self._client.items(self._claims(scope), labelSelector=f"{OWNER_LABEL}={self._installation}")
            return [claim["metadata"]["name"] for claim in claims]
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:  # the rights on claims are optional
                raise
            return []

    def remove(self, scope: str, name: str) -> None:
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

    def _exists(self, workload: Workload) -> bool:
        try:
            claim = self._client.find(f"{self._claims(workload.scope)}/{workload.workspace}")
        except ApiError as error:
            raise CannotRunError(str(error)) from None
        return claim is not None and not claim["metadata"].get("deletionTimestamp")

    @contextmanager
    def _running(self, workload: Workload, script: str, path: str, size: int | None = None) -> Iterator[Execution]:
        if not self._exists(workload):
            raise CannotRunError(f"the workspace's claim {workload.workspace} was deleted")
        # An exec drops empty arguments.
        command = ["sh", "-c", ENTER + script, "sh", *([path] if path else []), *([] if size is None else [str(size)])]
        with (
            self._helpers.running(self._namespace(workload.scope), workload) as pod,
            execute(self._client.connection, pod, MAIN, command, stdin=bool(size)) as execution,
        ):
            yield execution


def _first_line(execution: Execution, path: str) -> tuple[bytes, bytes]:
    """And what came after it."""
    seen = b""
    for block in execution.output():
        line, ended, rest = (seen := seen + block).partition(b"\n")
        if ended:
            return line, rest
    _finish(execution, path)
    raise UnreachableError("the helper Pod gave no answer")


def _finish(execution: Execution, path: str) -> None:
    for _ in execution.output():
        pass
    if refusal := REFUSALS.get(execution.exit_code or 0):
        raise refusal(path)
    if execution.exit_code:
        raise RefusedError(execution.complaint or f"the helper Pod's command exited with code {execution.exit_code}")
