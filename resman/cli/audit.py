"""`resman audit`."""

import json
from datetime import datetime
from itertools import islice

import click

from resman.cli.connection import connect
from resman.cli.output import json_option, limit_option, print_json, print_table
from resman.cli.parameters import Moment, complete_user
from resman.client import AuditEntry
from resman.client.filters import all_of, equals


@click.command()
@click.option("--actor", metavar="USER", shell_complete=complete_user, help="Only what this user did.")
@click.option(
    "--since", type=Moment(), help="Only from this time on, such as 2030-01-31T14:00, or 2h for that long ago."
)
@click.option("--filter", "where", metavar="ODATA", help="An OData filter, such as \"target_type eq 'queue'\".")
@limit_option
@json_option
def audit(actor: str | None, since: datetime | None, where: str | None, limit: int, as_json: bool) -> None:
    """List who changed what, newest first."""
    recent = f"created_at ge {since.isoformat()}" if since else None
    condition = all_of(where, actor and equals("actor", actor), recent)
    found = list(islice(connect().audit_trail(condition, newest_first=True), limit or None))
    if as_json:
        print_json(found)
        return
    rows = [(it.created_at, it.actor, it.action, it.target_type, it.target_name, _changes(it)) for it in found]
    print_table(("TIME", "ACTOR", "ACTION", "KIND", "NAME", "CHANGES"), rows)


def _changes(entry: AuditEntry) -> str:
    """A creation sets every field, which --json has. The trail keeps no value that might be secret."""
    changes = {} if entry.action == "create" else entry.changes
    return ", ".join(
        f"{field}: {json.dumps(change['old'])} -> {json.dumps(change['new'])}" if change else field
        for field, change in changes.items()
    )
