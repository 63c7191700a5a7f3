"""The caller, users, groups, grants and tokens."""

from functools import partial

from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import QuerySet
from rest_framework.permissions import BasePermission, IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.catalogue import grants
from jobs.catalogue.rules import doubtful_roles
from jobs.models import Grant
from jobs.models.grant import ALLOWANCE_FIELDS
from jobs.util.errors import InvalidError
from resman.accounts import delegation, directory, tokens
from resman.accounts.models import Token
from resman.api.odata.resources import GRANTS, GROUPS, TOKENS, USERS
from resman.api.openapi import operation
from resman.api.paging import PageQuery
from resman.api.parsing import parse_id, read_object
from resman.api.resources.account_schemas import (
    GrantCreate,
    GrantRead,
    GroupChange,
    GroupCreate,
    GroupRead,
    Me,
    QueueRole,
    TokenCreate,
    TokenRead,
    TokenScope,
    UserChange,
    UserChanged,
    UserCreate,
    UserRead,
)
from resman.api.resources.catalogue import find_queue
from resman.api.views import ApiViewSet, find

FIXED_IN_A_USER = {
    "username": "It cannot change",
    "groups": "This field is read-only. Change the members of the group instead",
}

reading = partial(operation, refusals=(403, 404))
changing = partial(operation, refusals=(403, 404, 409))


class AdministratorsOnly(BasePermission):
    def has_permission(self, request: Request, view: ApiViewSet) -> bool:  # type: ignore[override]
        access.check_administrator(view.user, "manage users and groups")
        return True


class Caller(ApiViewSet):
    @operation("users-get_me", "Read who the token's user is, and what the token may do", reply=Me)
    def retrieve(self, request: Request) -> Response:
        held, scope = access.roles(self.user), access.scope_of(self.user)
        queues = access.visible_queues(self.user).filter(pk__in=held).order_by("pk").only("name", "access")
        return Response(
            Me.of(
                access.user_behind(self.user),
                administrator=access.is_administrator(self.user),
                roles=[QueueRole(queue_id=it.pk, queue=it.name, access=it.access, role=held[it.pk]) for it in queues],
                token=TokenScope(queues=scope.queue_list, read_only=scope.read_only, expires_at=scope.expires_at),
                token_id=scope.token_id,
            )
        )


class Users(ApiViewSet):
    permission_classes = [IsAuthenticated, AdministratorsOnly]

    @reading("users-get_users", "List users", query=PageQuery, reply=UserRead)
    def list(self, request: Request) -> Response:
        return self.page(User.objects.prefetch_related("groups"), USERS, partial(map, UserRead.of))

    @changing("users-create_user", "Create a user", body=UserCreate, reply=UserRead)
    def create(self, request: Request) -> Response:
        user = User()
        self.body(UserCreate).apply_to(user)
        directory.save_user(user)
        return Response(UserRead.of(user))

    @reading("users-get_user", "Read a user", reply=UserRead)
    def retrieve(self, request: Request, user_id: str) -> Response:
        return Response(UserRead.of(_user(User.objects.all(), user_id)))

    @changing("users-update_user", "Change a user", body=UserChange, reply=UserChanged)
    def update(self, request: Request, user_id: str) -> Response:
        """Users are not deleted, since jobs keep their owners: make one inactive. The reply lists what that ended."""
        body = self.body(UserChange)
        with transaction.atomic():
            directory.lock_administrators()
            user = _user(User.objects.select_for_update(no_key=True), user_id)
            self._check_unedited(UserRead.of(user))
            body.apply_to(user)
            return Response(UserChanged.of(user, ended=directory.save_user(user)))

    def _check_unedited(self, stored: UserRead) -> None:
        """A user may be sent back as they were read. An edit of these fields would be lost."""
        sent = read_object(self.request)
        for name, message in FIXED_IN_A_USER.items():
            if name in sent and sent[name] != getattr(stored, name):
                raise InvalidError.at(name, message=message)


class Groups(ApiViewSet):
    permission_classes = [IsAuthenticated, AdministratorsOnly]

    @reading("groups-get_groups", "List groups", query=PageQuery, reply=GroupRead)
    def list(self, request: Request) -> Response:
        return self.page(Group.objects.prefetch_related("user_set"), GROUPS, partial(map, GroupRead.of))

    @changing("groups-create_group", "Create a group", body=GroupCreate, reply=GroupRead)
    def create(self, request: Request) -> Response:
        return self._store(Group())

    @reading("groups-get_group", "Read a group", reply=GroupRead)
    def retrieve(self, request: Request, group_id: str) -> Response:
        return Response(GroupRead.of(_group(group_id)))

    @changing("groups-update_group", "Rename a group, or replace its members", body=GroupCreate, reply=GroupRead)
    def update(self, request: Request, group_id: str) -> Response:
        return self._store(_group(group_id))

    @changing("groups-patch_group", "Rename a group, or add and remove members", body=GroupChange, reply=GroupRead)
    def partial_update(self, request: Request, group_id: str) -> Response:
        """Its other members stay, so two changes at once cannot undo each other."""
        group, body = _group(group_id), self.body(GroupChange)
        directory.change_group(group, body.name, add=body.add, remove=body.remove)
        return Response(GroupRead.of(group))

    @changing("groups-delete_group", "Delete a group that has no grants", reply=None)
    def destroy(self, request: Request, group_id: str) -> Response:
        grants.delete_group(_group(group_id))
        return Response(status=204)

    def _store(self, group: Group) -> Response:
        body = self.body(GroupCreate)
        group.name = body.name
        directory.save_group(group, body.members)
        return Response(GroupRead.of(group))


