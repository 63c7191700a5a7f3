"""A group of commands about one kind of record."""

import click


class Listing(click.Group):
    """Given no command it runs its `list`, so `resman users --json` is `resman users list --json`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_none = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if names_none and not ctx.resilient_parsing else args)
