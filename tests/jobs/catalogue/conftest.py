from tests.support.stand_in_plugin import stand_in_installed  # noqa: F401
