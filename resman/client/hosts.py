"""The client's calls about hosts."""

from collections.abc import Iterator

from resman.client.catalogue import CatalogueCalls
from resman.client.errors import ConflictError, NotFoundError
from resman.client.filters import equals
from resman.client.records import Host

HostLike = Host | int | str


class HostCalls(CatalogueCalls):
    def hosts(self, where: str | None = None, *, queue: int | str | None = None) -> Iterator[Host]:
        only = {} if queue is None else {"queue_id": self.queue(queue).id}
        return map(Host.model_validate, self._pages("/hosts", where, params=only))

    def host(self, host: int | str) -> Host:
        if isinstance(host, int):
            return Host.model_validate(self.request("GET", f"/hosts/{host}"))
        found = list(self.hosts(equals("name", host)))
        if not found:
            raise NotFoundError(f"There is no host named {host}.")
        if len(found) > 1:
            ids = ", ".join(f"{each.id} of plugin {each.plugin}" for each in found)
            raise ConflictError(f"Several hosts are named {host}: {ids}. Give an id.")
        return found[0]

    def cordon(self, host: HostLike) -> None:
        self._switch_host(host, "cordon")

    def drain(self, host: HostLike) -> None:
        self._switch_host(host, "drain")

    def uncordon(self, host: HostLike) -> None:
        self._switch_host(host, "uncordon")

    def _switch_host(self, host: HostLike, action: str) -> None:
        found = host if isinstance(host, Host) else self.host(host)
        self.request("POST", f"/hosts/{found.id}/{action}", repeatable=True)
