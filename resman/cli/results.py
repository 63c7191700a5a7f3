import click

from resman.cli.connection import connect
from resman.cli.csv_output import csv_option, print_csv
from resman.cli.errors import CommandError
from resman.cli.output import json_option, print_json, print_table
from resman.cli.parameters import job_argument
from resman.client import Client, Job
from resman.result_table import ResultTable, for_display


@click.command()
@job_argument
@click.option(
    "--sort",
    metavar="NAME",
    help="Order by this key of the results, or this param, with the lowest first. Missing values come last.",
)
@click.option("--desc", "descending", is_flag=True, help="Put the highest first, as `--sort -NAME` does.")
@click.option("-n", "--limit", type=click.IntRange(min=1), metavar="N", help="Show only the first N rows.")
@json_option
@csv_option
def results(job: int | str, sort: str | None, descending: bool, limit: int | None, as_json: bool, as_csv: bool) -> None:
    """Show each replica's params, status and result.

    A replica's result is the JSON object that it wrote to $RESMAN_RESULT_FILE. The table rounds numbers to six digits,
    and --json and --csv do not. A pipeline stands for its step that is a sweep.
    """
    if as_json and as_csv:
        raise click.UsageError("Give either --json or --csv.")
    if descending:
        sort = f"-{(sort or 'replica').removeprefix('-')}"
    with connect() as client:
        rows = client.results(_job_with_results(client, job), sort=sort, limit=limit)
    if as_json:
        print_json([row.model_dump(exclude_unset=True) for row in rows])
        return
    table = ResultTable(rows)
    if as_csv:
        print_csv(table.header, table)
    else:
        print_table(table.header, ([for_display(cell) for cell in cells] for cells in table))


def _job_with_results(client: Client, which: int | str) -> Job:
    named = client.job_or_pipeline(which)
    if isinstance(named, Job):
        return named
    steps = client.jobs_of(named)
    if len(sweeps := [step for step in steps if step.param_names]) == 1:
        return sweeps[0]
    choices = ", ".join(f"{step.id} ({step.name})" for step in sweeps or steps)
    raise CommandError(f"Each step of pipeline {named.id} has its own results. Give one of these jobs: {choices}.")
