"""`--workdir`: sends the folder that a job starts in, and says what that is."""

from collections.abc import Sequence

import click

from resman.cli.progress import files_in_words, name_skipped, note, showing
from resman.client import Client, LocalWorkdir, Progress, StoredWorkdir
from resman.client.paths import LocalPath

MOST_NAMED = 3

option = click.option(
    "--workdir",
    type=click.Path(exists=True, file_okay=False),
    metavar="FOLDER",
    help="Start the command in a copy of this local folder, without what .gitignore and .resmanignore name. Each "
    "replica of an array has its own copy.",
)


def read(folder: LocalPath, outputs: Sequence[str]) -> LocalWorkdir:
    reading = Progress()
    with showing(reading, "Reading", None):
        local = LocalWorkdir(folder, outputs, reading, on_warning=lambda words: note(f"Warning: {words}"))
    note(f"Workdir {local.source}: {files_in_words(reading.files, local.size)}{_commit(local)}")
    name_skipped(reading)
    takes_inputs = any(each.name == "inputs" for each in click.get_current_context().command.params)
    unless = ", unless you give them with --input" if takes_inputs else ""
    if earlier := local.earlier_outputs:
        note(f"Earlier outputs are not sent{unless}: {_some(earlier)}.")
    if links := local.outward_links:
        note(f"Links out of the folder stay links{unless}: {_some(links)}.")
    return local


def send(client: Client, folder: LocalPath, outputs: Sequence[str]) -> StoredWorkdir:
    local, sending = read(folder, outputs), Progress()
    with showing(sending, "Sending", None):
        stored = client.store_workdir(local, progress=sending)
    if sending.size:
        note(f"Sent what is new: {files_in_words(sending.files, sending.size)}")
    return stored


def commit_in_words(commit: str, is_clean: bool | None) -> str:
    return commit + {True: " (clean)", False: " (with uncommitted changes)", None: ""}[is_clean]


def _some(paths: Sequence[str]) -> str:
    return ", ".join(paths[:MOST_NAMED]) + (" and others" if len(paths) > MOST_NAMED else "")


def _commit(local: LocalWorkdir) -> str:
    if local.git_commit:
        return f", at commit {commit_in_words(local.git_commit[:12], local.git_clean)}"
    return ", of which git names no commit" if local.repository else ""
