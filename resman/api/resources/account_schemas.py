"""The bodies of requests and replies about users, groups, grants and tokens."""

from datetime import datetime
from typing import Annotated, Self

from django.contrib.auth.models import Group, User
from pydantic import AwareDatetime, BaseModel, Field

from jobs.catalogue.schemas import Budget, ResourcesDefinition
from jobs.models import Grant, QueueAccess, Role
from jobs.util.choices import one_of
from resman.accounts.deactivation import Ended
from resman.accounts.directory import FLAGS, MAX_MEMBERS
from resman.accounts.models import Token
from resman.api.parsing import Body
from resman.api.resources.schemas import Integer, own_fields

MAX_TOKEN_QUEUES = 1000


class UserChange(Body):
    """What is left out stays as it is. A new user is active, and has no password."""

    email: str | None = None
    active: bool | None = Field(None, description="False ends their login, jobs, reservations, tokens and keys.")
    staff: bool | None = Field(None, description="Whether they may log in to the admin.")
    administrator: bool | None = None

    def apply_to(self, user: User) -> None:
        for name, value in self.model_dump(exclude_none=True).items():
            setattr(user, FLAGS.get(name, name), value)


class UserCreate(UserChange):
    username: str


class UserRead(BaseModel):
    id: int
    username: str
    email: str
    active: bool
    staff: bool
    administrator: bool
    groups: list[str]

    @classmethod
    def of(cls, user: User, **others: object) -> Self:
        flags = {name: getattr(user, column) for name, column in FLAGS.items()}
        groups = sorted(group.name for group in user.groups.all())
        return cls(**own_fields(cls, user, **{**flags, "groups": groups, **others}))


class UserChanged(UserRead):
    ended: Ended | None = Field(description="What this change ended for good, if it made the user inactive.")


class QueueRole(BaseModel):
    queue_id: int
    queue: str
    access: Annotated[str, one_of(QueueAccess)]
    role: Role


class TokenScope(BaseModel):
    queues: list[int] | None = Field(description="The ids of the queues that it is scoped to. Null is all.")
    read_only: bool
    expires_at: datetime | None


class Me(UserRead):
    """The roles and `administrator` are what the token leaves of the user's."""

    roles: list[QueueRole]
    token: TokenScope
    token_id: int | None = Field(description="Null for an OIDC token.")


class GroupCreate(Body):
    name: str
    members: list[str] | None = Field(None, max_length=MAX_MEMBERS, description="Usernames. Left out, they stay.")


class GroupChange(Body):
    name: str | None = None
    add: list[str] = Field([], max_length=MAX_MEMBERS, description="Usernames.")
    remove: list[str] = Field([], max_length=MAX_MEMBERS, description="Usernames. They are removed after `add`.")


class GroupRead(BaseModel):
    id: int
    name: str
    members: list[str]

    @classmethod
    def of(cls, group: Group) -> Self:
        return cls(**own_fields(cls, group, members=sorted(user.username for user in group.user_set.all())))


FOR_EACH_OWNER = "For the user, or for each member of the group, in place of the queue's own."


class GrantCreate(Body):
    """Name a user or a group. A cap or a budget that is left out is kept, and null clears it."""

    user: str | None = None
    group: str | None = None
    role: Annotated[str, one_of(Role)]
    maximum_resources_per_owner: ResourcesDefinition | None = Field(None, description=FOR_EACH_OWNER)
    maximum_worker_instances_per_owner: Integer | None = Field(None, description=FOR_EACH_OWNER)
    monthly_budget_per_owner: Budget | None = Field(None, description=FOR_EACH_OWNER)


class GrantRead(BaseModel):
    id: int
    queue_id: int
    user: str | None
    group: str | None
    role: Role
    maximum_resources_per_owner: ResourcesDefinition | None
    maximum_worker_instances_per_owner: int | None
    monthly_budget_per_owner: Budget | None

    @classmethod
    def of(cls, grant: Grant) -> Self:
        user, group = grant.user and grant.user.username, grant.group and grant.group.name
        return cls(**own_fields(cls, grant, user=user, group=group))


class TokenCreate(Body):
    name: str = Field(min_length=1, max_length=255, description="What it is for.")
    user: str | None = Field(None, description="Whose it is. Only an administrator may name another.")
    expires_at: Annotated[AwareDatetime, Field(strict=False, lt=datetime.fromisoformat("9999-01-01T00:00Z"))] | None = (
        None
    )
    queues: list[int | str] | None = Field(
        None, min_length=1, max_length=MAX_TOKEN_QUEUES, description="Narrow it to these, by id or name."
    )
    read_only: bool = False


class TokenRead(TokenScope):
    id: int
    name: str
    user: str
    prefix: str = Field(description="How the secret begins.")
    secret: str | None = Field(description="Only in the reply that made or rotated it.")
    parent_id: int | None = Field(description="The token that issued it, and with which it ends.")
    lapses_at: datetime | None = Field(description="When it stops, unless the OIDC issuer vouches for its maker again.")
    created_at: datetime
    last_used_at: datetime | None

    @classmethod
    def of(cls, token: Token, secret: str | None = None) -> Self:
        """The token is one of `with_lapse`."""
        return cls(**own_fields(cls, token, user=token.user.username, queues=token.queue_ids, secret=secret))
