"""The reference of commands, from the help texts of the click commands and of resman's own Django commands."""

import argparse
import inspect
from collections.abc import Iterator
from dataclasses import dataclass

import click
from django.core.management import get_commands, load_command_class
from django.core.management.base import CommandParser

from resman.cli import COMMANDS_BY_TASK, main
from scripts.docs import markdown

INTRODUCTION = """
# Commands

This page lists every `resman` command with its options. `--help` prints the same text at a terminal:

```sh
resman --help
resman flow run --help
```

The guide to [the command line](../guides/command-line.md) explains how to sign in, and what the exit codes mean. Where
a command takes a job, a queue or a host, you can give its id or its name.

The `resman manage` commands work directly on the database, so they need the server's [settings](settings.md) instead of
a token. Django's own commands, such as `resman manage migrate`, are available too and are not listed here.
"""


@dataclass(frozen=True)
class Command:
    name: str
    usage: str
    help: str
    options: list[tuple[str, str]]


def page() -> str:
    commands = all_commands()
    blocks = [INTRODUCTION, markdown.table(("Task", "Commands"), map(_task_row, COMMANDS_BY_TASK))]
    for task, names in COMMANDS_BY_TASK.items():
        listed = [each for name in names for each in commands if each.name.split()[1] == name]
        blocks += [f"## {task}", markdown.table(("Command", "What it does"), map(_index_row, listed))]
        blocks += [block for each in listed for block in _section(each)]
    return markdown.document(blocks)


def all_commands() -> list[Command]:
    found = list(_click_commands(click.Context(main, info_name="resman")))[1:]
    for name, app in get_commands().items():
        if app.partition(".")[0] in ("resman", "jobs"):
            command = load_command_class(app, name)
            # `create_parser` would add the options that all Django commands have.
            parser = CommandParser(prog=f"resman manage {name}", add_help=False)
            command.add_arguments(parser)
            found += _django_commands(parser, command.help)
    return sorted(found, key=lambda each: each.name.split())


def _task_row(task: str) -> tuple[str, str]:
    return f"[{task}](#{_anchor(task)})", ", ".join(f"`{name}`" for name in COMMANDS_BY_TASK[task])


def _anchor(heading: str) -> str:
    return heading.lower().replace(" ", "-")


def _index_row(command: Command) -> tuple[str, str]:
    summary = " ".join(command.help.partition("\n\n")[0].split()).partition(". ")[0].removesuffix(".")
    return f"[`{command.name}`](#{_anchor(command.name)})", f"{summary}."


def _section(command: Command) -> Iterator[str]:
    yield f"### {command.name}"
    yield f"```text\n{command.usage}\n```"
    yield from map(markdown.paragraph, command.help.split("\n\n"))
    yield markdown.table(("Option", "Meaning"), ((f"`{name}`", meaning) for name, meaning in command.options))


def _click_commands(context: click.Context) -> Iterator[Command]:
    command = context.command
    shown = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    options = [_click_option(each, context) for each in shown]
    usage = [each for each in command.collect_usage_pieces(context) if options or each != command.options_metavar]
    name = context.command_path
    yield Command(name, " ".join([name, *usage]), inspect.cleandoc(command.help or ""), options)
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            subcommand = command.get_command(context, each)
            assert subcommand
            yield from _click_commands(click.Context(subcommand, context, info_name=each))


def _click_option(option: click.Option, context: click.Context) -> tuple[str, str]:
    record, extra = option.get_help_record(context), option.get_help_extra(context)
    assert record
    sentences = [option.help or ""]
    if "default" in extra:
        sentences.append(f"The default is `{extra['default']}`.")
    variables = " or ".join(f"`{name}`" for name in extra.get("envvars", ()))
    if option.required:
        sentences.append(f"It is required, unless {variables} is set." if variables else "It is required.")
    elif variables:
        sentences.append(f"It can also be set with {variables}.")
    return record[0], " ".join(sentences).strip()


def _django_commands(parser: argparse.ArgumentParser, description: str) -> Iterator[Command]:
    """argparse has no public way to list a parser's arguments."""
    usage, options = [parser.prog], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            usage.append("COMMAND [ARGS]...")
            for choice in action._choices_actions:
                yield from _django_commands(action.choices[choice.dest], choice.help or "")
        elif not isinstance(action, argparse._HelpAction):
            value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
            written = f"{', '.join(action.option_strings)} {value}".strip()
            usage.append(
                f"[{written}]..." if action.nargs == "*" else f"[{written}]" if action.option_strings else written
            )
            default = f" The default is `{action.default}`." if action.default and action.option_strings else ""
            options.append((written, (action.help or "") + default))
    yield Command(parser.prog, " ".join(usage), description, options)
