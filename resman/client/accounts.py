"""The client's calls about users, groups, their roles on queues, and the audit trail."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from resman.client.calls import without_none
from resman.client.catalogue import CatalogueCalls
from resman.client.errors import NotFoundError
from resman.client.records import Record
from resman.client.submissions import as_list


class User(Record):
    id: int
    username: str
    email: str
    active: bool
    staff: bool
    administrator: bool
    groups: list[str]


class ChangedUser(User):
    ended: dict[str, list[dict[str, Any]]] | None  # what a deactivation ended: each `id` and `name`, by kind


class QueueRole(Record):
    queue_id: int
    queue: str
    role: str


class TokenScope(Record):
    queues: list[int] | None
    read_only: bool
    expires_at: datetime | None


class Me(User):
    roles: list[QueueRole]
    token: TokenScope


class Group(Record):
    id: int
    name: str
    members: list[str]


class Grant(Record):
    id: int
    queue_id: int
    user: str | None
    group: str | None
    role: str
    maximum_resources_per_owner: dict[str, Any] | None
    maximum_worker_instances_per_owner: int | None
    monthly_budget_per_owner: dict[str, Any] | None


class AuditEntry(Record):
    id: int
    created_at: datetime
    actor: str
    action: str
    target_type: str
    target_name: str
    changes: dict[str, dict[str, Any] | None]


class UserFields(TypedDict, total=False):
    """None keeps what is stored."""

    email: str | None
    active: bool | None
    staff: bool | None
    administrator: bool | None


class GrantLimits(TypedDict, total=False):
    """One that is left out is kept, and None clears it."""

    maximum_resources_per_owner: dict[str, Any] | None
    maximum_worker_instances_per_owner: int | None
    monthly_budget_per_owner: dict[str, Any] | None


class AccountCalls(CatalogueCalls):
    """Users and groups go by name."""

    def me(self) -> Me:
        """The token's user, and what the token may do."""
        return Me.model_validate(self.request("GET", "/me"))

    def users(self, where: str | None = None) -> Iterator[User]:
        return map(User.model_validate, self.iterate("/users", where))

    def user(self, username: str) -> User:
        return User.model_validate(self._named("/users", "user", username, "username"))

    def create_user(self, username: str, **fields: Unpack[UserFields]) -> User:
        """They have no password until one is set in the admin."""
        return User.model_validate(self.request("POST", "/users", json={"username": username, **fields}))

    def update_user(self, username: str, **fields: Unpack[UserFields]) -> ChangedUser:
        """`active=False` ends their jobs and credentials for good."""
        return ChangedUser.model_validate(self.request("PUT", f"/users/{self.user(username).id}", json=fields))

    def groups(self, where: str | None = None) -> Iterator[Group]:
        return map(Group.model_validate, self.iterate("/groups", where))

    def group(self, name: str) -> Group:
        return Group.model_validate(self._named("/groups", "group", name))

    def create_group(self, name: str, members: Sequence[str] = ()) -> Group:
        body = {"name": name, "members": as_list("members", members)}
        return Group.model_validate(self.request("POST", "/groups", json=body))

    def update_group(
        self, name: str, *, add: Sequence[str] = (), remove: Sequence[str] = (), new_name: str | None = None
    ) -> Group:
        """Its other members stay, whoever changes them meanwhile."""
        body = without_none(name=new_name, add=as_list("add", add), remove=as_list("remove", remove))
        return Group.model_validate(self.request("PATCH", f"/groups/{self.group(name).id}", json=body))

    def delete_group(self, name: str) -> None:
        self.request("DELETE", f"/groups/{self.group(name).id}")

    def grants(self, queue: int | str) -> Iterator[Grant]:
        return map(Grant.model_validate, self.iterate(self._grants_route(queue)))

    def grant(
        self,
        queue: int | str,
        role: str,
        *,
        user: str | None = None,
        group: str | None = None,
        **limits: Unpack[GrantLimits],
    ) -> Grant:
        """It replaces the role that the user or group had there. A queue's first grant restricts the queue."""
        body = {"role": role, "user": user, "group": group, **limits}
        return Grant.model_validate(self.request("POST", self._grants_route(queue), json=body, repeatable=True))

    def revoke(self, queue: int | str, *, user: str | None = None, group: str | None = None) -> None:
        found = next((each for each in self.grants(queue) if (each.user, each.group) == (user, group)), None)
        if found is None:
            raise NotFoundError(f"Queue {queue} has no grant for {user or f'group {group}'}.")
        self.request("DELETE", f"{self._grants_route(found.queue_id)}/{found.id}")

    def audit_trail(self, where: str | None = None, *, newest_first: bool = False) -> Iterator[AuditEntry]:
        return map(AuditEntry.model_validate, self.iterate("/audit", where, newest_first=newest_first))

    def _grants_route(self, queue: int | str) -> str:
        return f"/queues/{self._queue_id(queue)}/grants"
