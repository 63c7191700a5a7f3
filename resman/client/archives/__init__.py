"""A tree of files as one tar stream, in bounded memory: packing a local one, and extracting one safely."""

from resman.client.archives.extraction import extract
from resman.client.archives.packing import Archive, FileChangedError
from resman.client.archives.reading import BrokenArchiveError, Kind, Member, read_members
from resman.client.archives.walking import LocalEntry, Selection, walk

__all__ = [
    "Archive",
    "BrokenArchiveError",
    "FileChangedError",
    "Kind",
    "LocalEntry",
    "Member",
    "Selection",
    "extract",
    "read_members",
    "walk",
]
