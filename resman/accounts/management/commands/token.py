from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction
from django.utils import timezone

from resman.accounts import tokens
from resman.accounts.models import Token

MAX_DAYS = 36_500


class Command(BaseCommand):
    help = "Issue, list or revoke API tokens."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        issue = actions.add_parser("issue", help="Print the secret of a new token. It is shown only once.")
        issue.add_argument("username", help="The user whose token it is.")
        issue.add_argument("--name", default="command line", help="What the token is for.")
        issue.add_argument("--days", type=int, help="Expire after this many days. By default it never does.")
        issue.add_argument("--create-user", action="store_true", help="Create a missing user, with no password.")
        actions.add_parser("list", help="List the tokens that work.")
        revoke = actions.add_parser("revoke", help="Revoke a token, and the credentials that were created with it.")
        revoke.add_argument("id", type=int, help="The token's id, which `token list` shows.")

    def handle(self, *args: Any, **options: Any) -> None:
        match options["action"]:
            case "issue":
                self._issue(options["username"], options["name"], options["days"], options["create_user"])
            case "list":
                self._list()
            case "revoke":
                self._revoke(options["id"])

    @transaction.atomic
    def _issue(self, username: str, name: str, days: int | None, create_user: bool) -> None:
        if days is not None and not 1 <= days <= MAX_DAYS:
            raise CommandError(f"--days must be from 1 to {MAX_DAYS}.")
        for model, field, value in ((User, "username", username), (Token, "name", name)):
            try:
                model._meta.get_field(field).clean(value, None)  # type: ignore[union-attr]
            except ValidationError as error:
                raise CommandError(f"{field}: {' '.join(error.messages)}") from None
        user = User.objects.filter(username=username).first()
        if user is None:
            if not create_user:
                raise CommandError(f"There is no user {username!r}. Add --create-user to make one.")
            user = User.objects.create_user(username)
        if not user.is_active:
            raise CommandError(f"The user {username!r} is not active, so the token would not work.")
        _, secret = tokens.issue(user, name, timezone.now() + timedelta(days=days) if days else None)
        self.stdout.write(secret)

    def _list(self) -> None:
        self.stdout.write("id\tprefix\tuser\texpires\tlast used\tname")
        for token in Token.objects.usable().select_related("user").order_by("id"):
            times = (f"{time:%Y-%m-%d %H:%M}" if time else "never" for time in (token.expires_at, token.last_used_at))
            self.stdout.write("\t".join([str(token.pk), token.prefix, token.user.username, *times, token.name]))

    def _revoke(self, token_id: int) -> None:
        chosen = Token.objects.filter(pk=token_id)
        if not chosen.exists():
            raise CommandError(f"There is no token {token_id}.")
        others = [str(each.pk) for each in tokens.with_descendants([token_id])[1:]]
        for warning in tokens.revocation_warnings([token_id]):
            self.stderr.write(warning)
        tokens.revoke(chosen)
        self.stdout.write(f"Token {token_id} is revoked.")
        if others:
            self.stdout.write(f"So are the tokens that came from it: {', '.join(others)}.")
