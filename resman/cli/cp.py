import re
from pathlib import Path, PurePosixPath

import click

from resman.cli.connection import connect
from resman.cli.parameters import id_or_name
from resman.client import Client, Job, NotFoundError
from resman.client.files import check_path

_REMOTE = re.compile(r"(?![./])([^:]+):/?(?:\./|\.$)?(.*)", re.DOTALL)


@click.command()
@click.argument("source", type=click.Path(readable=False))
@click.argument("target", type=click.Path(readable=False))
def cp(source: str, target: str) -> None:
    """Copy files to or from a job's workspace.

    One of SOURCE and TARGET is JOB:PATH. A folder's contents go into TARGET. Begin a local path that has a colon
    with ./ or /.
    """
    remote_source, remote_target = _REMOTE.fullmatch(source), _REMOTE.fullmatch(target)
    if remote_source and not remote_target:
        client = connect()
        _download(client, client.job(id_or_name(remote_source[1])), remote_source[2].rstrip("/"), target)
    elif remote_target and not remote_source:
        client = connect()
        _upload(client, client.job(id_or_name(remote_target[1]), unique=True), Path(source), remote_target[2])
    else:
        raise click.UsageError("Exactly one of SOURCE and TARGET must be JOB:PATH.")


def _upload(client: Client, job: Job, source: Path, path: str) -> None:
    if not source.is_dir():
        client.upload(job, source, path + source.name if path.endswith("/") or not path else path)
        return
    for file in sorted(_files_below(source)):
        client.upload(job, file, str(PurePosixPath(path, file.relative_to(source))))


def _files_below(folder: Path) -> list[Path]:
    """Unlike `rglob`, raises for a folder that cannot be read."""
    files = []
    for entry in folder.iterdir():
        if entry.is_file():
            files.append(entry)
        elif entry.is_dir() and not entry.is_symlink():
            files += _files_below(entry)
        else:
            click.echo(f"Left out {str(entry)!r}: it is neither a file nor a plain folder.", err=True)
    return files


def _download(client: Client, job: Job, path: str, target: str) -> None:
    files = client.files(job, path)
    if not files:
        raise NotFoundError(f"The workspace of job {job.id} has no files at {path or 'all'}.")
    for file in files:
        remote = PurePosixPath(check_path(file.path))
        if file.path != path:
            local = Path(target, remote.relative_to(path))
        elif target.endswith("/") or Path(target).is_dir():
            local = Path(target, remote.name)
        else:
            local = Path(target)
        local.parent.mkdir(parents=True, exist_ok=True)
        client.download(job, file.path, local)