class Grants(ApiViewSet):
    @reading("queues-get_grants", "List who has a role on a queue", query=PageQuery, reply=GrantRead)
    def list(self, request: Request, queue_id: str) -> Response:
        queue = find_queue(self.user, queue_id)
        access.check_grants_readable(self.user, queue)
        return self.page(queue.grants.select_related("user", "group"), GRANTS, partial(map, GrantRead.of))

    @reading("queues-create_grant", "Give a user or a group a role on a queue", body=GrantCreate, reply=GrantRead)
    def create(self, request: Request, queue_id: str) -> Response:
        """It replaces the grantee's role there. A queue's first grant restricts it."""
        queue = find_queue(self.user, queue_id)
        access.check_administrator(self.user, "change grants")
        body = self.body(GrantCreate)
        user, group = grants.grantee_named(body.user, body.group)
        figures = body.model_dump(include=set(ALLOWANCE_FIELDS), exclude_unset=True)
        given = grants.give(queue, body.role, user=user, group=group, **figures)
        self.warnings += doubtful_roles(queue)
        return Response(GrantRead.of(given))

    @reading("queues-delete_grant", "Take a role away", reply=None)
    def destroy(self, request: Request, queue_id: str, grant_id: str) -> Response:
        """A restricted queue stays so without its last grant."""
        queue = find_queue(self.user, queue_id)
        access.check_administrator(self.user, "change grants")
        what = f"grant {grant_id} on queue {queue_id}"
        find(Grant.objects.filter(queue=queue), what, pk=parse_id("grant_id", grant_id)).delete()
        self.warnings += grants.removal_warnings(queue)
        return Response(status=204)


class Tokens(ApiViewSet):
    @operation("tokens-get_tokens", "List the tokens that are not revoked", query=PageQuery, reply=TokenRead)
    def list(self, request: Request) -> Response:
        kept = delegation.visible_tokens(self.user).filter(revoked_at=None).with_lapse().select_related("user")
        return self.page(kept, TOKENS, partial(map, TokenRead.of))

    @operation("tokens-create_token", "Issue a token", body=TokenCreate, reply=TokenRead, refusals=(403, 409))
    def create(self, request: Request) -> Response:
        """The secret is in this reply alone. The token ends with the caller's, and lives no longer."""
        asked = dict(self.body(TokenCreate))
        caller = access.user_behind(self.user)
        token, secret = delegation.issue_as(caller, username=asked.pop("user"), **asked)
        self.warnings += delegation.dependence_warnings(caller, token)
        return _with_secret(token, secret)

    @changing("tokens-rotate_token", "Give a token a new secret", reply=TokenRead)
    def rotate(self, request: Request, token_id: str) -> Response:
        """The old secret stops working. The token keeps its expiry, and what it made goes on."""
        token = self._token(token_id)
        return _with_secret(token, delegation.rotate_as(access.user_behind(self.user), token))

    @reading("tokens-delete_token", "Revoke a token, and all that it made", reply=None)
    def destroy(self, request: Request, token_id: str) -> Response:
        """A `Warning` names the other tokens that ended with it."""
        token = self._token(token_id)
        if others := [f"{each.name} (of {each.user})" for each in tokens.with_descendants([token.pk])[1:]]:
            self.warnings.append(f"The tokens that came from it ({len(others):,}) ended too: {', '.join(others)}")
        self.warnings += tokens.revocation_warnings([token.pk])
        tokens.revoke(Token.objects.filter(pk=token.pk))
        return Response(status=204)

    def _token(self, token_id: str) -> Token:
        return find(delegation.visible_tokens(self.user), f"token {token_id}", pk=parse_id("token_id", token_id))


def _with_secret(token: Token, secret: str) -> Response:
    shown = TokenRead.of(Token.objects.with_lapse().get(pk=token.pk), secret)
    return Response(shown, headers={"Cache-Control": "no-store"})


def _user(users: QuerySet[User], user_id: str) -> User:
    return find(users, f"user {user_id}", pk=parse_id("user_id", user_id))


def _group(group_id: str) -> Group:
    return find(Group.objects.all(), f"group {group_id}", pk=parse_id("group_id", group_id))
