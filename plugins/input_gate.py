"""Holds an interactive command back until someone has attached to it, so that none of its output is missed."""

from collections.abc import Sequence

from plugins.channels import END_OF_FILE
from plugins.values import Interaction

# A terminal's size may arrive just after its first input.
_AWAIT_SIZE = 'for _ in 1 2 3 4 5 6 7 8 9; do [ "$(stty size)" = "0 0" ] && sleep 0.1 || break; done 2>/dev/null'
SCRIPTS = {
    Interaction.PIPE: 'read -r _ && exec "$0" "$@"',
    Interaction.TERMINAL: f'read -r _; {_AWAIT_SIZE}; exec "$0" "$@"',
}


def gated(shell: str, words: Sequence[str], interaction: Interaction) -> tuple[str, ...]:
    """The shell waits for `opener`, and then becomes the command."""
    return (shell, "-c", SCRIPTS[interaction], *words)


def opener(*, has_terminal: bool) -> bytes:
    return END_OF_FILE if has_terminal else b"\n"  # a terminal would echo a newline
