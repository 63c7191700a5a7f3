"""`resman usage`."""

import csv
import io

import click

from resman.cli.connection import connect
from resman.cli.csv_output import csv_option, print_csv
from resman.cli.output import json_option, print_json, print_table

_FIGURES = {
    "ATTEMPTS": "attempts",
    "LIVE": "live_attempts",
    "HOURS": "replica_hours",
    "CPU-H ASKED": "cpu_hours_asked",
    "CPU-H USED": "cpu_hours_used",
    "GiB-H ASKED": "memory_gb_hours_asked",
    "GiB-H USED": "memory_gb_hours_used",
    "GPU-H": "gpu_hours_asked",
}
_ONLY_IN_JSON = {"measured_attempts", "measured_hours", "cpu_efficiency", "memory_efficiency"}


@click.command()
@click.option(
    "--by",
    metavar="GROUPS",
    default="queue,owner",
    show_default=True,
    help="Group by any of owner, queue, application, label:KEY, day, week and month, separated by commas.",
)
@click.option("--start", metavar="YYYY-MM-DD", help="The first day of the report, in UTC.")
@click.option("--end", metavar="YYYY-MM-DD", help="The last day of the report, in UTC.")
@json_option
@csv_option
def usage(by: str, start: str | None, end: str | None, as_json: bool, as_csv: bool) -> None:
    """Report what attempts, ended or live, have asked for and used."""
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv.")
    client, query = connect(), {"group_by": by, "start": start, "end": end}
    if as_csv:  # unlike the JSON, it names the columns of a report that has no rows
        report = client.send("GET", "/usage", params=query | {"format": "csv"})
        header, *lines = csv.reader(io.StringIO(report.text, newline=""))
        print_csv(header, lines)
        return
    rows = client.request("GET", "/usage", params=query)
    if as_json:
        print_json(rows)
        return
    groups = [key for row in rows[:1] for key in row if key not in {*_FIGURES.values(), *_ONLY_IN_JSON}]
    columns = {key.upper(): key for key in groups} | _FIGURES
    print_table(list(columns), [[row[key] for key in columns.values()] for row in rows])
