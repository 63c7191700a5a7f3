"""The commands that list and delete applications and plugins. `resman apply` creates and changes them."""

import click

from resman.cli.asking import confirm, yes_option
from resman.cli.connection import connect
from resman.cli.listing import Listing
from resman.cli.output import json_option, number, print_facts, print_json, print_table
from resman.cli.parameters import complete_application, id_or_name, one_queue_option

application_argument = click.argument(
    "application", metavar="NAME[:VERSION]", type=id_or_name, shell_complete=complete_application
)


@click.group(cls=Listing)
def applications() -> None:
    """List or delete applications, which `run --app` names."""


@applications.command("list")
@json_option
def list_applications(as_json: bool) -> None:
    """List applications."""
    found = list(connect().applications())
    if as_json:
        print_json(found)
    else:
        print_table(("ID", "NAME", "VERSION"), [(it.id, it.name, it.version) for it in found])


@applications.command()
@application_argument
@json_option
def suggest(application: int | str, as_json: bool) -> None:
    """Suggest resources for an application, from what its recent jobs used."""
    suggestion = connect().suggestion(application)
    if as_json:
        print_json(suggestion)
        return
    amounts = suggestion["resources"] or {}
    cpu, memory = amounts.get("cpu"), amounts.get("memory_gb")
    print_facts({"CPU": cpu, "Memory": memory and f"{number(memory)} GiB", "Reason": suggestion["reason"]})


@applications.command("delete")
@application_argument
@one_queue_option("Keep the application, and delete only its runtime config on this queue.")
@yes_option
def delete_application(application: int | str, queue: int | str | None, yes: bool) -> None:
    """Delete an application that has no live jobs, with its runtime configs."""
    client = connect()
    found = client.application(application)
    name = f"{found.name}:{found.version}"
    if not yes:
        confirm(f"This deletes {name}." if queue is None else f"This deletes the runtime config of {name} on {queue}.")
    if queue is None:
        client.delete_application(found.id)
    else:
        client.delete_runtime_config(found.id, queue)
    click.echo(found.id)


@click.group(cls=Listing)
def plugins() -> None:
    """List or delete plugins, which connect queues to runtimes."""


@plugins.command("list")
@json_option
def list_plugins(as_json: bool) -> None:
    """List plugins."""
    found = connect().plugins()
    if as_json:
        print_json(found)
    else:
        print_table(("NAME", "CLASS"), [(it.name, f"{it.module_name}.{it.class_name}") for it in found])


@plugins.command("delete")
@click.argument("name")
@yes_option
def delete_plugin(name: str, yes: bool) -> None:
    """Delete a plugin that has no queues, and whose jobs have been cleaned."""
    if not yes:
        confirm(f"This deletes plugin {name}, with its credentials.")
    connect().delete_plugin(name)
    click.echo(name)
