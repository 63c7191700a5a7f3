"""The local folder that a job starts in: which of its files are sent, and the commit that they come from."""

from resman.client.workdir.folder import LocalWorkdir, StoredWorkdir

__all__ = ["LocalWorkdir", "StoredWorkdir"]
