"""The SSH gateway. The user name is `JOB`, `JOB+OP` or `JOB+REPLICA`, and the key is one granted for that job."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import asyncssh

from jobs.models import Attempt, Job, SshKey
from jobs.sessions import entering, public_keys, ssh_keys
from jobs.util import origin
from jobs.util.errors import ConflictError, ForbiddenError
from resman.api.errors import DATABASE_ERRORS
from resman.api.node.authentication import named
from resman.api.streaming.threads import DatabaseThreads
from resman.ssh.visitor import Visitor, sentence, server_options

MAX_CONNECTIONS = 512
MAX_LOGINS_PER_ADDRESS = 32  # that are under way
MAX_KEYS_TRIED = 20
DATABASE_THREADS = 4


@dataclass(frozen=True, slots=True)
class KeyLogin:
    username: str
    fingerprint: str

    def check(self) -> SshKey:
        """Raises `ForbiddenError`."""
        jobs = Job.objects.filter(named(self.username.partition("+")[0]))
        keys = ssh_keys.in_force().filter(job__in=jobs, fingerprint=self.fingerprint)
        if (key := keys.select_related("job", "granted_by").first()) is None:
            raise ForbiddenError("The key has expired or was revoked, or the job has ended.")
        entering.check_permitted(key.granted_by, key.job)
        return key

    def enter(self, command: Sequence[str]) -> Attempt:
        key, op, replica = self._visit()
        return entering.enter(key.granted_by, key.job, way="ssh", op=op, replica=replica, command=command)

    def reach_port(self, port: int) -> Attempt:
        key, op, replica = self._visit()
        return entering.reach_port(key.granted_by, key.job, way="ssh", op=op, replica=replica, port=port)

    def _visit(self) -> tuple[SshKey, str | None, int | None]:
        key, part = self.check(), self.username.partition("+")[2]
        origin.attribute(key.granted_by.username, f"ssh {key.fingerprint}")
        return (key, part or None, None) if key.job.is_flow else (key, None, _replica(part))


class Gateway:
    def __init__(self) -> None:
        self.threads = DatabaseThreads(DATABASE_THREADS)
        self.visitors: set[KeyHolder] = set()

    async def listen(self, listener: socket.socket, host_key: asyncssh.SSHKey) -> asyncssh.SSHAcceptor:
        return await asyncssh.listen(sock=listener, **server_options(partial(KeyHolder, self), host_key))


class KeyHolder(Visitor):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(gateway.threads)
        self._gateway = gateway
        self._keys_tried = 0

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        super().connection_made(conn)
        self._address = (conn.get_extra_info("peername") or [""])[0]
        others = self._gateway.visitors
        logins = sum(each._address == self._address and not each._watching for each in others)
        if len(others) >= MAX_CONNECTIONS or logins >= MAX_LOGINS_PER_ADDRESS:
            conn.abort()
        else:
            others.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._gateway.visitors.discard(self)
        super().connection_lost(exc)

    def public_key_auth_supported(self) -> bool:
        return True

    async def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        """asyncssh checks the signature as this returns, so the last key to pass here is the one that signed."""
        self._keys_tried += 1
        if self._keys_tried > MAX_KEYS_TRIED:
            self._connection.disconnect(asyncssh.DISC_NO_MORE_AUTH_METHODS_AVAILABLE, "Too many keys were tried.")
            return False
        login = KeyLogin(username, public_keys.fingerprint(key.public_data))
        try:
            await self._threads.run(login.check)
        except ForbiddenError:
            return False
        except DATABASE_ERRORS as error:
            self._connection.disconnect(asyncssh.DISC_SERVICE_NOT_AVAILABLE, sentence(error))
            return False
        if self._watching:  # an overtaken request must not change who has logged in
            return False
        self._login = login
        return True


def _replica(text: str) -> int | None:
    if text and not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ConflictError("This job has no ops: log in as JOB or JOB+REPLICA.")
    return int(text) if text else None
