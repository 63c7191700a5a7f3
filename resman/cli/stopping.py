"""`resman cancel` and `resman clean`, which take jobs by name or by filter."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from resman.cli.asking import confirm, is_at_terminal, yes_option
from resman.cli.connection import connect
from resman.cli.errors import CommandError
from resman.cli.job_options import together
from resman.cli.job_selection import Selection, selection_options
from resman.cli.jobs import print_jobs
from resman.cli.output import note, some_of
from resman.cli.parameters import complete_job, id_or_name
from resman.client import Client, ForbiddenError, Job, Pipeline
from resman.client.filters import all_of, equals

JOBS_IN_A_QUESTION = 20
IDS_IN_A_LINE = 10
IDS_IN_A_REQUEST = 200


@dataclass(frozen=True)
class _Action:
    verb: str
    of_one: Callable[[Client, Job], None]
    of_pipeline: Callable[[Client, Pipeline], None]
    of_matching: Callable[[Client, str], int]
    applies_if: str


_CANCEL = _Action("cancel", Client.cancel, Client.cancel_pipeline, Client.cancel_matching, "finished_at eq null")
_CLEAN = _Action("clean", Client.clean, Client.clean_pipeline, Client.clean_matching, "not cleaned")

_parameters = together(
    click.argument("jobs", metavar="[JOB]...", nargs=-1, type=id_or_name, shell_complete=complete_job),
    selection_options,
    click.option("--all-owners", is_flag=True, help="Select everyone's jobs, and not only your own."),
    click.option("--dry-run", is_flag=True, help="List the jobs, and change nothing."),
    yes_option,
)


@click.command()
@_parameters
def cancel(**parameters: Any) -> None:
    """Stop jobs and their descendants, or whole pipelines.

    Name the jobs, or select them with the options of `resman jobs`. A selection takes only your own jobs, unless you
    give --owner or --all-owners. At a terminal the command asks first, and elsewhere other users' jobs need --yes.
    """
    _act(_CANCEL, **parameters)


@click.command()
@_parameters
def clean(**parameters: Any) -> None:
    """Stop jobs, and remove their containers and workspaces.

    Name the jobs, or select them as for `resman cancel`.
    """
    _act(_CLEAN, **parameters)


def _act(
    action: _Action, jobs: Sequence[int | str], all_owners: bool, dry_run: bool, yes: bool, **selectors: Any
) -> None:
    selection = Selection(**selectors)
    if jobs and (selection.given or all_owners):
        raise click.UsageError("Name jobs, or select them with options, but not both.")
    if not jobs and not selection.given:
        raise click.UsageError(
            "Name a job, or select jobs with --queue, --label, --status, --name, --owner or --filter."
        )
    if any(not str(value).strip() for value in selection.given):  # an unset variable must not select every job
        raise click.UsageError("An option that selects jobs is empty.")

    client = connect()
    if jobs:
        _act_on_named(client, action, jobs, dry_run)
        return

    me = client.me().username
    condition = _condition(client, action, selection, None if selection.owner or all_owners else me)
    # Newest first, so that the capacity which running jobs give up does not start those behind them.
    found = list(client.jobs(condition, newest_first=True, with_hosts=True))
    if not found:
        note(f"There is no such job to {action.verb}.")
    elif dry_run:
        print_jobs(client, found)
    else:
        if not yes and (is_at_terminal() or any(job.owner != me for job in found)):
            _ask(client, action, found)
            found = _still_matching(client, condition, found)
        _act_on_selected(client, action, found)


def _act_on_named(client: Client, action: _Action, names: Sequence[int | str], dry_run: bool) -> None:
    # All are found first, so that a wrong name changes nothing.
    named = [client.job_or_pipeline(each, unique=True, live=action is _CANCEL) for each in names]
    if dry_run:
        print_jobs(client, [job for each in named for job in client.jobs_of(each)])
        return
    for each in named:
        if isinstance(each, Pipeline):
            action.of_pipeline(client, each)
        else:
            action.of_one(client, each)
        click.echo(each.id)


def _condition(client: Client, action: _Action, selection: Selection, only_of: str | None) -> str | None:
    if selection.where:  # alone first, since a stray bracket in it could undo the conditions that join it
        client.request("GET", "/jobs", params={"filter_exp": selection.where, "limit": 1})
    condition = all_of(selection.condition(client), action.applies_if)
    if only_of is None:
        return condition
    owned = equals("owner", only_of)
    if next(client.jobs(all_of(condition, f"not ({owned})")), None):
        note("Other users' jobs match too, and are left alone. --owner or --all-owners selects them.")
    return all_of(condition, owned)


def _ask(client: Client, action: _Action, found: Sequence[Job]) -> None:
    if is_at_terminal():
        print_jobs(client, found[:JOBS_IN_A_QUESTION], err=True)
    owners = some_of(sorted({job.owner for job in found}), 5)
    confirm(f"This will {action.verb} {len(found):,} {'job' if len(found) == 1 else 'jobs'} of {owners}.")


def _still_matching(client: Client, condition: str | None, found: Sequence[Job]) -> list[Job]:
    """With `--status pending`, a job that has started while the user read the question is not meant."""
    matching = {job.id for job in client.jobs(condition)}
    if changed := [job for job in found if job.id not in matching]:
        note(f"These jobs no longer match, and are left alone: {_ids(changed)}.")
    return [job for job in found if job.id in matching]


def _act_on_selected(client: Client, action: _Action, found: Sequence[Job]) -> None:
    """By their ids, so that a job which was submitted since the question is left alone."""
    refused: dict[int, Job] = {}
    for start in range(0, len(found), IDS_IN_A_REQUEST):
        batch = found[start : start + IDS_IN_A_REQUEST]
        if action.of_matching(client, f"id in ({','.join(str(job.id) for job in batch)})") < len(batch):
            # The count does not say whether the rest had stopped already, or are not the caller's to stop.
            refused |= {job.id: job for job in batch if _is_refused(client, action, job)}
        for job in batch:
            if job.id not in refused:
                click.echo(job.id)
    if refused:
        raise CommandError(f"You may not {action.verb} these jobs: {_ids(refused.values())}.")


def _ids(jobs: Iterable[Job]) -> str:
    return some_of([str(job.id) for job in jobs], IDS_IN_A_LINE)


def _is_refused(client: Client, action: _Action, job: Job) -> bool:
    try:
        action.of_one(client, job)
    except ForbiddenError:
        return True
    return False
