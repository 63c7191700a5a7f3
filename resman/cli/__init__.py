"""The `resman` command. A command's module is imported when it is asked for, and Django only when it runs."""

import sys
from typing import Any

import click

from resman.cli import distribution
from resman.cli.errors import in_one_line
from resman.cli.importing import import_command

# The headings of `resman --help`, and under each its commands, in the order shown. With each command is the module
# that has a function of its name, or else of the module's.
COMMANDS_BY_TASK = {
    "Get started": {
        "demo": "demo",
        "up": "up",
        "init": "init",
        "login": "account",
        "whoami": "users",
        "completion": "completion",
    },
    "Run jobs": {
        "run": "run",
        "schedule": "schedule",
        "flow": "flow",
        "applications": "catalogue",
    },
    "Watch jobs": {
        "jobs": "jobs",
        "pipelines": "pipelines",
        "describe": "describe",
        "logs": "logs",
        "wait": "control",
        "webhooks": "webhooks",
        "notify": "notify",
    },
    "Change jobs": {
        "update": "changes",
        "rerun": "changes",
        "cancel": "stopping",
        "release": "control",
        "clean": "stopping",
    },
    "Work inside a job": {
        "exec": "execute",
        "port-forward": "port_forward",
        "ssh-config": "ssh_config",
        "ssh-proxy": "ssh_proxy",
        "cp": "cp",
    },
    "Data and results": {
        "results": "results",
        "outputs": "outputs",
        "inputs": "inputs",
        "secrets": "secrets",
        "stores": "stores",
        "pools": "pools",
    },
    "Machines and their use": {
        "queues": "queues",
        "hosts": "hosts",
        "usage": "usage",
        "reserve": "reservations",
        "reservation": "reservations",
    },
    "People and access": {
        "users": "users",
        "groups": "groups",
        "grants": "grants",
        "token": "account",
        "audit": "audit",
    },
    "Run the service": {
        "apply": "apply",
        "export": "apply",
        "plugins": "catalogue",
        "doctor": "doctor",
        "api": "api",
        "web": "web",
        "worker": "worker",
        "ssh-gateway": "ssh_gateway",
        "ping": "ping",
        "manage": "manage",
    },
}
_MODULES = {name: module for commands in COMMANDS_BY_TASK.values() for name, module in commands.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click suggests only commands that are loaded
            raise click.NoSuchCommand(error.command_name, possibilities=_MODULES, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for task, names in COMMANDS_BY_TASK.items():
            with formatter.section(task):
                # Each has its whole first sentence, which wraps if it must.
                formatter.write_dl([(name.ljust(width), _load(name).get_short_help_str(sys.maxsize)) for name in names])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with in_one_line():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with in_one_line():
            return super().invoke(ctx)


def _load(name: str) -> click.Command:
    module = import_command(f"{__name__}.{_MODULES[name]}")
    return getattr(module, name.replace("-", "_"), None) or getattr(module, _MODULES[name])


@click.group(cls=_Commands, context_settings={"max_content_width": 100})
@click.version_option(package_name=distribution.name())
def main() -> None:
    """Share a team's machines: queues with CPU, memory and GPU limits for container jobs."""
