"""What keeps the upgrade test whole: its list of releases, their migrations, and its comparison."""

import re

import pytest

from tests.upgrade.reading import differences
from tests.upgrade.releases import RELEASES, ROOT


def test_every_release_of_the_changelog_is_upgraded_from():
    headings = re.findall(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert headings[::-1] == [release.version for release in RELEASES]


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)
def test_a_released_migration_never_changes(release):
    """An installation that has applied it would not get the change."""
    packages = release.packages()
    files = [path for name in ("jobs", "resman") for path in (packages / name).glob("**/migrations/0*.py")]
    assert files
    assert [path.name for path in files if path.read_text() != (ROOT / path.relative_to(packages)).read_text()] == []


@pytest.mark.parametrize(
    ("new", "found"),
    [
        ([{"name": "a", "cpu": 1, "added": 2}], []),
        ([{"name": "b", "cpu": 1}], ["/queues 0.name: 'a' became 'b'"]),
        ([{"name": "a", "cpu": True}], ["/queues 0.cpu: 1 became True"]),
        ([{"name": "a"}], ["/queues 0: cpu is gone"]),
        ([], ["/queues : 1 items became 0"]),
        ([{"name": "a", "cpu": 1}] * 2, ["/queues : 1 items became 2"]),
    ],
)
def test_the_comparison_allows_only_added_fields(new, found):
    assert differences({"/queues": [{"name": "a", "cpu": 1}]}, {"/queues": new}) == found
