import click

from resman.cli.connection import connect
from resman.cli.output import json_option, print_json
from resman.printable import printable

ANSWER_SECONDS = 300


@click.command()
@click.option(
    "--runtime",
    type=click.Choice(["docker", "kubernetes", "process"]),
    help="Use this runtime. By default, it is the first of these that a worker reaches.",
)
@click.option("--dry-run", is_flag=True, help="Print the YAML, and store nothing.")
@json_option
def init(runtime: str | None, dry_run: bool, as_json: bool) -> None:
    """Make a first queue, on the Docker engine or cluster that the workers reach.

    The queue is named `default`, is as large as the machines, and runs any image. The command prints the YAML that it
    applied, which you can edit and give to `resman apply`. It changes nothing that exists. Only administrators may
    run it.
    """
    from resman.client import yaml_files

    with connect() as client:
        options = {"params": {"dry_run": dry_run}, "json": {"runtime": runtime}, "timeout": ANSWER_SECONDS}
        reply = client.request("POST", "/init", repeatable=True, **options)
    if as_json:
        print_json(reply)
        return
    for note in reply["notes"]:
        click.echo(printable(note), err=True)
    click.echo(yaml_files.write(reply["document"]), nl=False)
    if dry_run:
        click.echo("This was a dry run: nothing was stored.", err=True)
    elif reply["created"]:
        click.echo("That is applied. Try it: resman run --image busybox -- echo hello", err=True)
