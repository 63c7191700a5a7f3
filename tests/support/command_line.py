"""Runs the client's commands in this process."""

import json

from click.testing import CliRunner

from resman.accounts import tokens
from resman.cli import main


class CommandLine:
    def __init__(self, origin, user):
        self.user = user
        self.env = {"RESMAN_URL": origin, "RESMAN_TOKEN": tokens.issue(user, "test")[1]}

    def __call__(self, *arguments, code=0, stdin=None):
        result = CliRunner(env=self.env).invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def table(self, *arguments):
        """Each row, by the names of the columns."""
        header, *lines = self(*arguments).stdout.splitlines()
        names = [name.strip() for name in header.split("  ") if name]
        return [dict(zip(names, (it.strip() for it in line.split("  ") if it), strict=True)) for line in lines]

    def facts(self, *arguments):
        """The `Label: value` lines with which the output begins."""
        lines = self(*arguments).stdout.partition("\n\n")[0].splitlines()
        return {label: value.strip() for label, _, value in (line.partition(":") for line in lines)}

    def completions(self, *words):
        line = {"COMP_WORDS": " ".join(["resman", *words]), "COMP_CWORD": str(len(words))}
        runner = CliRunner(env=self.env | line | {"_RESMAN_COMPLETE": "bash_complete"})
        return [each.removeprefix("plain,") for each in runner.invoke(main, prog_name="resman").stdout.split()]
