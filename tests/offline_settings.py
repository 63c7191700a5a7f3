"""For checks that read only the source, such as the one for missing migrations."""

from tests.settings import *  # noqa: F403

DATABASES = {}
