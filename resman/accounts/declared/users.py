"""The `users` of a document. A field that is left out is kept, so a routine apply undoes no deactivation."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Annotated, Any, NotRequired

from django.conf import settings
from django.contrib.auth.models import User
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from jobs.apply.outcomes import Change, Outcome, changes_between, result_of
from jobs.apply.sections import read_section
from jobs.catalogue import schemas
from jobs.util.errors import ConflictError, InvalidError, Problem, under
from jobs.util.unknown_names import Path, outline_of
from resman.accounts import directory
from resman.accounts.models import Identity, Token

COLUMNS = {"email": "email", **directory.FLAGS}
LOCKED_OUT = "No administrator could sign in after this. First give another one their own token, or a password"


@with_config(ConfigDict(strict=True, extra="forbid"))
class Subject(TypedDict):
    issuer: Annotated[str, Field(min_length=1, max_length=2000)]
    subject: Annotated[str, Field(min_length=1, max_length=255)]


@with_config(ConfigDict(strict=True, extra="forbid"))
class DeclaredUser(TypedDict):
    username: Annotated[str, AfterValidator(User.normalize_username)]
    email: NotRequired[str]
    active: NotRequired[bool]
    staff: NotRequired[bool]
    administrator: NotRequired[bool]
    oidc: NotRequired[Subject]


_read = partial(schemas.parse, TypeAdapter(DeclaredUser))


def export_users() -> list[dict[str, Any]]:
    exported = []
    for user in User.objects.select_related("identity").order_by("username"):
        fields = _without_defaults(user)
        if _issuer_names_administrators(user):  # a file would keep the right after the issuer has taken it away
            fields.pop("administrator", None)
        subject = _subject_of(user)
        exported.append({"username": user.username, **fields, **({"oidc": subject} if subject else {})})
    return exported


def apply_users(document: Mapping[str, Any], problems: list[Problem]) -> list[Outcome]:
    declared = read_section(document, "users", outline_of(DeclaredUser), _read, itemgetter("username"), problems)
    if not declared:
        return []
    directory.lock_administrators()
    outcomes, last_loss = [], None
    # Those that take a right away come last, so that one file can replace an administrator.
    for path, entry in sorted(declared.items(), key=lambda item: any(_taken_by(item[1]))):
        try:
            outcomes.append(outcome := _apply_user(entry))
        except InvalidError as error:
            problems += under(path, error.problems)
        except ConflictError as error:
            problems.append(Problem(path, str(error), "conflict"))
        else:
            last_loss = _loss_in(outcome, path) or last_loss
    if last_loss and not _an_administrator_can_sign_in():
        problems.append(Problem(last_loss, LOCKED_OUT, "conflict"))
    return outcomes


def _taken_by(entry: Mapping[str, Any]) -> Iterator[bool]:
    return (entry.get(name) is False for name in directory.FLAGS)


def _loss_in(outcome: Outcome, path: Path) -> Path | None:
    lost = (each.field for each in outcome.changes if each.old is True)
    return next(((*path, field) for field in lost), None)


def _apply_user(entry: Mapping[str, Any]) -> Outcome:
    stored = User.objects.select_for_update(no_key=True).filter(username=entry["username"]).first()
    user = stored or User(username=entry["username"])
    _check_same_person(user, entry)
    before = _values(user)
    for name in COLUMNS.keys() & entry.keys():
        setattr(user, COLUMNS[name], entry[name])
    if user.email != before["email"]:  # as saving will
        user.email = User.objects.normalize_email(user.email)
    changes = list(changes_between(before, _values(user)) if stored else changes_between({}, _without_defaults(user)))

    ended = directory.save_user(user) if changes or not stored else None
    if "oidc" in entry:
        changes += _link(user, entry["oidc"], is_new=not stored)
    if user.is_superuser != before["administrator"] and _issuer_names_administrators(user):
        raise InvalidError.at("administrator", message="For an OIDC user, RESMAN_OIDC_ADMIN_GROUP decides this")
    warnings = [
        *_gains(user, before, entry),
        *(f"This ends for good: {line}" for line in (ended.lines() if ended else ())),
    ]
    return Outcome("user", user.username, result_of(changes, is_new=not stored), changes, warnings)


def _check_same_person(user: User, entry: Mapping[str, Any]) -> None:
    """People can often choose their name at the issuer, and so could take one that a file is about to give rights."""
    if "oidc" not in entry and entry.get("active") is not False and (subject := _subject_of(user)):
        advice = f"If you mean that person, add `oidc: {json.dumps(subject)}`"
        raise InvalidError.at("username", message=f"{user} is someone who signs in with OIDC. {advice}")


def _link(user: User, subject: Subject, *, is_new: bool) -> list[Change]:
    """Only a new user is linked: otherwise a file could hand one person's secrets and jobs to another."""
    if _subject_of(user) == subject:
        return []
    if not is_new:
        raise InvalidError.at("oidc", message=f"The stored user {user} is not this subject, and that cannot change")
    if other := Identity.objects.filter(**subject).first():
        raise InvalidError.at("oidc", message=f"This subject is already the user {other.user}")
    Identity.objects.create(user=user, vouched_at=None, **subject)
    return list(changes_between({}, {"oidc": subject}))


def _gains(user: User, before: Mapping[str, Any], entry: Mapping[str, Any]) -> Iterator[str]:
    if user.is_active and not before["active"]:
        yield "They become active again, with the groups and grants that they had"
    if user.is_superuser and not before["administrator"]:
        yield "They become an administrator, who may see and do everything"
    elif user.is_superuser and "administrator" not in entry and not _issuer_names_administrators(user):
        yield "They stay an administrator. To end that, declare `administrator: false`"


def _an_administrator_can_sign_in() -> bool:
    """One whom the same file has just created cannot, and a deactivation also revokes the tokens issued to others."""
    administrators = User.objects.filter(is_active=True, is_superuser=True)
    vouched = Identity.objects.filter(issuer=settings.RESMAN_OIDC_ISSUER, vouched_at__isnull=False)
    return (
        Token.objects.usable().filter(user__in=administrators, queue_ids=None, read_only=False).exists()
        or vouched.filter(user__in=administrators).exists()
        or any(each.password and each.has_usable_password() for each in administrators.filter(is_staff=True))
    )


def _issuer_names_administrators(user: User) -> bool:
    return bool(settings.RESMAN_OIDC_ADMIN_GROUP and _subject_of(user))


def _subject_of(user: User) -> Subject | None:
    identity = getattr(user, "identity", None)
    return {"issuer": identity.issuer, "subject": identity.subject} if identity else None


def _values(user: User) -> dict[str, Any]:
    return {name: getattr(user, column) for name, column in COLUMNS.items()}


def _without_defaults(user: User) -> dict[str, Any]:
    defaults = _values(User())
    return {name: value for name, value in _values(user).items() if value != defaults[name]}
