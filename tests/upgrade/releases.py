"""The released commits, as `make releases` installs them."""

from dataclasses import dataclass
from pathlib import Path

from tests.support.lab import skip_or_fail

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Release:
    version: str
    commit: str

    def folder(self):
        folder = ROOT / "build" / "releases" / self.commit
        if not (folder / ".installed").exists():
            skip_or_fail(f"this test needs resman {self.version}: run `make releases`")
        return folder

    def program(self):
        return [self.folder() / "bin" / "resman"]

    def packages(self):
        [folder] = self.folder().glob("lib/python*/site-packages")
        return folder

    @property
    def stores_near_misses(self):
        return self.version == "0.1.0"


_LINES = Path(__file__).with_name("releases.txt").read_text().splitlines()
RELEASES = [Release(*line.split()) for line in _LINES if line[:1].isdigit()]
